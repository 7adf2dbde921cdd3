"""Threads, borrowed from torch's OpenMP pool.

A pool of our own would compete with torch's, whose threads keep spinning for a while after every operation.
"""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import NDArray

from lcabench.benchmark.lca.sparse.simd import INDEX, LANE, Code, emitted

SPINS = 20_000  # microseconds' worth; a partner later than that has probably lost its core

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_openmp = ctypes.CDLL(torch._C.__file__)  # symbols resolve through to the runtime that torch is linked with
_openmp.GOMP_parallel.argtypes = [_Task, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
_openmp.GOMP_parallel.restype = None


class Seat(NamedTuple):
    """One thread's place among those that solve a sample together."""

    rank: int
    size: int
    arrivals: NDArray[np.int64]  # one counter for all of them


def alone() -> Seat:
    return Seat(0, 1, np.zeros(1, np.int64))


def run(threads: int, task: Callable[[Seat], None]) -> None:
    """Call `task` on up to `threads` threads at once, and wait for them all."""
    if threads <= 1:
        task(alone())
        return
    arrivals = np.zeros(1, np.int64)
    errors: list[BaseException] = []

    def member(_: int) -> None:
        try:
            task(Seat(_openmp.omp_get_thread_num(), _openmp.omp_get_num_threads(), arrivals))
        except BaseException as error:  # it cannot pass through OpenMP
            errors.append(error)
            arrivals[0] = ABANDONED

    _openmp.GOMP_parallel(_Task(member), None, threads, 0)
    if errors:
        raise errors[0]


ABANDONED = 1 << 62


@emitted(numba.int64)
def _arrive(code: Code, counter: Any) -> Any:
    return code.builder.atomic_rmw("add", counter, INDEX(1), "acq_rel")


@emitted(numba.int64)
def _arrived(code: Code, counter: Any) -> Any:
    return code.builder.load_atomic(counter, "acquire", 8)


@emitted()
def _give_way(code: Code) -> None:
    code.builder.call(cgutils.get_or_insert_function(code.builder.module, ir.FunctionType(LANE, []), "sched_yield"), [])


@numba.njit(_nrt=False, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
def meet(seat: Seat) -> None:
    """Wait until every thread of the team is here."""
    if seat.size == 1:
        return
    everyone = (_arrive(seat.arrivals) // seat.size + 1) * seat.size
    spins = 0
    while _arrived(seat.arrivals) < everyone:
        spins += 1
        if spins > SPINS:
            _give_way()
