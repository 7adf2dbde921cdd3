"""Periodic repairs, so that no job depends on a message, a worker or the server having survived."""

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from sqlalchemy import delete, exists, func, select, tuple_, update
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import all_tracks, title_of
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.registry import all_protocols
from lcabench.benchmark.results.document import Status
from lcabench.server.accounts import invitations, tokens
from lcabench.server.db.base import now
from lcabench.server.db.entries import INSPECTION, Entry, Evaluation, Job, JobState
from lcabench.server.db.workers import WorkerRow
from lcabench.server.entries import evaluations, stored_files
from lcabench.server.errors import NotFoundError
from lcabench.server.queue import leases, worker_pool
from lcabench.server.service import Service
from lcabench.server.storage import StorageError

INTERVAL_SECONDS = 2
ROUNDS_BETWEEN_TIDYING = 30
PREVIEW_LIFETIME = timedelta(hours=1)
ALIVE = (Status.RUNNING, Status.DONE)

log = logging.getLogger(__name__)


@contextmanager
def sweeping(service: Service) -> Iterator[None]:
    stop = threading.Event()
    thread = threading.Thread(target=_sweep_until, args=(service, stop), name="sweeper", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _sweep_until(service: Service, stop: threading.Event) -> None:
    rounds = 0
    while not stop.wait(INTERVAL_SECONDS):
        rounds += 1
        for chore in CHORES if rounds % ROUNDS_BETWEEN_TIDYING else (*CHORES, tidy, stored_files.delete_given_up):
            try:
                chore(service)
            except (OperationalError, StorageError) as error:
                log.warning("%s has to wait: %s", chore.__name__, error)
            except Exception:
                log.exception("%s failed, and will be tried again", chore.__name__)


def requeue_expired(service: Service) -> None:
    with service.sessions() as session:
        overdue = leases.expired(session)
    for lease in overdue:
        log.warning("A worker on evaluation %s stopped answering; its job is queued again", lease.evaluation.id)
        with suppress(leases.LeaseLostError):
            leases.release(service, lease, failure="The worker stopped answering.")


def rerun_outdated(service: Service) -> None:
    """Run a family again where its hash has changed, as when the official CIFAR-10-C arrives."""
    with service.sessions() as session:
        ids = list(_outdated(session))
    for evaluation_id in ids:
        with suppress(NotFoundError), service.sessions.begin() as session:
            if (evaluation := evaluations.lock(session, evaluation_id)).status in ALIVE:
                evaluations.catch_up(session, evaluation)


def _outdated(session: Session) -> Iterator[str]:
    """Evaluations under another hash. A finished one is left alone if its track's classes or size have changed."""
    tracks, protocols = {name: track for name, track in all_tracks().items() if track.test_size}, all_protocols()
    kind = (Entry.track, Evaluation.protocol, Evaluation.profile, Evaluation.protocol_hash)
    runnable = (
        Evaluation.status.in_(ALIVE),
        Evaluation.protocol_hash.is_not(None),
        Entry.model_hash.is_not(None),  # it is not being read again
        Entry.converted_sha256.is_not(None),  # an import may have come without its weights
    )
    one_of_each = select(*kind, func.min(Evaluation.id)).join_from(Evaluation, Entry).where(*runnable).group_by(*kind)
    for track, protocol, profile, digest, example in session.execute(one_of_each).all():
        offered = track in tracks and protocol in protocols and profile in protocols[protocol].profiles
        if offered and digest != Plan.of(tracks[track], profile, protocol=protocol).protocol_hash:
            plan = session.scalar(select(Evaluation.plan).filter_by(id=example))
            alike = (
                select(Evaluation.id).join(Entry).where(*runnable, tuple_(*kind) == (track, protocol, profile, digest))
            )
            fits = plan is not None and plan.fits(tracks[track])
            yield from session.scalars(alike if fits else alike.where(Evaluation.status == Status.RUNNING))


def redirect_inspections(service: Service) -> None:
    """An upload that waits for data which has been replaced waits for the new data instead."""
    digests = {track.name: datasets.digest(track) for track in all_tracks().values() if track.edition}
    waiting = (Job.family == INSPECTION, Job.state == JobState.WAITING)
    with service.sessions.begin() as session:
        jobs = (
            select(Job.id, Job.family_hash, Entry.track).select_from(Job).join(Evaluation).join(Entry).where(*waiting)
        )
        for job_id, digest, track in session.execute(jobs.where(Entry.track.in_(digests))).all():
            if digest != digests[track]:
                session.execute(update(Job).where(Job.id == job_id, *waiting).values(family_hash=digests[track]))


def end_removed(service: Service) -> None:
    """End the work whose track the server has given up, once no running worker can do it either."""
    removals = {name: datasets.removed_at(track) for name, track in all_tracks().items() if track.test_size}
    with service.sessions() as session:
        stranded = exists().where(Job.evaluation_id == Evaluation.id, worker_pool.stranded(session))
        columns = select(Evaluation.id, Entry.track, Evaluation.created_at).join_from(Evaluation, Entry)
        stuck = session.execute(columns.where(evaluations.ACTIVE, stranded)).all()
    for evaluation_id, track, created_at in stuck:
        if created_at.timestamp() < removals.get(track, math.inf):
            reason = (
                f"The track {title_of(track)} was removed from the service, or cannot be read there, and no running "
                f"worker holds it. Run `lcabench data add {track} PATH` there, and then retry this entry."
            )
            with service.sessions.begin() as session:
                evaluations.fail(session, evaluations.lock(session, evaluation_id), reason, refused=False)


def tidy(service: Service) -> None:
    with service.sessions.begin() as session:
        tokens.delete_expired(session)
        invitations.delete_closed(session)
        session.execute(delete(WorkerRow).where(~worker_pool.ALIVE))
        session.execute(delete(Entry).where(Entry.preview, Entry.created_at < now() - PREVIEW_LIFETIME))
    service.broker.prune()


CHORES = (requeue_expired, rerun_outdated, redirect_inspections, end_removed, worker_pool.wake_idle_workers)
