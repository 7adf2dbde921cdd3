"""Sweeps in 16-bit integers, for the small changes inside a block.

A change joins float32 sums that are far larger than itself, so its rounding is of the order of theirs. Errors do not
pile up: what rounding leaves of a unit's change is painted at its next step, and each block starts afresh in float32.
The scales are chosen so that no 32-bit sum can overflow. A change too large to round finely, as in the first steps or
under a short tau, is declined, and swept in float32.
"""

from typing import NamedTuple, Self

import numpy as np

from lcabench.benchmark.lca.sparse.bands import ONE, TINY, UnitList, listed, sweep
from lcabench.benchmark.lca.sparse.layout import (
    LARGEST_SHORT,
    Dictionary,
    Floats,
    Grid,
    Indices,
    Integers,
    Shorts,
    aligned,
)
from lcabench.benchmark.lca.sparse.products import gather_rounded, scatter_rounded
from lcabench.benchmark.lca.sparse.schedule import Schedule
from lcabench.benchmark.runtime.native.simd import kernel, largest_size

LARGEST_SUM = 2**31 - 1
SPREAD = np.float32(3)  # about how much an error in the code grows on its way into its neighbours' drives


class Rounded(NamedTuple):
    """The first axis is the band."""

    window: Indices  # each lane holds a pixel, and the one half a tile below it
    amounts: Shorts
    levels: Integers  # how large a rounded amount may be in this block
    tolerance: Floats  # how far one quantum may move a drive in this block

    @classmethod
    def allocate(cls, grid: Grid, listing: UnitList) -> Self:
        amounts = aligned(*listing.amounts.shape, dtype=np.int16)
        return cls(grid.windows().view(np.uint32), amounts, np.zeros(len(amounts), np.int64), aligned(len(amounts)))


@kernel
def begin(dictionary: Dictionary, schedule: Schedule, listing: UnitList, rounded: Rounded, band: int) -> None:
    starts, crowd = listing.starts[band], 0
    for position in range(len(starts) - 1):
        crowd = max(crowd, np.int64(starts[position + 1]) - starts[position])
    rounded.levels[band] = _levels(dictionary.scattered[crowd])
    rounded.tolerance[band] = schedule.tolerance * largest_size(listing.state[band], listed(listing, band))


@kernel
def analyse(grid: Grid, dictionary: Dictionary, listing: UnitList, rounded: Rounded, band: int, change: Floats) -> bool:
    """Add `Phi^T change` to the listing's `drive`, or decline."""
    down, offsets, _ = grid.tiling
    window, quantum = rounded.window[band], _quantum(change, _levels(dictionary.gathered))
    if not quantum * dictionary.largest_norm < rounded.tolerance[band]:
        return False
    below, scale = change[(down + 1) // 2 * grid.line :], ONE / quantum
    for j in range(len(below)):
        window[j] = np.uint16(_nearest(change[j] * scale)) | np.uint32(_nearest(below[j] * scale)) << 16
    units, worth = sweep(grid, listing.starts[band], listing.features[band]), quantum * dictionary.quantum
    for tile in range(len(offsets)):
        weights = dictionary.rounded[tile]
        gather_rounded(listing.drive[band], worth, down, offsets.shape[1], window, weights, offsets[tile], *units)
    return True


@kernel
def synthesise(grid: Grid, dictionary: Dictionary, listing: UnitList, rounded: Rounded, band: int, out: Floats) -> bool:
    """Round the listing's `amounts` in place and add `Phi` of them to `out`, or decline."""
    down, offsets, _ = grid.tiling
    amounts, shorts = listing.amounts[band, : listed(listing, band)], rounded.amounts[band]
    quantum = _quantum(amounts, rounded.levels[band])
    if not quantum * SPREAD * dictionary.largest_norm**2 < rounded.tolerance[band]:
        return False
    scale = ONE / quantum
    for i in range(len(amounts)):
        nearest = _nearest(amounts[i] * scale)
        shorts[i], amounts[i] = nearest, np.float32(nearest) * quantum
    units, worth = sweep(grid, listing.starts[band], listing.features[band]), quantum * dictionary.quantum
    for tile in range(len(offsets)):
        scatter_rounded(shorts, worth, down, offsets.shape[1], out, dictionary.rounded[tile], offsets[tile], *units)
    return True


@kernel
def _levels(weight: int) -> int:
    """How large integers may be, if they are to be multiplied by others whose sizes add up to `weight`."""
    return min(LARGEST_SHORT, LARGEST_SUM // max(weight, 1))


@kernel
def _quantum(values: Floats, levels: int) -> np.float32:
    quantum: np.float32 = max(largest_size(values, len(values)) / np.float32(levels), TINY)
    return quantum


@kernel
def _nearest(value: np.float32) -> np.int32:
    return np.int32(np.rint(value))
