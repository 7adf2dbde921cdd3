"""The two entry points to the kernels. Importing this compiles them, or loads them from numba's cache."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np

from lcabench.benchmark.home import home
from lcabench.benchmark.lca.dynamics import Dynamics
from lcabench.benchmark.lca.sparse import backward, forward, team
from lcabench.benchmark.lca.sparse.layout import pack_dictionary, plan_grid
from lcabench.benchmark.lca.sparse.schedule import plan_schedule
from lcabench.benchmark.lca.sparse.simd import Function

CANVAS, CODE, TAPE, PAGES = numba.float32[::1], numba.float32[:, ::1], numba.uint32[::1], numba.int64[:, :, ::1]


def _compile(function: Function, allocate: Callable[..., Any], *arrays: Any) -> Function:
    # Numba would notice a change to the function's own file only, so its cached name tells of the others.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    function.__qualname__ += "_" + hashlib.sha256(sources).hexdigest()[:16]

    # The types are the same for every layer, so the smallest one serves as their example.
    grid = plan_grid((1, 1, 1), (1, 1, 1, 1), (1, 1))
    dictionary = pack_dictionary(np.ones((1, 1, 1, 1), np.float32), grid)
    schedule = plan_schedule(Dynamics((1, 1), lambda_=1, rate=1, steps=1, hard=False, nonnegative=True))
    examples = grid, dictionary, schedule, allocate(grid, dictionary), team.alone()

    dispatcher: Any = numba.njit(function, nogil=True)
    try:
        dispatcher.enable_caching()
    except RuntimeError:  # both the package and the user's cache folder are read-only, as in many containers
        numba.config.CACHE_DIR = str(home() / "kernels")  # type: ignore[attr-defined]
        dispatcher.enable_caching()
    dispatcher.compile((*map(numba.typeof, examples), *arrays))
    dispatcher.disable_compile()
    return cast(Function, dispatcher)


solve = _compile(forward.solve, forward.Forward.allocate, CANVAS, CODE, PAGES)
pull_back = _compile(backward.pull_back, backward.Backward.allocate, CODE, TAPE, PAGES, CANVAS)
