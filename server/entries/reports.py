"""One evaluation as the API and the pages show it."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import exists, func, select
from sqlalchemy.orm import Session

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.registry import all_protocols
from lcabench.benchmark.results.document import Result, Status, warnings_of
from lcabench.benchmark.results.measurements import Measurements
from lcabench.benchmark.results.packing import figures_of, record_of
from lcabench.server.db.accounts import User
from lcabench.server.db.entries import Entry, Evaluation, Job, JobState
from lcabench.server.db.origins import Origin
from lcabench.server.entries import evaluations, outcomes
from lcabench.server.entries.changes import Scope
from lcabench.server.entries.details import Details
from lcabench.server.errors import ConflictError
from lcabench.server.queue import leases, worker_pool

STRANDED = "Waiting for a worker that holds its dataset and its protocol"


class Progress(BaseModel):
    fraction: float = Field(description="Of the work, from 0 to 1.")
    seconds_left: float | None = Field(description="Of one worker's time. Null until the model has been timed.")
    place_in_queue: int | None = Field(description="1 if its turn is next; null while a worker is on it.")
    activity: str | None = Field(description="What is happening before the first results.")
    workers: int = Field(description="How many workers are running.")


class UploadedFile(BaseModel):
    name: str
    sha256: str
    bytes: int


class EvaluationLink(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: str
    protocol: str
    profile: str
    status: Status


class Submission(Result):
    """The result document, with what only the service knows."""

    entry_id: str = Field(description="The model's entry, to which `owner`, `details` and `file` belong.")
    evaluations: list[EvaluationLink] = Field(description="All of that entry's, with this one, oldest first.")
    protocol: str
    owner: str
    details: Details
    file: UploadedFile
    origin: Origin | None = Field(description="Null unless the entry was imported, rather than measured here.")
    progress: Progress | None = Field(description="Null once the evaluation has ended.")
    unranked: str | None = Field(description="Why a finished evaluation has no rank under today's protocol.")
    error: str | None = Field(description="Why it failed or, if it is done, why its optional audit did.")
    refused: bool = Field(description="True if the error lies in the submission, so that resending it cannot help.")
    created_at: datetime
    finished_at: datetime | None


def report(session: Session, evaluation: Evaluation) -> Submission:
    return report_with(session, evaluation, readable_measurements(session, evaluation))


def readable_measurements(session: Session, evaluation: Evaluation) -> Measurements | None:
    """None before its file is read, and while the protocol that gives its outcomes their meaning is not installed."""
    readable = evaluation.plan and evaluations.has_protocol(evaluation)
    return outcomes.measurements(session, evaluation) if readable else None


def export(session: Session, evaluation: Evaluation, weights_shown: bool) -> Submission:
    """The report with its record. An LCA dictionary is part of the weights."""
    if evaluation.status != Status.DONE or evaluation.plan is None or (found := evaluation.entry.inspection) is None:
        raise ConflictError("Only an evaluation that has finished can be exported.")
    measurements, portrait = outcomes.measurements(session, evaluation), found.portrait
    if portrait and not weights_shown:
        portrait = portrait.model_copy(update={"dictionary": ""})
    document = report_with(session, evaluation, measurements)
    document.record = record_of(
        measurements, found.randomised, found.seconds_per_pass, portrait, evaluation.entry.converted_sha256
    )
    return document


def report_with(session: Session, evaluation: Evaluation, measurements: Measurements | None) -> Submission:
    """For a caller that has loaded the outcomes already."""
    entry, plan = evaluation.entry, measurements.plan if measurements else None
    found = entry.inspection
    figures = figures_of(measurements)
    devices = select(Job.device).where(Job.evaluation_id == evaluation.id).distinct()
    return Submission(
        id=evaluation.id,
        name=entry.name,
        status=evaluation.status,
        track=entry.track,
        profile=evaluation.profile,
        model=found.card if found else None,
        **figures,
        warnings=warnings_of(found.card, plan, found.randomised, figures["findings"]) if found else [],
        devices=sorted(filter(None, session.scalars(devices.where(outcomes.measured_for(plan))))) if plan else [],
        software=found.software if found else {},
        entry_id=entry.id,
        evaluations=[EvaluationLink.model_validate(each) for each in entry.evaluations],
        protocol=evaluation.protocol,
        owner=entry.owner.name,
        details=Details.model_validate(entry),
        file=UploadedFile(name=entry.file_name, sha256=entry.file_sha256, bytes=entry.file_bytes),
        origin=evaluation.origin,
        progress=_progress(session, evaluation, plan) if evaluation.status.active else None,
        unranked=_why_unranked(evaluation),
        error=evaluation.error,
        refused=evaluation.refused,
        created_at=evaluation.created_at,
        finished_at=evaluation.finished_at,
    )


def _progress(session: Session, evaluation: Evaluation, plan: Plan | None) -> Progress:
    fraction, seconds_left = 0.0, None
    if plan and evaluation.entry.inspection:
        totals = (
            select(Job.family, func.sum(Job.stop - Job.start), func.sum(Job.seconds))
            .where(Job.evaluation_id == evaluation.id, outcomes.measured_for(plan))
            .group_by(Job.family)
        )
        measured = {family: (done, seconds or 0) for family, done, seconds in session.execute(totals)}
        seconds_left = 0.0
        for name in plan.parts:
            done, seconds = measured.get(name, (0, 0))
            typical = evaluation.entry.inspection.seconds_per_pass * plan.work(name) / plan.count(name)
            seconds_left += (seconds / done if seconds else typical) * (plan.count(name) - done)
            fraction += plan.work(name) * done / plan.count(name) / _work(plan)
    workers = worker_pool.live_workers(session)
    stranded = workers and session.scalar(
        select(exists().where(Job.evaluation_id == evaluation.id, worker_pool.stranded(session)))
    )
    return Progress(
        fraction=fraction,
        seconds_left=seconds_left,
        place_in_queue=_place_in_queue(session, evaluation),
        activity=STRANDED if stranded or not evaluations.has_protocol(evaluation) else evaluation.activity,
        workers=workers,
    )


def expected_seconds(evaluation: Evaluation) -> dict[Scope, float]:
    """Roughly how long one worker takes over an inspected model, under each protocol and profile."""
    try:
        track = evaluations.installed_track(evaluation)
    except InputError:  # the track has been removed or changed, so the model cannot run at all
        return {}
    if (found := evaluation.entry.inspection) is None:
        return {}
    return {
        Scope(name, profile): found.seconds_per_pass * _work(Plan.of(track, profile, protocol=name))
        for name, protocol in all_protocols().items()
        for profile in protocol.profiles
    }


def _why_unranked(evaluation: Evaluation) -> str | None:
    if evaluation.status != Status.DONE or (plan := evaluation.plan) is None:
        return None
    if not evaluations.has_protocol(evaluation):
        return f"The protocol {evaluation.protocol!r} is no longer installed here. Its results return when it is."
    try:
        current = evaluations.current_plan(evaluation)
    except InputError as error:
        return str(error)
    if evaluation.protocol_hash == current.protocol_hash:
        return None
    lacking = [each.title for each in current.families if plan.hashes.get(each.name) != current.hashes[each.name]]
    changed = f" It has no current results for {', '.join(lacking)}." if lacking else ""
    if not evaluation.entry.lacks_weights:
        return f"The protocol has changed since it was measured.{changed} What is new will run shortly."
    return (
        f"The protocol has changed since it was measured, and it came without its weights, so what is new cannot be "
        f"run.{changed} Import it again with its weights to rank it."
    )


def _work(plan: Plan) -> int:
    return sum(map(plan.work, plan.parts))


def _place_in_queue(session: Session, evaluation: Evaluation) -> int | None:
    served = exists().where(Job.evaluation_id == Evaluation.id, Job.state == JobState.LEASED)
    own_place = func.row_number().over(partition_by=Entry.owner_id, order_by=leases.turn_order())
    waiting = (
        select(Evaluation.id)
        .join(Entry)
        .join(User)
        .where(evaluations.ACTIVE, ~served)
        .order_by(own_place, User.yields_until)
    )
    ids = session.scalars(waiting).all()
    return ids.index(evaluation.id) + 1 if evaluation.id in ids else None
