"""An evaluation's life after its upload: inspected, split into shards, counted, and ranked or failed.

Every change starts with `lock`, so changes to one evaluation happen one at a time.
"""

import hashlib
from dataclasses import asdict

from sqlalchemy import ColumnElement, and_, delete, exists, func, select, update
from sqlalchemy.orm import Session

from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.plan import Plan
from lcabench.benchmark.results import Inspection, Measurements, Status
from lcabench.benchmark.shards import Outcomes, pack, split, unpack
from lcabench.server.tables import Evaluation, Job, JobState, ResultRow, now

ACTIVE = Evaluation.status.in_([status for status in Status if status.active])
MAX_ERROR_LENGTH = 2000


def lock(session: Session, evaluation_id: str) -> Evaluation | None:
    # SQLite has no SELECT FOR UPDATE; an update that changes nothing locks on both databases.
    touch = update(Evaluation).where(Evaluation.id == evaluation_id).values(served_at=Evaluation.served_at)
    return session.scalar(touch.returning(Evaluation), execution_options={"populate_existing": True})


def record_inspection(session: Session, evaluation: Evaluation, found: Inspection, converted_sha256: str | None) -> None:
    function = found.card.weights_sha256 + found.card.description.model_dump_json()
    evaluation.card = found.card.model_dump(mode="json")
    evaluation.converted_sha256 = converted_sha256
    evaluation.model_hash = hashlib.sha256(function.encode()).hexdigest()
    evaluation.randomised, evaluation.seconds_per_pass = found.randomised, found.seconds_per_pass
    evaluation.activity = None
    if evaluation.preview:
        _end(session, evaluation, Status.DONE)
    else:
        schedule(session, evaluation)


def schedule(session: Session, evaluation: Evaluation) -> None:
    """Queue whatever today's protocol needs that this evaluation, or an earlier one of the model, has not measured."""
    assert evaluation.seconds_per_pass is not None
    plan = Plan.of(get_track(evaluation.track), evaluation.profile)
    evaluation.plan, evaluation.protocol_hash = plan.model_dump(mode="json"), plan.protocol_hash
    evaluation.status, evaluation.score, evaluation.scores, evaluation.finished_at = Status.RUNNING, None, None, None
    own = Job.evaluation_id == evaluation.id
    session.execute(delete(Job).where(own, Job.state != JobState.DONE))
    covered = [job.shard for job in session.scalars(select(Job).where(own, measured_for(plan)))]
    if not covered:
        reused = _reusable(session, evaluation, plan)
        session.add_all(reused)
        covered = [job.shard for job in reused]
    session.add_all(
        Job(evaluation_id=evaluation.id, family_hash=plan.hashes[shard.family], **asdict(shard))
        for shard in split(plan, evaluation.seconds_per_pass, done=covered)
    )
    session.execute(delete(ResultRow).where(ResultRow.evaluation_id == evaluation.id))
    _count(session, evaluation, measurements(session, evaluation))


def record_outcomes(session: Session, evaluation: Evaluation, job: Job, outcomes: Outcomes) -> None:
    job.outcomes = pack(outcomes)
    _count(session, evaluation, Measurements(Plan.model_validate(evaluation.plan), [(job.shard, outcomes)]))


def fail(session: Session, evaluation: Evaluation, reason: str, *, refused: bool) -> None:
    evaluation.error, evaluation.refused = reason[:MAX_ERROR_LENGTH], refused
    _end(session, evaluation, Status.FAILED)


def cancel(session: Session, evaluation_id: str) -> None:
    """Stop an evaluation, keeping what it has measured. Its workers notice when they next renew their leases."""
    if (evaluation := lock(session, evaluation_id)) and evaluation.status.active:
        _end(session, evaluation, Status.CANCELLED)


def measurements(session: Session, evaluation: Evaluation) -> Measurements:
    plan = Plan.model_validate(evaluation.plan)
    jobs = session.scalars(select(Job).where(Job.evaluation_id == evaluation.id, measured_for(plan)))
    return Measurements(plan, ((job.shard, unpack(job.shard, job.outcomes)) for job in jobs if job.outcomes))


def measured_for(plan: Plan) -> ColumnElement[bool]:
    """Selects the finished shards that count toward the plan."""
    return and_(Job.state == JobState.DONE, Job.family_hash.in_(plan.hashes.values()), Job.stop <= plan.samples)


def _reusable(session: Session, evaluation: Evaluation, plan: Plan) -> list[Job]:
    """Copies of the shards of the owner's furthest run of this model.

    Other owners' runs are left alone: finishing at once would reveal what they had uploaded.
    """
    same_model = and_(Evaluation.owner_id == evaluation.owner_id, Evaluation.model_hash == evaluation.model_hash)
    furthest = (
        select(Job.evaluation_id)
        .join(Evaluation)
        .where(same_model, measured_for(plan))
        .group_by(Job.evaluation_id)
        .order_by(func.sum(Job.stop - Job.start).desc())
        .limit(1)
    )
    copied = ("family", "family_hash", "seed", "start", "stop", "state", "outcomes", "seconds", "device")
    jobs = session.scalars(select(Job).where(Job.evaluation_id == session.scalar(furthest), measured_for(plan)))
    return [Job(evaluation_id=evaluation.id, **{name: getattr(job, name) for name in copied}) for job in jobs]


def _count(session: Session, evaluation: Evaluation, new: Measurements) -> None:
    """Add new outcomes to the per-severity rows, and rank the evaluation if they were its last."""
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
        scores = measurements(session, evaluation).scores()
        assert scores.overall is not None
        evaluation.scores, evaluation.score = scores.model_dump(mode="json"), scores.overall.accuracy
        _end(session, evaluation, Status.DONE)


def _end(session: Session, evaluation: Evaluation, status: Status) -> None:
    evaluation.status, evaluation.activity, evaluation.finished_at = status, None, now()
    session.execute(delete(Job).where(Job.evaluation_id == evaluation.id, Job.state != JobState.DONE))
