"""How the service is doing. Private entries are in its counts, and nowhere else."""

from datetime import datetime, timedelta

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import all_tracks
from lcabench.benchmark.results.document import Status
from lcabench.server.db.accounts import User
from lcabench.server.db.base import now
from lcabench.server.db.entries import Entry, Evaluation, Job, JobState
from lcabench.server.db.workers import WorkerRow
from lcabench.server.entries.access import visible_to
from lcabench.server.queue import worker_pool

FAILURE_WINDOW = timedelta(days=7)
SHOWN_FAILURES = 20


class RunningWorker(BaseModel):
    name: str | None = Field(description="It names the host, so only administrators get it.")
    device: str
    busy: bool
    tracks: list[str] = Field(description="Those whose data it holds.")


class Queue(BaseModel):
    """Jobs: each is an inspection or a shard."""

    waiting: int
    running: int
    stranded: int = Field(description="Waiting shards whose data no running worker holds.")
    longest_wait: float = Field(description="Seconds for which the oldest unread submission has waited.")


class Failure(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: str
    name: str
    error: str
    refused: bool
    finished_at: datetime


class ServiceStatus(BaseModel):
    workers: list[RunningWorker]
    queue: Queue
    submissions: dict[Status, int]
    service_failures: int = Field(description="Submissions that failed in the last week through no fault of theirs.")
    failures: list[Failure] = Field(description="The latest of the last week that the caller may see.")


def status(session: Session, user: User | None) -> ServiceStatus:
    by_status = select(Evaluation.status, func.count()).join(Entry).where(~Entry.preview).group_by(Evaluation.status)
    failed = [Evaluation.status == Status.FAILED, Evaluation.finished_at > now() - FAILURE_WINDOW]
    latest = (
        select(Evaluation.id, Entry.name, Evaluation.error, Evaluation.refused, Evaluation.finished_at)
        .join_from(Evaluation, Entry)
        .where(*failed, visible_to(user), ~Entry.preview)
        .order_by(Evaluation.finished_at.desc())
        .limit(SHOWN_FAILURES)
    )
    workers = session.scalars(select(WorkerRow).where(worker_pool.ALIVE).order_by(WorkerRow.id))
    return ServiceStatus(
        workers=[_describe(worker, named=bool(user and user.admin)) for worker in workers],
        queue=_queue(session),
        submissions=dict.fromkeys(Status, 0) | dict(session.execute(by_status).all()),
        service_failures=session.scalar(select(func.count()).where(*failed, ~Evaluation.refused)) or 0,
        failures=[Failure.model_validate(row) for row in session.execute(latest)],
    )


def _describe(worker: WorkerRow, named: bool) -> RunningWorker:
    tracks = [name for name, track in all_tracks().items() if datasets.digest(track) in worker.hashes]
    return RunningWorker(name=worker.id if named else None, device=worker.device, busy=worker.busy, tracks=tracks)


def _queue(session: Session) -> Queue:
    kinds = (Job.state == JobState.WAITING, Job.state == JobState.LEASED, worker_pool.stranded(session))
    waiting, running, stranded = (session.scalar(select(func.count()).where(kind)) or 0 for kind in kinds)
    oldest = session.scalar(select(func.min(Evaluation.created_at)).where(Evaluation.status == Status.QUEUED))
    longest_wait = (now() - oldest).total_seconds() if oldest else 0
    return Queue(waiting=waiting, running=running, stranded=stranded, longest_wait=longest_wait)
