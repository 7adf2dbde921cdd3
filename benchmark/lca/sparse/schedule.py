"""The recurrence's settings as the kernels take them, with its steps cut into blocks."""

from typing import NamedTuple

import numpy as np

from lcabench.benchmark.lca.dynamics import Dynamics
from lcabench.benchmark.lca.sparse.layout import Floats, Integers

SHORTEST_BLOCK = 3
GROWTH = 0.35  # a block lasts this share of the steps before it
LONGEST_BLOCK = 64  # a unit's history over a block is one 64-bit word
QUANTUM = 2.0**-23  # how far one rounding may move a potential in a step, as a share of the largest


class Schedule(NamedTuple):
    rate: np.float32
    ceiling: np.float32  # a unit is on above this
    floor: np.float32  # and below this
    shrink: np.float32  # how much of the threshold comes off an active unit: 1 if soft, 0 if hard
    mirror: np.float32  # -1 if units can be on with either sign, else 1
    tolerance: np.float32  # `QUANTUM` for a drive; zero if hard, where the least error can make the code jump
    watched_from: int
    progress: Floats  # how much of the way to a steady drive a silent unit goes in so many steps
    bounds: Integers  # block `b` runs from step `bounds[b]` up to `bounds[b + 1]`


def plan_schedule(dynamics: Dynamics) -> Schedule:
    """Blocks are short at first, while units switch on and off quickly, and never last more than two thirds of tau."""
    longest = max(1, int(min(LONGEST_BLOCK, 2 / 3 / dynamics.rate)))
    bounds = [0]
    while (done := bounds[-1]) < dynamics.steps:
        bounds.append(done + min(max(SHORTEST_BLOCK, int(done * GROWTH)), longest, dynamics.steps - done))
    return Schedule(
        rate=np.float32(dynamics.rate),
        ceiling=np.float32(dynamics.lambda_),
        floor=np.float32(-np.inf if dynamics.nonnegative else -dynamics.lambda_),
        shrink=np.float32(not dynamics.hard),
        mirror=np.float32(1 if dynamics.nonnegative else -1),
        tolerance=np.float32(0 if dynamics.hard else QUANTUM / dynamics.rate),
        watched_from=dynamics.watched_from,
        progress=(1 - (1 - dynamics.rate) ** np.arange(longest + 1)).astype(np.float32),
        bounds=np.array(bounds, np.int64),
    )
