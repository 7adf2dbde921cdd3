"""Keeps the workers of `lcabench serve` running for as long as the server does."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import psutil

RESTART_SECONDS = 2
GRACE_SECONDS = 10

log = logging.getLogger(__name__)


@contextmanager
def supervising(count: int, arguments: Sequence[str]) -> Iterator[None]:
    stop, environment = threading.Event(), dict(os.environ)
    if count > 1:  # workers that each took every core would slow each other down
        environment.setdefault("OMP_NUM_THREADS", str(max(1, (psutil.cpu_count(logical=False) or 1) // count)))
    command = [sys.executable, "-P", "-m", "lcabench.cli", "worker", "--supervised", *arguments]
    # A worker dies with the thread that started it, so each thread lives until its worker has stopped.
    keepers = [threading.Thread(target=_keep, args=(command, environment, stop)) for _ in range(count)]
    for keeper in keepers:
        keeper.start()
    try:
        yield
    finally:
        stop.set()
        for keeper in keepers:
            keeper.join()


def _keep(command: list[str], environment: dict[str, str], stop: threading.Event) -> None:
    while not stop.is_set():
        # In a session of its own, it does not also get the terminal's Ctrl-C, which Celery would take for a second.
        worker = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, start_new_session=True
        )
        while not stop.wait(RESTART_SECONDS):
            if worker.poll() is not None:
                log.warning("A worker ended with status %s, and is started again", worker.returncode)
                break
        worker.terminate()
        try:
            worker.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            worker.kill()
            worker.wait()
