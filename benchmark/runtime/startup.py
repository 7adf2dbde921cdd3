"""What a process does around its large imports."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


def spin_briefly() -> None:
    """Call this before torch loads.

    Its idle OpenMP threads would spin for milliseconds, on cores that a worker or a training run beside it needs.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")


@contextmanager
def lasting() -> Iterator[None]:
    """For large imports. What they make lives as long as the process, so the garbage collector need never search it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
