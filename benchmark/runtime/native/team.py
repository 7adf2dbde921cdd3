"""Threads, borrowed from torch's OpenMP pool.

A pool of our own would compete with torch's, whose threads keep spinning for a while after every operation.
"""

import ctypes
from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import NDArray

from lcabench.benchmark.runtime.native.simd import INDEX, INT32, Code, emitted, kernel

SPINS = 20_000  # some microseconds; a partner later than that may be waiting for this very core
ABANDONED = 1 << 62  # as the count of arrivals, lets everyone through

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_openmp = ctypes.CDLL(torch._C.__file__)  # symbols resolve through to the runtime that torch is linked with
_fork, _join = _openmp.GOMP_parallel_start, _openmp.GOMP_parallel_end
_fork.argtypes = [_Task, ctypes.c_void_p, ctypes.c_uint]


class Seat(NamedTuple):
    """One thread's place in a team."""

    rank: int
    size: int
    arrivals: NDArray[np.int64]  # one counter for the whole team

    @property
    def abandoned(self) -> bool:
        return bool(self.arrivals[0] >= ABANDONED)


def alone() -> Seat:
    return Seat(0, 1, np.zeros(1, np.int64))


def run(threads: int, task: Callable[[Seat], None]) -> None:
    """Call `task` on up to `threads` threads at once, this one included, and wait for them all."""
    if threads == 1:
        task(alone())
        return
    arrivals = np.zeros(1, np.int64)
    errors: list[BaseException] = []

    def take_seat(_: object = None) -> None:
        try:
            task(Seat(_openmp.omp_get_thread_num(), _openmp.omp_get_num_threads(), arrivals))
        except BaseException as error:  # it cannot pass through OpenMP
            arrivals[0] = ABANDONED
            errors.append(error)

    callback = _Task(take_seat)
    try:
        _fork(callback, None, threads)
        take_seat()
    except BaseException:  # Ctrl-C, before this thread took its seat
        arrivals[0] = ABANDONED
        raise
    finally:
        _join()
    if errors:
        raise errors[0]


@kernel
def meet(seat: Seat) -> None:
    """Wait until the whole team is here."""
    if seat.size > 1:
        everyone, spins = (_arrive(seat.arrivals) // seat.size + 1) * seat.size, 0
        while _arrived(seat.arrivals) < min(everyone, ABANDONED):
            spins += 1
            if spins > SPINS:
                _give_way()


@emitted(numba.int64)
def _arrive(code: Code, counter: ir.Value) -> ir.Value:
    return code.builder.atomic_rmw("add", counter, INDEX(1), "acq_rel")


@emitted(numba.int64)
def _arrived(code: Code, counter: ir.Value) -> ir.Value:
    return code.builder.load_atomic(counter, "acquire", 8)


@emitted()
def _give_way(code: Code) -> None:
    sched_yield = cgutils.get_or_insert_function(code.builder.module, ir.FunctionType(INT32, []), "sched_yield")
    code.builder.call(sched_yield, [])
