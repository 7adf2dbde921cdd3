"""The Celery worker. A message only wakes it; it then takes jobs from the database until none is left."""

import logging
import secrets
import socket
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from celery.exceptions import SecurityWarning
from celery.signals import setup_logging, worker_ready, worker_shutting_down
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import all_tracks, get_track
from lcabench.benchmark.errors import InputError, MissingDataError
from lcabench.server.entries import evaluations
from lcabench.server.queue import leases, worker_pool
from lcabench.server.queue.broker import WAKE_TASK
from lcabench.server.queue.leases import Lease, LeaseLostError
from lcabench.server.service import Service
from lcabench.server.storage import StorageError
from lcabench.workers.downloads import download_for
from lcabench.workers.jobs import Jobs
from lcabench.workers.sandbox.processes import ForkServer, ProcessError, Watch

HEARTBEAT_SECONDS = 2  # also how soon a cancellation is noticed

log = logging.getLogger(__name__)


class _StoppingError(Exception):
    pass


def run_worker(service: Service, device: str | None, confined: bool, alive_file: Path | None) -> None:
    with closing(ForkServer(service.settings, device, confined)) as fork_server:
        Worker(service, Jobs(service, fork_server), alive_file).run()


@contextmanager
def _outlasting_outages() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        log.warning("The storage cannot be used, so queued work waits for it: %s", error)
    except DBAPIError as error:
        log.warning("The database failed, so any job in hand will be queued again: %s", error)


def _held_hashes() -> list[str]:
    return worker_pool.hashes_of([track for track in all_tracks().values() if datasets.installed(track)])


class Worker:
    def __init__(self, service: Service, jobs: Jobs, alive_file: Path | None = None) -> None:
        self._service, self._jobs, self._alive_file = service, jobs, alive_file
        self._id = f"{socket.gethostname()}-{secrets.token_hex(3)}"
        self._lease: Lease | None = None
        self._download: Lease | None = None  # a second job, whose dataset is being fetched meanwhile
        self._lost: list[Lease] = []
        self._stopping = threading.Event()

    def run(self) -> None:
        celery = self._service.broker.celery
        celery.task(name=WAKE_TASK, shared=False)(self.drain)
        warnings.simplefilter("ignore", SecurityWarning)  # about root, and it names an option that we do not have
        setup_logging.connect(lambda **_: None, weak=False)  # tells Celery to leave logging alone
        worker_ready.connect(lambda **_: self._service.broker.wake(), weak=False)
        worker_shutting_down.connect(lambda **_: self._stopping.set(), weak=False)
        heartbeat = threading.Thread(target=self._beat, name="heartbeat", daemon=True)
        heartbeat.start()
        log.info("Worker %s has started", self._id)
        try:
            # The solo pool suffices: models run in processes of their own, one at a time.
            alone = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
            celery.Worker(pool="solo", hostname=self._id, quiet=True, redirect_stdouts=False, **alone).start()
        finally:
            self._stopping.set()
            heartbeat.join()
            if download := self._download:  # its thread may be waiting for the network, and ends with the process
                with suppress(DBAPIError, LeaseLostError):
                    leases.release(self._service, download)
            with suppress(DBAPIError):  # its row would lapse anyway
                worker_pool.retire(self._service, self._id)
            log.info("Worker %s has stopped", self._id)

    def drain(self) -> None:
        try:
            with _outlasting_outages():
                while not self._stopping.is_set() and (lease := self._claim()):
                    if self._download or datasets.installed(get_track(lease.evaluation.entry.track)):
                        self._lease = lease
                        with suppress(LeaseLostError):
                            self._attempt(lease, self._jobs.do)
                    else:
                        self._download = lease
                        threading.Thread(target=self._fetch_data, args=(lease,), name="download", daemon=True).start()
        finally:
            self._lease = None
            self._jobs.unload()  # an idle worker holds no memory, on the GPU or off it

    def _claim(self) -> Lease | None:
        return leases.claim(self._service, _held_hashes(), self._jobs.preferred(), may_download=not self._download)

    def _fetch_data(self, lease: Lease) -> None:
        try:
            with _outlasting_outages(), suppress(LeaseLostError):
                self._attempt(lease, partial(download_for, self._service))
        finally:
            self._download = None
        self._service.broker.wake()

    def _attempt(self, lease: Lease, work: Callable[[Lease, Watch], None]) -> None:
        job = lease.job
        log.debug(
            "Evaluation %s: %s %d-%d, attempt %d", job.evaluation_id, job.family, job.start, job.stop, job.attempt
        )
        try:
            work(lease, partial(self._watch, lease))
        except _StoppingError:
            leases.release(self._service, lease)
        except StorageError:
            leases.release(self._service, lease)  # an outage is no failure of the job's
            raise
        except InputError as error:
            with leases.holding(self._service, lease) as (session, evaluation, _):
                evaluations.fail(session, evaluation, str(error), refused=not isinstance(error, MissingDataError))
            if evaluation.refused:
                self._service.storage.discard_upload(evaluation.entry_id)
        except (ProcessError, OSError) as error:
            log.warning("A job of evaluation %s failed: %r", job.evaluation_id, str(error))
            leases.release(self._service, lease, failure=str(error))

    def _watch(self, lease: Lease) -> None:
        if self._stopping.is_set():
            raise _StoppingError
        if any(lease is lost for lost in self._lost):
            raise LeaseLostError

    def _beat(self) -> None:
        while True:
            try:
                held = list(filter(None, (self._lease, self._download)))
                worker_pool.announce(
                    self._service, self._id, busy=bool(self._lease), device=self._jobs.device, hashes=_held_hashes()
                )
                self._lost = [lease for lease in held if not leases.renew(self._service, lease)]
                if self._alive_file:
                    self._alive_file.touch()
            except (SQLAlchemyError, OSError) as error:
                log.warning("The worker cannot show that it is alive: %s", error)
            if self._stopping.wait(min(HEARTBEAT_SECONDS, self._service.settings.lease_seconds / 4)):
                return
