"""An evaluation's life: its file is inspected, its shards are queued and recorded, and it is ranked or it fails.

Every change starts with `lock`, so changes to one entry and its evaluations happen one at a time.
"""

import hashlib
import logging
from dataclasses import asdict

from sqlalchemy import delete, exists, select, update
from sqlalchemy.orm import Session

from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import Track, get_track, not_installed
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.registry import all_protocols
from lcabench.benchmark.protocols.shards import Measured, Shard, split
from lcabench.benchmark.results.document import Inspection, Status
from lcabench.benchmark.results.kept_images import KeptImage
from lcabench.benchmark.results.measurements import Measurements
from lcabench.server.db.base import now
from lcabench.server.db.entries import INSPECTION, Entry, Evaluation, Job, JobState
from lcabench.server.entries import outcomes, retention, scores
from lcabench.server.entries.details import one_line
from lcabench.server.errors import ConflictError, NotFoundError
from lcabench.server.queue import worker_pool
from lcabench.server.storage import Fingerprint

ACTIVE = Evaluation.status.in_([status for status in Status if status.active])
STOPPED = (Status.FAILED, Status.CANCELLED)
MAX_ERROR_LENGTH = 2000

log = logging.getLogger(__name__)


def lock(session: Session, evaluation_id: str) -> Evaluation:
    """Lock its entry, and then the evaluation."""
    # SQLite has no SELECT FOR UPDATE; an update that changes nothing locks on both databases.
    its_entry = Entry.id == select(Evaluation.entry_id).filter_by(id=evaluation_id).scalar_subquery()
    session.execute(
        update(Entry).where(its_entry).values(preview=Entry.preview).execution_options(synchronize_session=False)
    )
    touch = update(Evaluation).where(Evaluation.id == evaluation_id).values(served_at=Evaluation.served_at)
    fresh = touch.returning(Evaluation).execution_options(populate_existing=True)
    if evaluation := session.scalars(fresh).one_or_none():
        return evaluation
    raise NotFoundError("The submission has been deleted.")


def installed_track(evaluation: Evaluation) -> Track:
    """The evaluation's track as it is today, if the evaluation can run on that."""
    if not (track := get_track(evaluation.entry.track)).test_size:
        raise not_installed(track)
    if evaluation.plan and not evaluation.plan.fits(track):
        raise ConflictError(f"The {track.name} track has other classes or another size by now. Upload the model again.")
    return track


def current_plan(evaluation: Evaluation) -> Plan:
    """What its protocol and profile measure today."""
    return Plan.of(installed_track(evaluation), evaluation.profile, protocol=evaluation.protocol)


def require_weights(entry: Entry) -> None:
    if entry.lacks_weights:
        raise ConflictError("The entry was imported without its weights, so it cannot be run. Import it with them.")


def has_protocol(evaluation: Evaluation) -> bool:
    """False once the package that offered its protocol has been uninstalled."""
    return evaluation.protocol in all_protocols()


def start(session: Session, evaluation: Evaluation) -> None:
    """Queue the reading of its entry's file or, if that has been read, whatever it has yet to measure."""
    evaluation.error, evaluation.refused, evaluation.activity, evaluation.finished_at = None, False, None, None
    scores.unrank(session, evaluation)
    if evaluation.entry.model_hash is None:
        _queue_inspection(session, evaluation)
    elif evaluation.entry.preview:
        _end(session, evaluation, Status.DONE)
    else:
        _schedule(session, evaluation)


def read_again(session: Session, evaluation: Evaluation) -> None:
    """Hold back all of its entry's evaluations until the file has been read once more."""
    evaluation.entry.model_hash = None
    for each in evaluation.entry.evaluations:
        if each.status not in STOPPED:
            start(session, each)


def describe_model(entry: Entry, found: Inspection, converted: Fingerprint | None) -> None:
    """Only an imported entry can lack its weights."""
    entry.inspection, entry.architecture = found, one_line(found.card.architecture)
    entry.converted_sha256, entry.stored_bytes = converted or (None, 0)
    entry.model_hash = _model_hash(found)


def record_inspection(
    session: Session, evaluation: Evaluation, found: Inspection, converted: Fingerprint | None
) -> None:
    """Start the evaluations that have waited for it. Outcomes from a reading that gave another model are discarded."""
    entry = evaluation.entry
    if entry.inspection and _model_hash(entry.inspection) != _model_hash(found):
        log.info("Entry %s is now read as another model, and is measured again", entry.id)
        read_again(session, evaluation)
        for each in entry.evaluations:
            outcomes.discard(session, each)
    waiting = [each for each in entry.evaluations if entry.model_hash is None and each.status.active]
    describe_model(entry, found, converted)
    for each in filter(has_protocol, waiting):
        start(session, each)


def end_unranked(session: Session, evaluation: Evaluation, plan: Plan) -> None:
    """Keep what was measured under an earlier plan readable, where the rest cannot be run."""
    evaluation.plan, evaluation.protocol_hash = plan, plan.protocol_hash
    outcomes.recount(session, evaluation)
    _end(session, evaluation, Status.DONE)


def catch_up(session: Session, evaluation: Evaluation) -> None:
    """Run what has changed, or else end the work that no worker could take any more."""
    try:
        installed_track(evaluation)
    except ConflictError as misfit:
        fail(session, evaluation, str(misfit), refused=True)
    else:
        start(session, evaluation)


def request_audit(session: Session, evaluation: Evaluation) -> None:
    """Add the protocol's optional audit. The evaluation keeps its rank, while that runs and after."""
    if evaluation.entry.preview or evaluation.status in STOPPED:
        raise ConflictError("Only a running or finished evaluation can be audited.")
    require_weights(evaluation.entry)
    if not current_plan(evaluation).with_audit("requested").audit:
        raise ConflictError(f"The {evaluation.protocol} protocol has no audit to ask for.")
    evaluation.audit_requested, evaluation.error = True, None
    if evaluation.status == Status.DONE:
        _advance(session, evaluation)


def record_shard(session: Session, evaluation: Evaluation, job: Job, measured: Measured, seen: list[KeptImage]) -> None:
    plan, job.outcomes = outcomes.plan_of(evaluation), measured.pack()
    outcomes.keep_images(session, evaluation, job.family, seen)
    outcomes.count(session, evaluation, Measurements.of(plan, [measured]))
    if any(base.name == job.family for family in plan.families for base in family.builds_on):
        _add_ready_jobs(session, evaluation, plan)
    _advance_if_idle(session, evaluation)


def fail(session: Session, evaluation: Evaluation, reason: str, *, refused: bool) -> None:
    """End work that cannot be done. A ranked evaluation loses only the audit that its owner asked for."""
    if not evaluation.status.active:
        return
    reason = reason[:MAX_ERROR_LENGTH].replace("\0", "")  # it may quote the file, and PostgreSQL stores no NUL
    if _only_its_audit_is_left(evaluation):
        evaluation.error = f"The optional audit could not be finished, and the entry stands without it. {reason}"
        cancel(session, evaluation)
        return
    file_is_refused = refused and evaluation.entry.model_hash is None
    for each in evaluation.entry.evaluations if file_is_refused else [evaluation]:
        if each.status.active:
            each.error, each.refused = reason, refused
            _stop(session, each, Status.FAILED)


def cancel(session: Session, evaluation: Evaluation) -> None:
    """Stop an evaluation, keeping what it has measured. Its workers notice when they next renew their leases."""
    if _only_its_audit_is_left(evaluation):
        evaluation.audit_requested = False
        _queue(session, evaluation, outcomes.plan_of(evaluation).with_audit(None))
    elif evaluation.status.active:
        _stop(session, evaluation, Status.CANCELLED)


def retry(session: Session, evaluation: Evaluation) -> None:
    """Go on with a cancelled or failed evaluation from where it stopped."""
    if evaluation.status not in STOPPED:
        raise ConflictError(
            f"Only a failed or cancelled submission can be retried, and this one is {evaluation.status}."
        )
    if not (evaluation.entry.inspection or retention.needs_upload(session, evaluation.entry)):
        raise ConflictError("The file was not kept. Upload it again.")
    start(session, evaluation)


def _model_hash(found: Inspection) -> str:
    function = found.card.weights_sha256 + found.card.description.model_dump_json()
    return hashlib.sha256(function.encode()).hexdigest()


def _only_its_audit_is_left(evaluation: Evaluation) -> bool:
    return evaluation.status.active and evaluation.ranked_at is not None and has_protocol(evaluation)


def _queue_inspection(session: Session, evaluation: Evaluation) -> None:
    evaluation.status, dataset = Status.QUEUED, datasets.digest(installed_track(evaluation))
    _drop_unfinished_jobs(session, evaluation)
    session.add(Job(evaluation_id=evaluation.id, family=INSPECTION, family_hash=dataset))


def _schedule(session: Session, evaluation: Evaluation) -> None:
    """Bring the evaluation up to today's protocol."""
    plan = current_plan(evaluation)
    if evaluation.plan and evaluation.plan.seeds != plan.seeds:  # other samples, though no family's hash says so
        outcomes.discard(session, evaluation)
    _queue(session, evaluation, plan)


def _queue(session: Session, evaluation: Evaluation, plan: Plan) -> None:
    """Queue what the plan needs that neither this evaluation nor an earlier one of the model has measured."""
    evaluation.plan, evaluation.protocol_hash, evaluation.status = plan, plan.protocol_hash, Status.RUNNING
    _drop_unfinished_jobs(session, evaluation)
    outcomes.reuse(session, evaluation)
    outcomes.recount(session, evaluation)
    _add_ready_jobs(session, evaluation, plan)
    _advance_if_idle(session, evaluation)


def _add_ready_jobs(session: Session, evaluation: Evaluation, plan: Plan) -> None:
    """A shard is ready once the families that it builds on have measured its samples."""
    assert evaluation.entry.inspection is not None
    own = select(Job.family, Job.start, Job.stop).where(Job.evaluation_id == evaluation.id)
    done = [Shard(*row) for row in session.execute(own.where(outcomes.measured_for(plan)))]
    queued = [Shard(*row) for row in session.execute(own.where(Job.state != JobState.DONE))]
    workers = max(1, worker_pool.live_workers(session))
    for shard in split(plan, evaluation.entry.inspection.seconds_per_pass, done, workers, queued):
        digest, depth = plan.parts[shard.family], shard.start / plan.count(shard.family)
        session.add(Job(evaluation_id=evaluation.id, family_hash=digest, depth=depth, **asdict(shard)))


def _advance_if_idle(session: Session, evaluation: Evaluation) -> None:
    pending = exists().where(Job.evaluation_id == evaluation.id, Job.state.in_([JobState.WAITING, JobState.LEASED]))
    if not session.scalar(select(pending)):
        _advance(session, evaluation)


def _advance(session: Session, evaluation: Evaluation) -> None:
    """With every shard in, start the audit if one is due, or finish. A required audit holds the rank back."""
    measured = outcomes.measurements(session, evaluation)
    plan = measured.next_plan(evaluation.audit_requested)
    if plan == measured.plan or plan.audit != "required":
        scores.rank(session, evaluation, measured)
    if plan == measured.plan:
        _end(session, evaluation, Status.DONE)
    else:
        _queue(session, evaluation, plan)


def _stop(session: Session, evaluation: Evaluation, status: Status) -> None:
    scores.unrank(session, evaluation)
    _end(session, evaluation, status)
    entry = evaluation.entry
    if entry.model_hash is None and entry.inspection and not any(each.status.active for each in entry.evaluations):
        entry.model_hash = _model_hash(entry.inspection)  # a second reading came to nothing, so the first stands


def _end(session: Session, evaluation: Evaluation, status: Status) -> None:
    evaluation.status, evaluation.activity, evaluation.finished_at = status, None, now()
    log.info("Evaluation %s ends as %s%s", evaluation.id, status, f": {evaluation.error!r}" if evaluation.error else "")
    _drop_unfinished_jobs(session, evaluation)


def _drop_unfinished_jobs(session: Session, evaluation: Evaluation) -> None:
    session.execute(delete(Job).where(Job.evaluation_id == evaluation.id, Job.state != JobState.DONE))
