"""The running workers, and the data that each one holds."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, and_, delete, exists, false, func, or_, select
from sqlalchemy.orm import Session

from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import FIXED, Track
from lcabench.benchmark.protocols.hashes import current_hashes
from lcabench.server.db.connection import Clock
from lcabench.server.db.entries import INSPECTION, Evaluation, Job, JobState
from lcabench.server.db.workers import WorkerRow
from lcabench.server.service import Service

ALIVE = WorkerRow.alive_until > Clock()


def hashes_of(tracks: Collection[Track]) -> list[str]:
    """What a worker with these datasets can do. An inspection's hash is its dataset's, and a shard's its family's."""
    return [*map(datasets.digest, tracks), *(digest for track in tracks for digest in current_hashes(track))]


def announce(service: Service, worker_id: str, *, busy: bool, device: str, hashes: Iterable[str]) -> None:
    alive_until = Clock() + service.settings.lease_seconds
    with service.sessions.begin() as session:
        session.merge(
            WorkerRow(id=worker_id, busy=busy, device=device, hashes=" ".join(hashes), alive_until=alive_until)
        )


def retire(service: Service, worker_id: str) -> None:
    with service.sessions.begin() as session:
        session.execute(delete(WorkerRow).where(WorkerRow.id == worker_id))


def live_workers(session: Session, *conditions: ColumnElement[bool]) -> int:
    return session.scalar(select(func.count()).where(ALIVE, *conditions)) or 0


def held_hashes(session: Session) -> set[str]:
    return {
        each for hashes in session.scalars(select(WorkerRow.hashes).where(ALIVE).distinct()) for each in hashes.split()
    }


def obtainable(session: Session) -> ColumnElement[bool]:
    """Selects the jobs for which a worker would download a dataset, which it does only if no other holds it."""
    held = held_hashes(session)
    return or_(false(), *(_may_download(track) for track in FIXED.values() if datasets.digest(track) not in held))


def _may_download(track: Track) -> ColumnElement[bool]:
    """Any job may be the first to need the data. After its removal, only uploads and newer evaluations fetch it."""
    needs_it = Job.family_hash.in_(hashes_of([track]))
    if not (removed_at := datasets.removed_at(track)):
        return needs_it
    since = select(Evaluation.id).where(Evaluation.created_at > datetime.fromtimestamp(removed_at, UTC))
    return and_(needs_it, or_(Job.family == INSPECTION, Job.evaluation_id.in_(since)))


def stranded(session: Session) -> ColumnElement[bool]:
    """Selects the waiting jobs whose data no running worker holds, or can get."""
    return and_(Job.state == JobState.WAITING, ~obtainable(session), Job.family_hash.not_in(held_hashes(session)))


def wake_idle_workers(service: Service) -> None:
    with service.sessions() as session:
        waiting = session.scalar(select(exists().where(Job.state == JobState.WAITING)))
        idle = live_workers(session, ~WorkerRow.busy) if waiting else 0
    service.broker.wake(idle)
