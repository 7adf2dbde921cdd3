"""What a shard needs from outside the process that runs it. That one may be confined, so this imports no torch."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.shards import Shard
from lcabench.benchmark.results.measurements import Measurements


def prepare_shard(plan: Plan, shard: Shard, so_far: Callable[[], Measurements]) -> NDArray[np.bool_] | None:
    """Write the files that the shard reads. If its family builds on others, return what those left open to it."""
    family = plan.family(shard.family)
    if family.prepare:
        family.prepare(plan.drawn(shard.family)[:, shard.positions].ravel())
    return so_far().still_open(shard) if family.builds_on else None
