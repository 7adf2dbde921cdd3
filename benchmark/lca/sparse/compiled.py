"""The two entry points to the kernels, compiled on import and cached on disk."""

import hashlib
from pathlib import Path
from typing import Any

import numba
import numpy as np

from lcabench.benchmark.lca.dynamics import Dynamics
from lcabench.benchmark.lca.sparse import backward, forward, team
from lcabench.benchmark.lca.sparse.layout import pack_dictionary, plan_grid
from lcabench.benchmark.lca.sparse.schedule import plan_schedule


def _compile() -> tuple[Any, Any]:
    # Numba notices changes to this file only, but it also keys its cache on what a function closes over.
    sources = sorted(Path(__file__).parent.glob("*.py"))
    version = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()

    grid = plan_grid((1, 1, 1), (1, 1, 1, 1), (1, 1))
    dictionary = pack_dictionary(np.ones((1, 1, 1, 1), np.float32), grid)
    schedule = plan_schedule(Dynamics((1, 1), lambda_=1, rate=1, steps=1, hard=False, nonnegative=True))
    canvas, code, tape, pages = numba.float32[::1], numba.float32[:, ::1], numba.uint32[::1], numba.int64[:, :, ::1]

    def compiler(memory: Any, *arrays: Any) -> Any:
        common = grid, dictionary, schedule, memory.allocate(grid, dictionary), team.alone()
        return numba.njit((*map(numba.typeof, common), *arrays), nogil=True, cache=True, no_cfunc_wrapper=True)

    @compiler(forward.Forward, canvas, code, pages)
    def solve(grid, dictionary, schedule, memory, seat, canvas, code, pages):
        _ = version
        return forward.solve(grid, dictionary, schedule, memory, seat, canvas, code, pages)

    @compiler(backward.Backward, code, tape, pages, canvas)
    def pull_back(grid, dictionary, schedule, memory, seat, cotangent, tape, pages, gradient):
        _ = version
        backward.pull_back(grid, dictionary, schedule, memory, seat, cotangent, tape, pages, gradient)

    return solve, pull_back


solve, pull_back = _compile()
