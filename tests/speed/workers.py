"""How the service scales with workers: `python -m tests.speed.workers`. It needs two free cores and PostgreSQL."""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
from sqlalchemy import func, select

from lcabench.benchmark.data.tracks import TRACKS
from lcabench.server import fleet
from lcabench.server.tables import Evaluation, Job
from tests.backends import embedded, eventually, opened, postgres_programs, running_postgres
from tests.serving import API, RESNET, Served, claim, crowd, submit
from tests.speed.harness import Case, Run, report

WORKERS, SUBMISSIONS = 200, 1000


class Fleet:
    """A service whose workers have one thread each, and have all started."""

    def __init__(self, served, workers):
        served.environment["OMP_NUM_THREADS"] = "1"
        served.start("--workers", workers).cancel_examples()
        self.served = served
        eventually(lambda: served.http.get("/healthz").json()["workers"] == workers)
        for number in range(2 * workers):  # each worker's first job waits for it to import torch
            preview = submit(served.http, RESNET.read_bytes(), name=str(number), preview="true")
        served.finished(preview)

    def evaluate(self):
        """From the upload to the result. The status is read from the database, so that asking costs next to nothing."""
        submission = submit(self.served.http, RESNET.read_bytes(), profile="full")
        with opened(embedded(self.served.folder / "home")) as service, service.engine.connect() as connection:
            eventually(lambda: connection.scalar(select(Evaluation.finished_at).filter_by(id=submission)), 1200)
        document = self.served.get(submission)
        assert document["status"] == "done", document["error"]
        self.served.http.delete(f"{API}/{submission}")  # so that a repeat reuses nothing
        return np.array([row["correct"] for row in document["results"]])


def two_workers_against_one(folder):
    for name in ("one", "two"):
        (folder / name).mkdir()
    with closing(Served(folder / "one")) as one, closing(Served(folder / "two")) as two:
        # Shards are cut by a timing, and another batch size may round a few borderline samples the other way.
        alone = Run(Fleet(one, 1).evaluate, agrees=lambda ours, theirs: abs(ours - theirs).max() <= 3)
        title = "Digits ResNet, full profile, two one-thread workers"
        return report([Case(title, Run(Fleet(two, 2).evaluate), {"one worker": lambda: [alone]}, goal=1.8)])


def claims_in_a_crowd(folder):
    def timed_claim(_):
        started = time.perf_counter()
        return claim(service).job.id, time.perf_counter() - started

    with running_postgres() as postgres, opened(embedded(folder) | {"database_url": postgres.emptied()}) as service:
        crowd(service, SUBMISSIONS, shards=40)
        for number in range(WORKERS):
            fleet.announce(service, str(number), busy=True, device="cpu", hashes=fleet.hashes_of(TRACKS.values()))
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
    with tempfile.TemporaryDirectory() as temporary:
        if postgres_programs():
            claims_in_a_crowd(Path(temporary))
        else:
            print("Leaving out the case that needs the PostgreSQL server", file=sys.stderr)
        return two_workers_against_one(Path(temporary))


if __name__ == "__main__":
    sys.exit(main())
