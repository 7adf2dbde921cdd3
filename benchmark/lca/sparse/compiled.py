"""The two entry points to the kernels. Importing this compiles them, or loads them from numba's cache."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np

from lcabench.benchmark.lca.dynamics import Dynamics
from lcabench.benchmark.lca.sparse import backward, forward
from lcabench.benchmark.lca.sparse.layout import pack_dictionary, plan_grid
from lcabench.benchmark.lca.sparse.schedule import plan_schedule
from lcabench.benchmark.runtime.native import team
from lcabench.benchmark.runtime.native.caching import compile_cached
from lcabench.benchmark.runtime.native.simd import Function

CANVAS, CODE, TAPE, PAGES = numba.float32[::1], numba.float32[:, ::1], numba.uint32[::1], numba.int64[:, :, ::1]


def _compile(function: Function, allocate: Callable[..., Any], *arrays: Any) -> Function:
    # The types are the same for every layer, so the smallest one serves as their example.
    grid = plan_grid((1, 1, 1), (1, 1, 1, 1), (1, 1))
    dictionary = pack_dictionary(np.ones((1, 1, 1, 1), np.float32), grid)
    schedule = plan_schedule(Dynamics((1, 1), lambda_=1, rate=1, steps=1, hard=False, nonnegative=True))
    examples = grid, dictionary, schedule, allocate(grid, dictionary), team.alone()
    return compile_cached(function, Path(__file__).parent, *map(numba.typeof, examples), *arrays)


solve = _compile(forward.solve, forward.Forward.allocate, CANVAS, CODE, PAGES)
pull_back = _compile(backward.pull_back, backward.Backward.allocate, CODE, TAPE, PAGES, CANVAS)
