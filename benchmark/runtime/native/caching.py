"""Compiled kernels, kept on disk for the next process."""

import hashlib
from pathlib import Path
from typing import Any, cast

import numba
from filelock import FileLock

from lcabench.benchmark.runtime.home import cache_folder, make_folder
from lcabench.benchmark.runtime.native.simd import Function


def compile_cached(function: Function, folder: Path, *types: Any) -> Function:
    """Compile for these argument types only. All that the function calls lies in `folder`, or in this one."""
    # Numba would notice a change to the function's own file only, so its cached name tells of the others.
    text = b"".join(path.read_bytes() for each in (folder, Path(__file__).parent) for path in sorted(each.glob("*.py")))
    function.__qualname__ += "_" + hashlib.sha256(text).hexdigest()[:16]
    dispatcher: Any = numba.njit(function, nogil=True, error_model="numpy")
    try:
        dispatcher.enable_caching()
    except RuntimeError:  # both the package and the user's cache folder are read-only, as in many containers
        numba.config.CACHE_DIR = str(make_folder(cache_folder() / "kernels"))  # type: ignore[attr-defined]
        dispatcher.enable_caching()
    # Of several processes that start together, one compiles and the others load what it wrote.
    with FileLock(Path(dispatcher.stats.cache_path, "compiling.lock")):
        dispatcher.compile(types)
    dispatcher.disable_compile()
    return cast(Function, dispatcher)
