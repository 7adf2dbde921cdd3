"""What the service adds, and how things grow: `python -m tests.speed.service`. Each line is a ratio from one run."""

import json
import os
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np
from sqlalchemy import insert, select

from lcabench.server.db.entries import ScoreRow
from tests.backends import embedded, eventually, opened
from tests.serving import RESNET, Served, client_for, copy_entry, entry, submit
from tests.speed.workload import checkpoint

BOARD_PATHS = (
    "/?",
    "/?sort=pgd&",
    "/?sort=audit&",
    "/?sort=name&",
    "/?search=model+7&",
    "/api/v1/leaderboard?",
    "/api/v1/leaderboard?sort=pgd&",
)


def seconds_of(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def through_the_service(served, path):
    """With a warm worker and corrupted images that are made already, as for every model but the first."""
    warm_up = submit(served.http, RESNET.read_bytes(), preview="true")
    served.finished(warm_up)
    served.run("evaluate", path, "--only", "cifar10c")
    local = seconds_of(lambda: served.run("evaluate", path).check_returncode())

    started = time.perf_counter()
    submission = submit(served.http, path.read_bytes(), track="cifar10", profile="quick")
    eventually(lambda: time.sleep(0.4) or served.get(submission)["scores"]["overall"])
    first_estimates = time.perf_counter() - started
    eventually(lambda: time.sleep(0.4) or served.get(submission)["status"] == "done", seconds=1200)
    total = time.perf_counter() - started
    print(f"ResNet-20, quick: evaluate {local:.1f} s, service {total:.1f} s, {total / local:.2f}x (goal 1.1x)")
    print(f"An estimate for every cell after {first_estimates:.1f} s (goal 15 s)")


def on_shared_cores(served, path):
    def two_at_once(**variables):
        command = [*served.command, "evaluate", path, "--profile", "smoke"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        processes = [subprocess.Popen(command, env=served.environment | variables, **quiet) for _ in range(2)]
        assert [process.wait() for process in processes] == [0, 0]

    ours, default = seconds_of(two_at_once), seconds_of(lambda: two_at_once(GOMP_SPINCOUNT="300000"))
    print(f"Two evaluations at once: {ours:.1f} s, or {default:.1f} s with torch's spin count, {default / ours:.1f}x")


def with_more_samples(served, path):
    costs = []
    for samples in (128, 1280):
        started = time.perf_counter()
        arguments = ("--samples", samples, "--seeds", 0, "--only", "clean,corruption,pgd", "--json")
        with (served.folder / "result.json").open("w+") as output:
            *_, usage = os.wait4(
                served.spawn("evaluate", path, *arguments, stdout=output, stderr=subprocess.DEVNULL).pid, 0
            )
            output.seek(0)
            assert json.load(output)["plan"]["samples"] == samples
        costs.append(np.array([time.perf_counter() - started, usage.ru_maxrss]))
    print("Ten times the samples: {:.1f}x the time (goal 10x), {:.2f}x the memory".format(*costs[1] / costs[0]))


def with_more_models(folder):
    with opened(embedded(folder)) as service:
        client, random, timings = client_for(service, "owner"), np.random.default_rng(0), []
        first = entry(service, client, "model", 0.5, profile="quick")
        with service.sessions() as session:
            rows = [row._asdict() for row in session.execute(select(ScoreRow.__table__))]
        for start, stop in ((1, 100), (100, 10_000)):
            with service.sessions.begin() as session:
                ids = copy_entry(session, first, [{"name": f"model {number}"} for number in range(start, stop)])
                session.execute(insert(ScoreRow), [scored(row, each, random.random()) for each in ids for row in rows])
            addresses = [f"{path}track=digits&profile=quick" for path in BOARD_PATHS]
            timings.append([median_seconds(client, address) for address in addresses])
    for path, few, many in zip(BOARD_PATHS, *timings, strict=True):
        print(f"{path[:-1]}: {1000 * few:.0f} ms with 100 models, {many / few:.1f}x that with 10,000 (goal 3x)")


def scored(row, evaluation_id, accuracy):
    estimate = row["estimate"].model_copy(update={"accuracy": accuracy})
    return row | {"evaluation_id": evaluation_id, "accuracy": accuracy, "estimate": estimate}


def median_seconds(client, address):
    return median(seconds_of(lambda: client.get(address).raise_for_status()) for _ in range(15))


def main():
    with (
        tempfile.TemporaryDirectory() as temporary,
        closing(Served(Path(temporary), {"log_level": "warning"})) as served,
    ):
        with_more_models(served.folder)
        if path := checkpoint("akamaster_resnet20.th"):
            through_the_service(served.share_datasets().start().cancel_examples(), path)
            on_shared_cores(served, path)
            with_more_samples(served, path)


if __name__ == "__main__":
    main()
