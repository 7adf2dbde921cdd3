"""A real server and worker on PostgreSQL and Redis, through one fault after another."""

import random
import time
from contextlib import closing, suppress

import psutil
import pytest
from sqlalchemy import select

from lcabench import evaluate
from lcabench.server.db.entries import INSPECTION, Job, JobState, ResultRow
from tests.backends import eventually, on_postgresql
from tests.serving import API, RESNET, Served, client_for, gone, submit

SEED = 0
LEASE_SECONDS = 3  # and so Redis's visibility timeout


class Storm:
    def __init__(self, served, service, postgres, redis_server, work):
        self.served, self.service, self.postgres, self.redis, self.work = served, service, postgres, redis_server, work
        self.start_worker()

    def start_worker(self):
        self.worker = psutil.Process(self.served.spawn("worker", "--unconfined").pid)

    def jobs(self, **conditions):
        with self.service.sessions() as session:
            return session.scalars(select(Job).filter_by(**conditions)).all()

    def pin(self, inspection=False):
        """Pause the model in the middle of a job's first attempt, so that the next fault cannot miss."""
        with suppress(psutil.NoSuchProcess):
            held = self.jobs(state=JobState.LEASED, attempt=1)
            models = [model for fork_server in self.worker.children() for model in fork_server.children()]
            # One that has only just been forked has not yet arranged to die with its parent.
            models = [
                each for each in models if each.status() == psutil.STATUS_RUNNING and each.cpu_times().user > 0.01
            ]
            if models and held and (held[-1].family == INSPECTION) == inspection:
                self.model, self.job = models[-1], held[-1]
                self.model.suspend()
                time.sleep(0.2)
                if self.jobs(id=self.job.id, state=JobState.LEASED) and not gone(self.model):
                    return True
                self.model.resume()
        return False

    def kill_the_model(self):
        self.model.kill()

    def kill_the_worker(self):
        self.worker.kill()
        eventually(lambda: gone(self.model), seconds=10)
        eventually(lambda: not self.jobs(id=self.job.id, state=JobState.LEASED))
        self.start_worker()

    def kill_the_server(self):
        self.served.server.kill()
        self.served.server.wait()
        self.model.resume()
        self.served.start("--workers", "0")

    def freeze_the_worker_until_another_has_done_its_job(self):
        self.worker.suspend()
        self.model.resume()  # so that its answer is there when the worker wakes
        eventually(lambda: self.work() or self.jobs(id=self.job.id, state=JobState.DONE))
        self.worker.resume()

    def flush_and_restart_redis(self):
        self.redis.client.flushall()
        self.redis.stop()
        self.redis.start()
        self.model.resume()

    def restart_postgresql(self):
        self.postgres.control("stop")
        try:
            self.model.resume()
            time.sleep(1)  # in which its answer finds no database
        finally:
            self.postgres.control("start")

    def outlast_the_visibility_timeout(self):
        time.sleep(1.5 * LEASE_SECONDS)
        assert self.jobs(id=self.job.id, attempt=1, failures=0)
        self.model.resume()


FAULTS = [
    Storm.kill_the_model,
    Storm.kill_the_worker,
    Storm.kill_the_server,
    Storm.freeze_the_worker_until_another_has_done_its_job,
    Storm.flush_and_restart_redis,
    Storm.restart_postgresql,
    Storm.outlast_the_visibility_timeout,
]


@pytest.mark.slow
@on_postgresql
def test_no_fault_changes_a_result(tmp_path, backend, service, postgres, redis_server, work, digits_resnet):
    with closing(Served(tmp_path, backend | {"lease_seconds": LEASE_SECONDS})) as served:
        served.start("--workers", "0").cancel_examples()
        storm, submissions = Storm(served, service, postgres, redis_server, work), []

        def pinned(inspection):
            unread = storm.jobs(family=INSPECTION, state=JobState.LEASED)
            if not (unread or storm.jobs(state=JobState.WAITING)):  # from a new owner, who can reuse nothing
                submissions.append(submit(client_for(service, f"user {len(submissions)}"), RESNET.read_bytes()))
            return storm.pin(inspection)

        eventually(lambda: pinned(inspection=True))
        storm.kill_the_model()
        for fault in random.Random(SEED).sample(FAULTS, len(FAULTS)):
            eventually(lambda: pinned(inspection=False))
            fault(storm)

        undisturbed = [row.model_dump() for row in evaluate(digits_resnet, "digits", "smoke").results]
        for submission in submissions:
            document = served.finished(submission)
            assert (document["status"], document["results"]) == ("done", undisturbed)
            with service.sessions() as session:
                rows = session.scalars(select(ResultRow).filter_by(evaluation_id=submission))
                counted = [{name: getattr(row, name) for name in undisturbed[0]} for row in rows]
            assert sorted(map(str, counted)) == sorted(map(str, undisturbed))
        assert sum(job.attempt - 1 for job in storm.jobs()) >= 3  # the faults did strike

        hung = submit(served.http, RESNET.read_bytes(), profile="full")
        eventually(storm.pin)
        served.http.post(f"{API}/{hung}/cancel").raise_for_status()
        eventually(lambda: gone(storm.model), seconds=5)
