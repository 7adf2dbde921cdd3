"""The two kinds of job: inspecting an upload, and running a shard."""

import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lcabench.benchmark.evaluation.preparation import prepare_shard
from lcabench.benchmark.protocols.shards import Measured
from lcabench.benchmark.results.measurements import Measurements
from lcabench.benchmark.runtime.home import cache_folder, make_folder
from lcabench.server.db.entries import INSPECTION, Entry, Evaluation, JobState
from lcabench.server.entries import evaluations, outcomes, stored_files
from lcabench.server.queue import leases, worker_pool
from lcabench.server.queue.leases import Lease
from lcabench.server.service import Service
from lcabench.server.storage import companion_name, model_name, upload_name
from lcabench.workers import scratch
from lcabench.workers.sandbox.messages import Convert, Inspect, Load, RunShard
from lcabench.workers.sandbox.processes import ForkServer, Process, Watch

WARM_SECONDS = 60  # how long an evaluation may keep a worker while others wait


@dataclass
class _Warm:
    process: Process
    evaluation_id: str
    turn_started: float


class Jobs:
    """Does leased jobs, keeping the last model loaded for the next of its shards."""

    def __init__(self, service: Service, fork_server: ForkServer) -> None:
        self._service, self._fork_server = service, fork_server
        self._warm: _Warm | None = None
        self.device = fork_server.device or "automatic"  # until a model process has told its name
        make_folder(cache_folder())  # a confined process can only be shown what exists

    def preferred(self) -> str | None:
        """The evaluation whose model is loaded, unless its turn is over."""
        if self._warm and time.monotonic() - self._warm.turn_started < WARM_SECONDS:
            return self._warm.evaluation_id
        return None

    def do(self, lease: Lease, watch: Watch) -> None:
        try:
            (self._inspect if lease.job.family == INSPECTION else self._run)(lease, watch)
        except BaseException:
            self.unload()
            raise

    def unload(self) -> None:
        if self._warm:
            self._warm.process.close()
        self._warm = None

    def _inspect(self, lease: Lease, watch: Watch) -> None:
        entry = lease.evaluation.entry
        leases.say(self._service, lease, "Reading the file")
        with scratch.folder() as folder:
            conversion = self._fetch_upload(entry, folder, watch)
            with closing(self._fork_server.fork(watch)) as converter:
                converter.ask(conversion, watch)

            leases.say(self._service, lease, "Finding the model's settings")
            request = Inspect(track=entry.track, settings=entry.settings, converted=conversion.target)
            found = self._new_runner(lease.evaluation, watch).ask(request, watch).inspection
            assert found is not None
            with conversion.target.open("rb") as file:
                converted = stored_files.keep_model(self._service, file)
            if not entry.preview:
                stored_files.mark_entered(self._service, converted.sha256)
        with leases.holding(self._service, lease) as (session, evaluation, job):
            job.state = JobState.DONE
            evaluations.record_inspection(session, evaluation, found, converted)
        self._service.storage.discard_upload(entry.id)
        worker_pool.wake_idle_workers(self._service)

    def _fetch_upload(self, entry: Entry, folder: Path, watch: Watch) -> Convert:
        storage, companion = self._service.storage, None
        source = scratch.fetch(self._service, upload_name(entry.id), entry.file_sha256, folder / "checkpoint", watch)
        if storage.has(name := companion_name(entry.id)):
            companion = scratch.fetch(self._service, name, None, folder / "companion", watch)
        return Convert(
            track=entry.track,
            settings=entry.settings,
            source=source,
            companion=companion,
            target=folder / "converted",
        )

    def _run(self, lease: Lease, watch: Watch) -> None:
        plan, shard = outcomes.plan_of(lease.evaluation), lease.job.shard
        runner = self._runner(lease.evaluation, watch)
        started = time.monotonic()
        still_open = prepare_shard(plan, shard, partial(self._measured_so_far, lease.evaluation))
        request = RunShard(plan=plan, shard=shard, still_open=None if still_open is None else still_open.tolist())
        reply = runner.ask(request, watch)
        self.device = reply.device or self.device
        with leases.holding(self._service, lease) as (session, evaluation, job):
            job.state, job.seconds, job.device = JobState.DONE, time.monotonic() - started, reply.device
            evaluations.record_shard(
                session, evaluation, job, Measured.unpack(shard, reply.measured), reply.kept_images
            )

    def _measured_so_far(self, evaluation: Evaluation) -> Measurements:
        with self._service.sessions() as session:
            return outcomes.measurements(session, evaluation)

    def _runner(self, evaluation: Evaluation, watch: Watch) -> Process:
        if self._warm and self._warm.evaluation_id == evaluation.id:
            if not self.preferred():  # nobody else was waiting, so a new turn begins
                self._warm.turn_started = time.monotonic()
            return self._warm.process
        entry = evaluation.entry
        assert entry.inspection is not None
        sha256 = entry.converted_sha256
        assert sha256 is not None
        with scratch.folder() as folder:
            converted = scratch.fetch(self._service, model_name(sha256), sha256, folder / "converted", watch)
            runner = self._new_runner(evaluation, watch)
            runner.ask(Load(track=entry.track, card=entry.inspection.card, converted=converted), watch)
        return runner

    def _new_runner(self, evaluation: Evaluation, watch: Watch) -> Process:
        self.unload()
        self._warm = _Warm(self._fork_server.fork(watch), evaluation.id, time.monotonic())
        return self._warm.process
