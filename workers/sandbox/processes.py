"""The worker's side of its model processes: starting them, asking them, and holding them to the limits."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

import psutil
from pydantic import ValidationError

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.runtime.home import home
from lcabench.server.settings import Settings
from lcabench.workers.sandbox.messages import MAX_REPLY_BYTES, Reply, Request

POLL_SECONDS = 0.05
# Nothing else is passed on: the worker's own environment holds the database's password.
INHERITED = (
    *("PATH", "HOME", "LANG", "TMPDIR", "LD_LIBRARY_PATH", "PYTHONPATH"),
    *("CUDA_", "OMP_", "GOMP_", "NUMBA_", "XDG_CACHE_"),
)

Watch = Callable[[], None]  # called while waiting; raises to give up


class ProcessError(Exception):
    """A model process failed or died, for a reason that may not be the submission's."""


class Process:
    def __init__(self, pid: int, connection: Connection, limits: Settings) -> None:
        self._process, self._connection, self._limits = psutil.Process(pid), connection, limits

    def ask(self, request: Request, watch: Watch) -> Reply:
        deadline = time.monotonic() + self._limits.max_seconds
        try:
            self._connection.send_bytes(request.model_dump_json().encode())
            while not self._connection.poll(POLL_SECONDS):
                watch()
                self._check_limits(deadline)
            reply = Reply.model_validate_json(self._connection.recv_bytes(MAX_REPLY_BYTES))
        except (EOFError, OSError, ValidationError, psutil.NoSuchProcess) as error:
            raise ProcessError("The process that held the model died.") from error
        if reply.refusal:
            raise InputError(reply.refusal)
        if reply.failure:
            raise ProcessError(reply.failure)
        return reply

    def close(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._process.kill()
        self._connection.close()

    def _check_limits(self, deadline: float) -> None:
        # An address-space limit would break CUDA, so resident memory is watched instead. Mapped files are left
        # out: a video test set is larger than the limit, and the kernel drops its pages as it needs to.
        memory = self._process.memory_info()
        if memory.rss - getattr(memory, "shared", 0) > self._limits.max_memory:
            limit = self._limits.max_memory.human_readable(separator=" ")
            raise InputError(f"The model needs more than {limit} of memory, this service's limit.")
        if time.monotonic() > deadline:
            limit = f"{self._limits.max_seconds:g} seconds"
            raise InputError(f"The model took more than {limit} over one piece of work, this service's limit.")


class ForkServer:
    def __init__(self, limits: Settings, device: str | None, confined: bool) -> None:
        self.device = device
        self._limits, self._arguments = limits, [device or "", "confined" if confined else "unconfined"]
        self._start()

    def fork(self, watch: Watch) -> Process:
        if self._process.poll() is not None:
            self.close()
            self._start()
        ours, theirs = Pipe()
        try:
            with theirs:
                socket.send_fds(self._control, [b"f"], [theirs.fileno()])
            while not ours.poll(POLL_SECONDS):  # a new fork server may be compiling the kernels
                watch()
            return Process(int.from_bytes(ours.recv_bytes()), ours, self._limits)
        except (EOFError, OSError, psutil.NoSuchProcess):
            ours.close()
            raise ProcessError("The worker could not start a model process. Its log has the cause.") from None

    def close(self) -> None:
        self._control.close()
        self._process.kill()
        self._process.wait()

    def _start(self) -> None:
        self._control, theirs = socket.socketpair()
        environment = {name: value for name, value in os.environ.items() if name.startswith(INHERITED)}
        # OpenBLAS would start threads on import, which neither survive a fork nor get confined.
        environment |= {"LCABENCH_HOME": str(home()), "OPENBLAS_NUM_THREADS": "1"}
        with theirs:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "lcabench.workers.sandbox.fork_server",
                    str(theirs.fileno()),
                    *self._arguments,
                ],
                env=environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C reaches the worker alone, which then hands its job back
            )
