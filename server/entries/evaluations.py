"""An evaluation's life after its upload: inspected, split into shards, counted, and ranked or failed.

Every change starts with `lock`, so changes to one evaluation happen one at a time.
"""

import hashlib
import logging
from dataclasses import asdict
from datetime import timedelta

from sqlalchemy import ColumnElement, and_, delete, exists, func, or_, select, update
from sqlalchemy.orm import Session

from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import Track, get_track, not_installed
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.protocol import OVERALL
from lcabench.benchmark.protocols.shards import Measured, Shard, split
from lcabench.benchmark.results.document import Inspection, Status, Summary
from lcabench.benchmark.results.kept_images import KeptImage, to_keep
from lcabench.benchmark.results.measurements import Measurements
from lcabench.server.db.base import now
from lcabench.server.db.entries import INSPECTION, RANKED_SCORES, Evaluation, Job, JobState, KeptImageRow, ResultRow
from lcabench.server.entries.details import one_line
from lcabench.server.errors import ConflictError, NotFoundError
from lcabench.server.queue import worker_pool
from lcabench.server.storage import Stored, companion_name, model_name, upload_name

ACTIVE = Evaluation.status.in_([status for status in Status if status.active])
MAX_ERROR_LENGTH = 2000
RETRY_WINDOW = timedelta(days=1)  # how long an upload is kept when the service failed to read it

log = logging.getLogger(__name__)


def lock(session: Session, evaluation_id: str) -> Evaluation:
    # SQLite has no SELECT FOR UPDATE; an update that changes nothing locks on both databases.
    touch = update(Evaluation).where(Evaluation.id == evaluation_id).values(served_at=Evaluation.served_at)
    fresh = touch.returning(Evaluation).execution_options(populate_existing=True)
    if evaluation := session.scalars(fresh).one_or_none():
        return evaluation
    raise NotFoundError("The submission has been deleted.")


def awaiting_inspection() -> ColumnElement[bool]:
    """Selects those whose upload is still to be read, now or on a retry."""
    recent = or_(Evaluation.finished_at.is_(None), Evaluation.finished_at > now() - RETRY_WINDOW)
    return and_(Evaluation.model_hash.is_(None), ~Evaluation.refused, Evaluation.status != Status.CANCELLED, recent)


def needed_files(session: Session, *conditions: ColumnElement[bool]) -> set[str]:
    """The models that entries evaluate, and the uploads that inspections wait for."""
    unread = session.scalars(select(Evaluation.id).where(awaiting_inspection(), *conditions)).all()
    models = session.scalars(select(Evaluation.converted_sha256).where(*conditions).distinct())
    return {*map(upload_name, unread), *map(companion_name, unread), *map(model_name, filter(None, models))}


def installed_track(evaluation: Evaluation) -> Track:
    """The evaluation's track as it is today, if the evaluation can run on that."""
    if not (track := get_track(evaluation.track)).test_size:
        raise not_installed(track)
    if evaluation.plan and not evaluation.plan.fits(track):
        raise ConflictError(f"The {track.name} track has other classes or another size by now. Upload the model again.")
    return track


def queue_inspection(session: Session, evaluation: Evaluation) -> None:
    dataset = datasets.digest(installed_track(evaluation))
    session.add(Job(evaluation_id=evaluation.id, family=INSPECTION, family_hash=dataset))


def record_inspection(session: Session, evaluation: Evaluation, found: Inspection, converted: Stored | None) -> None:
    """Only an imported entry can lack its weights."""
    function = found.card.weights_sha256 + found.card.description.model_dump_json()
    evaluation.inspection, evaluation.architecture = found, one_line(found.card.architecture)
    evaluation.converted_sha256, evaluation.stored_bytes = converted or (None, 0)
    evaluation.model_hash = hashlib.sha256(function.encode()).hexdigest()
    evaluation.activity = None
    if evaluation.preview:
        _end(session, evaluation, Status.DONE)
    else:
        schedule(session, evaluation)


def adopt(session: Session, evaluation: Evaluation, measured: Measurements, device: str) -> None:
    """Take in outcomes from elsewhere, as one finished shard for each family."""
    for each in measured.as_shards():
        job = Job(evaluation_id=evaluation.id, family_hash=measured.plan.parts[each.shard.family], **asdict(each.shard))
        job.state, job.device, job.outcomes = JobState.DONE, device, each.pack()
        session.add(job)


def require_weights(evaluation: Evaluation) -> None:
    if evaluation.origin and not evaluation.converted_sha256:
        raise ConflictError("The entry was imported without its weights, so it cannot be run. Import it with them.")


def schedule(session: Session, evaluation: Evaluation) -> None:
    """Bring the evaluation up to today's protocol."""
    _rank(evaluation, None)
    evaluation.error = evaluation.finished_at = None
    _queue(session, evaluation, Plan.of(installed_track(evaluation), evaluation.profile))


def catch_up(session: Session, evaluation: Evaluation) -> None:
    """Run what has changed, or else end the work that no worker could take any more."""
    try:
        installed_track(evaluation)
    except ConflictError as misfit:
        fail(session, evaluation, str(misfit), refused=True)
    else:
        schedule(session, evaluation)


def request_audit(session: Session, evaluation: Evaluation) -> None:
    """Add the audit at RobustBench's radii. The entry keeps its rank, while it runs and after."""
    if evaluation.preview or evaluation.status in (Status.FAILED, Status.CANCELLED):
        raise ConflictError("Only a running or finished evaluation can be audited.")
    require_weights(evaluation)
    installed_track(evaluation)
    evaluation.audit_requested, evaluation.error = True, None
    if evaluation.status == Status.DONE:
        _advance(session, evaluation)


def record_shard(session: Session, evaluation: Evaluation, job: Job, measured: Measured, seen: list[KeptImage]) -> None:
    job.outcomes = measured.pack()
    _keep_images(session, evaluation, job.family_hash, seen)
    _add_jobs(session, evaluation)
    _count(session, evaluation, Measurements.of(plan_of(evaluation), [measured]))


def fail(session: Session, evaluation: Evaluation, reason: str, *, refused: bool) -> None:
    """End work that cannot be done. A ranked entry loses only the audit that its owner asked for."""
    if not evaluation.status.active:
        return
    reason = reason[:MAX_ERROR_LENGTH].replace("\0", "")  # it may quote the file, and PostgreSQL stores no NUL
    if evaluation.overall is None:
        evaluation.error, evaluation.refused = reason, refused
        _end(session, evaluation, Status.FAILED)
    else:
        evaluation.error = f"The optional audit could not be finished, and the entry stands without it. {reason}"
        cancel(session, evaluation)


def cancel(session: Session, evaluation: Evaluation) -> None:
    """Stop an evaluation, keeping what it has measured. Its workers notice when they next renew their leases."""
    if evaluation.status.active and evaluation.overall is not None:  # only an audit that its owner asked for is left
        evaluation.audit_requested = False
        _queue(session, evaluation, plan_of(evaluation).with_audit(None))
    elif evaluation.status.active:
        _end(session, evaluation, Status.CANCELLED)


def retry(session: Session, evaluation: Evaluation) -> None:
    """Go on with a cancelled or failed evaluation from where it stopped."""
    if evaluation.status not in (Status.FAILED, Status.CANCELLED):
        raise ConflictError(
            f"Only a failed or cancelled submission can be retried, and this one is {evaluation.status}."
        )
    if evaluation.inspection:
        evaluation.refused = False
        schedule(session, evaluation)
    elif session.scalar(select(exists().where(Evaluation.id == evaluation.id, awaiting_inspection()))):
        evaluation.status, evaluation.error, evaluation.finished_at = Status.QUEUED, None, None
        queue_inspection(session, evaluation)
    else:
        raise ConflictError("The file was not kept. Upload it again.")


def plan_of(evaluation: Evaluation) -> Plan:
    if evaluation.plan is None:
        raise ConflictError(f"{evaluation.name} has no results.")
    return evaluation.plan


def measurements(session: Session, evaluation: Evaluation) -> Measurements:
    plan = plan_of(evaluation)
    jobs = session.scalars(select(Job).where(Job.evaluation_id == evaluation.id, measured_for(plan)))
    return Measurements.of(plan, (Measured.unpack(job.shard, job.outcomes) for job in jobs if job.outcomes))


def kept_images(session: Session, evaluation: Evaluation) -> list[KeptImage]:
    hashes = evaluation.plan.hashes.values() if evaluation.plan else []
    return _kept_images(session, evaluation.id, *hashes)


def measured_for(plan: Plan) -> ColumnElement[bool]:
    """Selects the finished shards that count toward the plan."""
    parts = (and_(Job.family_hash == digest, Job.stop <= plan.count(name)) for name, digest in plan.parts.items())
    return and_(Job.state == JobState.DONE, or_(*parts))


def _queue(session: Session, evaluation: Evaluation, plan: Plan) -> None:
    """Queue what the plan needs that neither this evaluation nor an earlier one of the model has measured."""
    assert evaluation.inspection is not None
    evaluation.plan, evaluation.protocol_hash, evaluation.status = plan, plan.protocol_hash, Status.RUNNING
    own = Job.evaluation_id == evaluation.id
    session.execute(delete(Job).where(own, Job.state != JobState.DONE))
    begun = set(session.scalars(select(Job.family_hash).where(own, measured_for(plan))))
    for family_hash in plan.parts.values():
        if family_hash not in begun:
            _reuse(session, evaluation, and_(measured_for(plan), Job.family_hash == family_hash))
    _add_jobs(session, evaluation)
    session.execute(delete(ResultRow).where(ResultRow.evaluation_id == evaluation.id))
    _count(session, evaluation, measurements(session, evaluation))


def _add_jobs(session: Session, evaluation: Evaluation) -> None:
    assert evaluation.inspection is not None
    plan, own = plan_of(evaluation), Job.evaluation_id == evaluation.id
    shards = select(Job.family, Job.start, Job.stop).where(own)
    done, queued = (
        [Shard(*row) for row in session.execute(shards.where(state))]
        for state in (measured_for(plan), Job.state != JobState.DONE)
    )
    workers = max(1, worker_pool.live_workers(session))
    session.add_all(
        Job(evaluation_id=evaluation.id, family_hash=plan.parts[shard.family], **asdict(shard))
        for shard in split(plan, evaluation.inspection.seconds_per_pass, done, workers, queued)
    )


def _reuse(session: Session, evaluation: Evaluation, wanted: ColumnElement[bool]) -> None:
    """Copy one family's shards from the owner's furthest run of this model.

    Other owners' runs are left alone: finishing at once would reveal what they had uploaded. So are imported
    ones, whose outcomes would pass for measured here.
    """
    same_model = and_(Evaluation.owner_id == evaluation.owner_id, Evaluation.model_hash == evaluation.model_hash)
    runs = (
        select(Job.evaluation_id, Job.family_hash)
        .join(Evaluation)
        .where(same_model, Evaluation.origin.is_(None), wanted)
    )
    furthest = runs.group_by(Job.evaluation_id, Job.family_hash).order_by(func.sum(Job.stop - Job.start).desc())
    if source := session.execute(furthest.limit(1)).first():
        copied = ("family", "family_hash", "start", "stop", "state", "outcomes", "seconds", "device")
        for job in session.scalars(select(Job).where(Job.evaluation_id == source.evaluation_id, wanted)).all():
            session.add(Job(evaluation_id=evaluation.id, **{name: getattr(job, name) for name in copied}))
        _keep_images(session, evaluation, source.family_hash, _kept_images(session, *source))


def _kept_images(session: Session, evaluation_id: str, *hashes: str) -> list[KeptImage]:
    rows = select(KeptImageRow).where(KeptImageRow.evaluation_id == evaluation_id, KeptImageRow.family_hash.in_(hashes))
    return [KeptImage.model_validate(row) for row in session.scalars(rows.order_by(KeptImageRow.id))]


def _keep_images(session: Session, evaluation: Evaluation, family_hash: str, seen: list[KeptImage]) -> None:
    if not seen:
        return
    plan, earlier = plan_of(evaluation), _kept_images(session, evaluation.id, family_hash)
    if (kept := to_keep([*earlier, *seen], plan.family(seen[0].family), plan.about.shape)) != earlier:
        family = {"evaluation_id": evaluation.id, "family_hash": family_hash}
        session.execute(delete(KeptImageRow).filter_by(**family))
        session.add_all(KeptImageRow(**family, **image.model_dump()) for image in kept)


def _count(session: Session, evaluation: Evaluation, new: Measurements) -> None:
    """Add new outcomes to the per-severity rows, and go on if they were the last."""
    rows = session.scalars(select(ResultRow).where(ResultRow.evaluation_id == evaluation.id))
    stored = {(row.family, row.condition, row.severity, row.seed): row for row in rows}
    for counted in new.rows():
        if row := stored.get((counted.family, counted.condition, counted.severity, counted.seed)):
            row.correct += counted.correct
            row.total += counted.total
        else:
            session.add(ResultRow(evaluation_id=evaluation.id, **counted.model_dump()))
    pending = and_(Job.evaluation_id == evaluation.id, Job.state.in_([JobState.WAITING, JobState.LEASED]))
    if not session.scalar(select(exists().where(pending))):
        _advance(session, evaluation)


def _advance(session: Session, evaluation: Evaluation) -> None:
    """With every shard in, start the audit if one is due, or finish. A required audit holds the rank back."""
    measured = measurements(session, evaluation)
    plan = measured.next_plan(evaluation.audit_requested)
    if plan == measured.plan or plan.audit != "required":
        _rank(evaluation, measured)
    if plan == measured.plan:
        _end(session, evaluation, Status.DONE)
    else:
        _queue(session, evaluation, plan)


def _rank(evaluation: Evaluation, complete: Measurements | None) -> None:
    """Fill the columns that the board reads, or empty them."""
    summary = complete.summary() if complete else Summary()
    scores = {OVERALL: summary.overall, **summary.families}
    for name in RANKED_SCORES:
        setattr(evaluation, name, score.accuracy if (score := scores.get(name)) else None)
    evaluation.summary, evaluation.ranked_at = (summary, evaluation.ranked_at or now()) if complete else (None, None)
    evaluation.audited = complete.plan.audit if complete else None
    evaluation.sample_scores = complete.by_score[OVERALL].pack() if complete else None


def _end(session: Session, evaluation: Evaluation, status: Status) -> None:
    evaluation.status, evaluation.activity, evaluation.finished_at = status, None, now()
    log.info("Evaluation %s ends as %s%s", evaluation.id, status, f": {evaluation.error!r}" if evaluation.error else "")
    if status != Status.DONE:
        evaluation.request_hash = None  # so that sending the file again starts afresh
    session.execute(delete(Job).where(Job.evaluation_id == evaluation.id, Job.state != JobState.DONE))
