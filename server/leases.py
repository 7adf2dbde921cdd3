"""The queue. A worker leases a job, renews the lease while it works, and settles it once."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, SQLColumnExpression, and_, delete, exists, func, or_, select, update
from sqlalchemy.orm import Session

from lcabench.benchmark.results import Status
from lcabench.server import evaluations
from lcabench.server.database import Clock
from lcabench.server.errors import NotFoundError
from lcabench.server.service import Service
from lcabench.server.tables import INSPECTION, Evaluation, Job, JobState, Worker

MAX_FAILURES = 3
CANDIDATES = 8  # evaluations to try, in case other workers take the first ones' last jobs


class LeaseLostError(Exception):
    """The job was cancelled, or has passed to another worker."""


@dataclass(frozen=True)
class Lease:
    job: Job
    evaluation: Evaluation

    @property
    def held(self) -> ColumnElement[bool]:
        return and_(Job.id == self.job.id, Job.attempt == self.job.attempt, Job.state == JobState.LEASED)


def turn_order(prefer: str | None = None) -> list[SQLColumnExpression[Any]]:
    """Inspections and evaluations with no results go first, then the one whose model is warm, then the longest wait."""
    fresh = [Evaluation.model_hash.is_not(None), Evaluation.served_at > 0]
    return [*fresh, Evaluation.id != (prefer or ""), Evaluation.served_at, Evaluation.created_at]


def claim(service: Service, hashes: Collection[str], prefer: str | None = None) -> Lease | None:
    """Lease the next inspection, or the next shard whose family hash is among `hashes`."""
    claimable = and_(Job.state == JobState.WAITING, or_(Job.family == INSPECTION, Job.family_hash.in_(hashes)))
    turns = (
        select(Evaluation.id)
        .where(evaluations.ACTIVE, exists().where(Job.evaluation_id == Evaluation.id, claimable))
        .order_by(*turn_order(prefer))
        .limit(CANDIDATES)
    )
    with service.sessions() as session:
        for evaluation_id in session.scalars(turns).all():
            first = select(Job.id).where(Job.evaluation_id == evaluation_id, claimable).order_by(Job.id).limit(1)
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


def announce(service: Service, worker_id: str, *, busy: bool) -> None:
    with service.sessions.begin() as session:
        session.merge(Worker(id=worker_id, busy=busy, alive_until=_deadline(service)))


def retire(service: Service, worker_id: str) -> None:
    with service.sessions.begin() as session:
        session.execute(delete(Worker).where(Worker.id == worker_id))


def live_workers(session: Session, *conditions: ColumnElement[bool]) -> int:
    return session.scalar(select(func.count()).where(Worker.alive_until > Clock(), *conditions)) or 0


def wake_idle_workers(service: Service) -> None:
    with service.sessions() as session:
        waiting = session.scalar(select(exists().where(Job.state == JobState.WAITING)))
        idle = live_workers(session, ~Worker.busy) if waiting else 0
    service.broker.wake(idle)


def _start_turn(session: Session, job: Job) -> Evaluation | None:
    served_at = Evaluation.served_at if job.family == INSPECTION else Clock()
    turn = update(Evaluation).where(Evaluation.id == job.evaluation_id, evaluations.ACTIVE)
    evaluation = session.scalar(turn.values(status=Status.RUNNING, served_at=served_at).returning(Evaluation))
    session.commit()
    return evaluation


def _deadline(service: Service) -> ColumnElement[float]:
    return Clock() + service.settings.lease_seconds
