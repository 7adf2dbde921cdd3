"""How the service scales with workers: `python -m tests.speed.workers`. It needs two free cores."""

import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from sqlalchemy import func, select

from lcabench.benchmark.data.tracks import FIXED
from lcabench.server.db.entries import Evaluation, Job
from lcabench.server.queue import worker_pool
from tests.backends import Redis, embedded, eventually, opened, postgres_programs, running_postgres
from tests.serving import API, RESNET, Served, claim, crowd, submit
from tests.speed.harness import Case, Run, report
from tests.speed.workload import checkpoint

WORKERS, SUBMISSIONS = 200, 1000
EVALUATIONS = {"akamaster_resnet20.th": "quick", "densenet_bc100.pth.tar": "smoke"}  # a short one and a longer one


def two_workers_against_one(folder, settings, path, profile):
    def evaluate():
        """From the upload to the result. The status is read from the database, so that asking costs next to nothing."""
        submission = submit(served.http, path.read_bytes(), track="cifar10", profile=profile)
        with service.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            eventually(lambda: connection.scalar(select(Evaluation.finished_at).filter_by(id=submission)), 1200)
        document = served.get(submission)
        assert document["status"] == "done", document["error"]
        served.http.delete(f"{API}/{submission}")  # so that the next run reuses nothing
        return np.array([row["correct"] for row in document["results"]])

    def one_worker():
        workers[1].terminate()
        workers[1].wait()
        # Shards are cut by a timing, and another batch size may round a few borderline samples the other way.
        yield Run(evaluate, agrees=lambda ours, theirs: abs(ours - theirs).max() <= 3)

    with opened(settings) as service, closing(Served(folder, settings | {"log_level": "warning"})) as served:
        served.environment["OMP_NUM_THREADS"] = "1"
        served.share_datasets().run(
            "evaluate", path, "--profile", profile, "--only", "cifar10c"
        )  # its images are made once for all models
        served.start("--workers", "0").cancel_examples()
        workers = [served.spawn("worker", "--device", "cpu", stdout=subprocess.DEVNULL) for _ in range(2)]
        eventually(lambda: served.http.get("/healthz").json()["workers"] == 2)
        # Each worker's first job waits for it to import torch.
        for preview in [submit(served.http, RESNET.read_bytes(), name=name, preview="true") for name in "abcd"]:
            served.finished(preview)
        title = f"{path.name}, {profile} profile, two one-thread workers"
        return report([Case(title, Run(evaluate), {"one worker": one_worker}, goal=1.8)])


def claims_in_a_crowd(settings):
    def timed_claim(_):
        started = time.perf_counter()
        return claim(service).job.id, time.perf_counter() - started

    with opened(settings) as service:
        crowd(service, SUBMISSIONS, shards=40)
        for number in range(WORKERS):
            worker_pool.announce(
                service, str(number), busy=True, device="cpu", hashes=worker_pool.hashes_of(FIXED.values())
            )
        started = time.perf_counter()
        with ThreadPoolExecutor(WORKERS) as pool:
            claimed = dict(pool.map(timed_claim, range(WORKERS)))
        together = time.perf_counter() - started
        seconds = [timed_claim(number)[1] for number in range(WORKERS)]
        with service.sessions() as session:
            jobs = session.scalar(select(func.count(Job.id)))
    print(f"{SUBMISSIONS:,} submissions with {jobs:,} shards, on PostgreSQL:")
    print(f"{WORKERS} workers that ask at once hold {len(claimed)} different shards after {together:.1f} s")
    print(
        "A further claim takes {:.0f} ms, and {:.0f} ms at the 99th percentile".format(
            *1000 * np.percentile(seconds, [50, 99])
        )
    )


def main():
    if not (postgres_programs() and shutil.which("redis-server")):
        print("Leaving out the workers' cases, which need the PostgreSQL and Redis servers", file=sys.stderr)
        return 0
    with tempfile.TemporaryDirectory() as temporary, running_postgres() as postgres, ExitStack() as stack:
        stack.callback((redis := Redis()).stop)
        status = 0
        for name, profile in EVALUATIONS.items():
            (folder := Path(temporary) / name).mkdir()
            settings = embedded(folder) | {"broker_url": redis.url, "database_url": postgres.emptied()}
            if path := checkpoint(name):
                status |= two_workers_against_one(folder, settings, path, profile)
        claims_in_a_crowd(settings | {"database_url": postgres.emptied()})
    return status


if __name__ == "__main__":
    sys.exit(main())
