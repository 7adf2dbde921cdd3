"""Compiled kernels, kept on disk for the next process."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import numba

from lcabench.benchmark.home import home
from lcabench.benchmark.lca.sparse.simd import Function


def compile_cached(function: Function, sources: Iterable[Path], *types: Any) -> Function:
    """Compile for these argument types only. `sources` are the files of everything that the function calls."""
    # Numba would notice a change to the function's own file only, so its cached name tells of the others.
    text = b"".join(path.read_bytes() for path in sorted(sources))
    function.__qualname__ += "_" + hashlib.sha256(text).hexdigest()[:16]
    dispatcher: Any = numba.njit(function, nogil=True, error_model="numpy")
    try:
        dispatcher.enable_caching()
    except RuntimeError:  # both the package and the user's cache folder are read-only, as in many containers
        numba.config.CACHE_DIR = str(home() / "kernels")  # type: ignore[attr-defined]
        dispatcher.enable_caching()
    dispatcher.compile(types)
    dispatcher.disable_compile()
    return cast(Function, dispatcher)
