"""Periodic repairs, so that no job depends on a message, a worker or the server having survived."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from sqlalchemy import delete, select

from lcabench.benchmark.data.tracks import TRACKS
from lcabench.benchmark.plan import Plan
from lcabench.benchmark.protocol import DEFAULT_PROFILE
from lcabench.benchmark.results import Status
from lcabench.server import accounts, evaluations, leases
from lcabench.server.database import Clock
from lcabench.server.service import Service
from lcabench.server.tables import Evaluation, Worker, now

INTERVAL_SECONDS = 2
ROUNDS_BETWEEN_TIDYING = 30
PREVIEW_LIFETIME = timedelta(hours=1)
ORPHAN_SECONDS = 3600  # a younger file with no row may be about to get one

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
        chores = [requeue_expired, rerun_outdated, leases.wake_idle_workers, discard_read_uploads]
        for chore in chores if rounds % ROUNDS_BETWEEN_TIDYING else [*chores, tidy]:
            try:
                chore(service)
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
    for track in TRACKS.values():
        current = Plan.of(track, DEFAULT_PROFILE).protocol_hash
        alive = (Status.RUNNING, Status.DONE)
        outdated = select(Evaluation.id).where(Evaluation.track == track.name, Evaluation.protocol_hash != current)
        with service.sessions() as session:
            ids = session.scalars(outdated.where(Evaluation.status.in_(alive))).all()
        for evaluation_id in ids:
            with service.sessions.begin() as session:
                if (evaluation := evaluations.lock(session, evaluation_id)).status in alive:
                    evaluations.schedule(session, evaluation)


def discard_read_uploads(service: Service) -> None:
    """Delete uploads that no inspection waits for: cancelled ones, and those that a crash left behind."""
    for folder in service.storage.upload_folders():
        with service.sessions() as session, suppress(FileNotFoundError):
            if evaluation := session.get(Evaluation, folder.name):
                needed = evaluations.awaits_inspection(evaluation)
            else:
                needed = time.time() - folder.stat().st_mtime < ORPHAN_SECONDS
            if not needed:
                service.storage.discard_upload(folder.name)


def tidy(service: Service) -> None:
    with service.sessions.begin() as session:
        accounts.delete_expired(session)
        session.execute(delete(Worker).where(Worker.alive_until < Clock()))
        session.execute(delete(Evaluation).where(Evaluation.preview, Evaluation.created_at < now() - PREVIEW_LIFETIME))
        in_use = set(session.scalars(select(Evaluation.converted_sha256).distinct()))
    for model in service.storage.models():
        if model.stem not in in_use and time.time() - model.stat().st_mtime > ORPHAN_SECONDS:
            model.unlink()
    service.broker.prune()
