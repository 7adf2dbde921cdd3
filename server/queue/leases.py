"""The queue. A worker leases a job, renews the lease while it works, and settles it once."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import ColumnElement, SQLColumnExpression, and_, exists, false, func, or_, select, update
from sqlalchemy.orm import Session

from lcabench.benchmark.protocols.registry import all_protocols
from lcabench.benchmark.results.document import Status
from lcabench.server.db.accounts import User
from lcabench.server.db.connection import Clock
from lcabench.server.db.entries import INSPECTION, Entry, Evaluation, Job, JobState
from lcabench.server.entries import evaluations
from lcabench.server.errors import NotFoundError
from lcabench.server.queue import worker_pool
from lcabench.server.service import Service

MAX_FAILURES = 3
CANDIDATES = 8  # evaluations to try, in case other workers take the first ones' last jobs
ROUNDS = 20  # of looking for them, after which a worker waits for its next wake-up


class LeaseLostError(Exception):
    """The job was cancelled, or has passed to another worker."""


@dataclass(frozen=True)
class Lease:
    job: Job
    evaluation: Evaluation
    started: float = field(default_factory=time.monotonic)

    @property
    def held(self) -> ColumnElement[bool]:
        return and_(Job.id == self.job.id, Job.attempt == self.job.attempt, Job.state == JobState.LEASED)


def turn_order(prefer: str | None = None) -> list[SQLColumnExpression[Any]]:
    """Among one user's evaluations: inspections and those with no results, then the warm one, then the longest wait."""
    fresh = [Entry.model_hash.is_not(None), Evaluation.served_at > 0]
    return [*fresh, Evaluation.id != (prefer or ""), Evaluation.served_at, Evaluation.created_at]


def claim(
    service: Service, hashes: Collection[str], prefer: str | None = None, may_download: bool = True
) -> Lease | None:
    """Lease the next job whose hash is among `hashes`, or one whose dataset no worker has downloaded yet."""
    with service.sessions() as session:
        to_download = worker_pool.obtainable(session) if may_download else false()
        claimable = and_(Job.state == JobState.WAITING, or_(Job.family_hash.in_(hashes), to_download))
        for evaluation_id in _candidates(session, claimable, prefer):
            first = select(Job.id).where(Job.evaluation_id == evaluation_id, claimable)
            first = first.order_by(Job.depth, Job.id).limit(1)
            job = session.scalar(
                update(Job)
                .where(Job.id == first.with_for_update(skip_locked=True).scalar_subquery())
                .values(state=JobState.LEASED, attempt=Job.attempt + 1, lease_until=_deadline(service))
                .returning(Job)
            )
            session.commit()  # before the evaluation's lock, which everyone else takes first
            if job and (evaluation := _start_turn(session, job)):
                return Lease(job, evaluation)
    return None


def renew(service: Service, lease: Lease) -> bool:
    """Extend the lease, or return False if it is lost."""
    with service.sessions.begin() as session:
        renewal = update(Job).where(lease.held).values(lease_until=_deadline(service))
        return session.scalar(renewal.returning(Job.id)) is not None


@contextmanager
def holding(service: Service, lease: Lease) -> Iterator[tuple[Session, Evaluation, Job]]:
    """A transaction in which the lease is certainly still ours."""
    with service.sessions.begin() as session:
        try:
            evaluation = evaluations.lock(session, lease.evaluation.id)
        except NotFoundError:
            raise LeaseLostError from None
        if not (job := session.scalar(select(Job).where(lease.held))):
            raise LeaseLostError
        yield session, evaluation, job
        session.flush()  # first, so that the owner's row, which their other jobs need too, is locked only briefly
        yields_until = Clock() + (time.monotonic() - lease.started)
        session.execute(update(User).filter_by(id=evaluation.entry.owner_id).values(yields_until=yields_until))


def say(service: Service, lease: Lease, activity: str | None) -> None:
    """Tell the entry's readers what is happening."""
    with holding(service, lease) as (_, evaluation, _):
        evaluation.activity = activity


def release(service: Service, lease: Lease, failure: str | None = None) -> None:
    """Put the job back in the queue. After too many failures, its evaluation fails."""
    with holding(service, lease) as (session, evaluation, job):
        job.state = JobState.WAITING
        job.failures += failure is not None
        if job.failures >= MAX_FAILURES:
            evaluations.fail(session, evaluation, f"Gave up after {MAX_FAILURES} attempts. {failure}", refused=False)


def expired(session: Session) -> list[Lease]:
    overdue = select(Job, Evaluation).join(Evaluation).where(Job.state == JobState.LEASED, Job.lease_until < Clock())
    return [Lease(job, evaluation) for job, evaluation in session.execute(overdue)]


def _candidates(session: Session, claimable: ColumnElement[bool], prefer: str | None) -> Iterator[str]:
    """Evaluations with work, best first, until none is left. The user who holds the fewest workers goes first."""
    leased = select(Entry.owner_id, func.count().label("jobs")).join(Evaluation).join(Job)
    shares = leased.where(Job.state == JobState.LEASED).group_by(Entry.owner_id).subquery()
    turns = (
        select(Evaluation.id)
        .join(Entry)
        .join(User)
        .outerjoin(shares, shares.c.owner_id == User.id)
        .where(Evaluation.protocol.in_(all_protocols()))  # a known family's hash is not enough
        .where(evaluations.ACTIVE, exists().where(Job.evaluation_id == Evaluation.id, claimable))
        .order_by(func.coalesce(shares.c.jobs, 0), User.yields_until, *turn_order(prefer))
        .limit(CANDIDATES)
    )
    for _ in range(ROUNDS):
        if not (found := session.scalars(turns).all()):
            return
        yield from found


def _start_turn(session: Session, job: Job) -> Evaluation | None:
    served_at = Evaluation.served_at if job.family == INSPECTION else Clock()
    turn = update(Evaluation).where(Evaluation.id == job.evaluation_id, evaluations.ACTIVE)
    evaluation = session.scalar(turn.values(status=Status.RUNNING, served_at=served_at).returning(Evaluation))
    session.commit()
    return evaluation


def _deadline(service: Service) -> ColumnElement[float]:
    return Clock() + service.settings.lease_seconds
