"""One evaluation as the API and the pages show it."""

from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import exists, func, select
from sqlalchemy.orm import Session

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.registry import DEFAULT_PROTOCOL
from lcabench.benchmark.results.document import Result, Status, warnings_of
from lcabench.benchmark.results.measurements import Measurements
from lcabench.benchmark.results.packing import figures_of, record_of
from lcabench.server.db.accounts import User
from lcabench.server.db.entries import Evaluation, Job, JobState
from lcabench.server.entries import evaluations
from lcabench.server.entries.details import Details
from lcabench.server.entries.origins import Origin
from lcabench.server.errors import ConflictError
from lcabench.server.queue import leases, worker_pool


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


class Submission(Result):
    """The result document, with what only the service knows."""

    owner: str
    details: Details
    file: UploadedFile
    origin: Origin | None = Field(description="Null unless the entry was imported, rather than measured here.")
    progress: Progress | None = Field(description="Null once the evaluation has ended.")
    error: str | None = Field(description="Why it failed or, if it is done, why its optional audit did.")
    refused: bool = Field(description="True if the error lies in the submission, so that resending it cannot help.")
    created_at: datetime
    finished_at: datetime | None


def report(session: Session, evaluation: Evaluation) -> Submission:
    return report_with(session, evaluation, evaluations.measurements(session, evaluation) if evaluation.plan else None)


def export(session: Session, evaluation: Evaluation, weights_shown: bool) -> Submission:
    """The report with its record. An LCA dictionary is part of the weights."""
    if evaluation.status != Status.DONE or evaluation.plan is None or (found := evaluation.inspection) is None:
        raise ConflictError("Only an evaluation that has finished can be exported.")
    measurements, portrait = evaluations.measurements(session, evaluation), found.portrait
    if portrait and not weights_shown:
        portrait = portrait.model_copy(update={"dictionary": ""})
    document = report_with(session, evaluation, measurements)
    document.record = record_of(
        measurements, found.randomised, found.seconds_per_pass, portrait, evaluation.converted_sha256
    )
    return document


def report_with(session: Session, evaluation: Evaluation, measurements: Measurements | None) -> Submission:
    """For a caller that has loaded the outcomes already."""
    found, plan = evaluation.inspection, evaluation.plan
    figures = figures_of(measurements)
    devices = select(Job.device).where(Job.evaluation_id == evaluation.id).distinct()
    return Submission(
        id=evaluation.id,
        name=evaluation.name,
        status=evaluation.status,
        track=evaluation.track,
        profile=evaluation.profile,
        model=found.card if found else None,
        **figures,
        warnings=warnings_of(found.card, plan, found.randomised, figures["findings"]) if found else [],
        devices=sorted(filter(None, session.scalars(devices.where(evaluations.measured_for(plan))))) if plan else [],
        software=found.software if found else {},
        owner=evaluation.owner.name,
        details=Details.model_validate(evaluation),
        file=UploadedFile(name=evaluation.file_name, sha256=evaluation.file_sha256, bytes=evaluation.file_bytes),
        origin=evaluation.origin,
        progress=progress_of(session, evaluation) if evaluation.status.active else None,
        error=evaluation.error,
        refused=evaluation.refused,
        created_at=evaluation.created_at,
        finished_at=evaluation.finished_at,
    )


def progress_of(session: Session, evaluation: Evaluation) -> Progress:
    fraction, seconds_left = 0.0, None
    if (plan := evaluation.plan) and evaluation.inspection:
        totals = (
            select(Job.family, func.sum(Job.stop - Job.start), func.sum(Job.seconds))
            .where(Job.evaluation_id == evaluation.id, evaluations.measured_for(plan))
            .group_by(Job.family)
        )
        measured = {family: (done, seconds or 0) for family, done, seconds in session.execute(totals)}
        seconds_left = 0.0
        for name in plan.parts:
            done, seconds = measured.get(name, (0, 0))
            typical = evaluation.inspection.seconds_per_pass * plan.work(name) / plan.count(name)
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
        activity="Waiting for a worker that holds its dataset" if stranded else evaluation.activity,
        workers=workers,
    )


def expected_seconds(evaluation: Evaluation) -> dict[str, float]:
    """Roughly how long one worker takes over an inspected model, under each profile."""
    try:
        track = evaluations.installed_track(evaluation)
    except InputError:  # the track has been removed or changed, so the model cannot run at all
        return {}
    if evaluation.inspection is None:
        return {}
    plans = {profile: Plan.of(track, profile) for profile in DEFAULT_PROTOCOL.profiles}
    return {name: evaluation.inspection.seconds_per_pass * _work(plan) for name, plan in plans.items()}


def _work(plan: Plan) -> int:
    return sum(map(plan.work, plan.parts))


def _place_in_queue(session: Session, evaluation: Evaluation) -> int | None:
    served = exists().where(Job.evaluation_id == Evaluation.id, Job.state == JobState.LEASED)
    own_place = func.row_number().over(partition_by=Evaluation.owner_id, order_by=leases.turn_order())
    waiting = select(Evaluation.id).join(User).where(evaluations.ACTIVE, ~served).order_by(own_place, User.yields_until)
    ids = session.scalars(waiting).all()
    return ids.index(evaluation.id) + 1 if evaluation.id in ids else None
