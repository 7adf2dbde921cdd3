"""What an evaluation has measured: its finished shards, the counts that follow from them, and its kept images."""

from dataclasses import asdict

from sqlalchemy import ColumnElement, and_, delete, func, or_, select
from sqlalchemy.orm import Session

from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.shards import Measured
from lcabench.benchmark.results.kept_images import KeptImage, to_keep
from lcabench.benchmark.results.measurements import Measurements
from lcabench.server.db.entries import Entry, Evaluation, Job, JobState, KeptImageRow, ResultRow
from lcabench.server.errors import ConflictError

COPIED_ON_REUSE = ("family", "family_hash", "start", "stop", "state", "outcomes", "seconds", "device")


def plan_of(evaluation: Evaluation) -> Plan:
    if evaluation.plan is None:
        raise ConflictError(f"{evaluation.entry.name} has no results.")
    return evaluation.plan


def measured_for(plan: Plan) -> ColumnElement[bool]:
    """Selects the finished shards that count toward the plan."""
    parts = (and_(Job.family_hash == digest, Job.stop <= plan.count(name)) for name, digest in plan.parts.items())
    return and_(Job.state == JobState.DONE, or_(*parts))


def measurements(session: Session, evaluation: Evaluation) -> Measurements:
    plan = plan_of(evaluation)
    jobs = session.scalars(select(Job).where(Job.evaluation_id == evaluation.id, measured_for(plan)))
    return Measurements.of(plan, (Measured.unpack(job.shard, job.outcomes) for job in jobs if job.outcomes))


def adopt(session: Session, evaluation: Evaluation, measured: Measurements, device: str) -> None:
    """Take in outcomes from elsewhere, as one finished shard for each part, in place of its own of the same hash."""
    hashes = measured.plan.parts
    session.execute(delete(Job).where(Job.evaluation_id == evaluation.id, Job.family_hash.in_(hashes.values())))
    for each in measured.as_shards():
        job = Job(evaluation_id=evaluation.id, family_hash=hashes[each.shard.family], **asdict(each.shard))
        job.state, job.device, job.outcomes = JobState.DONE, device, each.pack()
        session.add(job)


def discard(session: Session, evaluation: Evaluation) -> None:
    for table in (ResultRow, KeptImageRow):
        session.execute(delete(table).filter_by(evaluation_id=evaluation.id))
    session.execute(delete(Job).filter_by(evaluation_id=evaluation.id, state=JobState.DONE))


def reuse(session: Session, evaluation: Evaluation) -> None:
    """For each part that the evaluation has not begun, copy the shards of the owner's furthest run of this model.

    Other owners' runs are left alone: finishing at once would reveal what they had uploaded. So are imported
    ones, whose outcomes would pass for measured here, and those under another protocol hash, whose seeds may differ.
    """
    plan, entry = plan_of(evaluation), evaluation.entry
    runs = (
        select(Job.evaluation_id)
        .join(Evaluation)
        .join(Entry)
        .where(Entry.owner_id == entry.owner_id, Entry.model_hash == entry.model_hash)
        .where(Evaluation.protocol_hash == evaluation.protocol_hash, Evaluation.origin.is_(None))
        .group_by(Job.evaluation_id)
        .order_by(func.sum(Job.stop - Job.start).desc())
    )
    begun = set(session.scalars(select(Job.family_hash).where(Job.evaluation_id == evaluation.id, measured_for(plan))))
    for name, digest in plan.parts.items():
        wanted = and_(measured_for(plan), Job.family_hash == digest)
        if digest not in begun and (source_id := session.scalar(runs.where(wanted).limit(1))):
            for job in session.scalars(select(Job).where(Job.evaluation_id == source_id, wanted)).all():
                session.add(Job(evaluation_id=evaluation.id, **{each: getattr(job, each) for each in COPIED_ON_REUSE}))
            keep_images(session, evaluation, name, _kept_images(session, source_id, digest))


def count(session: Session, evaluation: Evaluation, new: Measurements) -> None:
    """Add new outcomes to the rows for each cell and seed."""
    rows = session.scalars(select(ResultRow).where(ResultRow.evaluation_id == evaluation.id))
    stored = {(row.family, row.condition, row.severity, row.seed): row for row in rows}
    for counted in new.rows():
        if row := stored.get((counted.family, counted.condition, counted.severity, counted.seed)):
            row.correct += counted.correct
            row.total += counted.total
        else:
            session.add(ResultRow(evaluation_id=evaluation.id, **counted.model_dump()))


def recount(session: Session, evaluation: Evaluation) -> None:
    session.execute(delete(ResultRow).where(ResultRow.evaluation_id == evaluation.id))
    count(session, evaluation, measurements(session, evaluation))


def kept_images(session: Session, evaluation: Evaluation) -> list[KeptImage]:
    hashes = evaluation.plan.hashes.values() if evaluation.plan else []
    return _kept_images(session, evaluation.id, *hashes)


def keep_images(session: Session, evaluation: Evaluation, part: str, seen: list[KeptImage]) -> None:
    if not seen:
        return
    plan = plan_of(evaluation)
    earlier = _kept_images(session, evaluation.id, plan.parts[part])
    if (kept := to_keep([*earlier, *seen], plan.family(part), plan.about.shape)) != earlier:
        place = {"evaluation_id": evaluation.id, "family_hash": plan.parts[part]}
        session.execute(delete(KeptImageRow).filter_by(**place))
        session.add_all(KeptImageRow(**place, **image.model_dump()) for image in kept)


def _kept_images(session: Session, evaluation_id: str, *hashes: str) -> list[KeptImage]:
    rows = select(KeptImageRow).where(KeptImageRow.evaluation_id == evaluation_id, KeptImageRow.family_hash.in_(hashes))
    return [KeptImage.model_validate(row) for row in session.scalars(rows.order_by(KeptImageRow.id))]
