"""The units outside the working set: moving them a whole block at a time, and proving that they stayed off.

A unit that is off paints nothing, so it only follows its drive `phi . r`, where `r = x - Phi a`. Over `k` steps, with
`keep = 1 - rate`, it goes from `u0` to

    u1 = keep^k u0 + (1 - keep^k) phi . mean(r)

in which `mean` weights step `s` by `keep^-s`. One dense product therefore moves all such units. On the way, with
`theta = (1 - keep^s) / (1 - keep^k)`, Cauchy-Schwarz gives

    |u - (1 - theta) u0 - theta u1| <= sqrt(theta (1 - theta)) bow,    bow = (1 - keep^k) / keep^(k/2) |phi| |std(r)|

where `std` is each pixel's over the block, weighted likewise. So the unit stays under the threshold if both ends do, by
gaps whose product is at least `bow^2 / 4`. Otherwise it joins the working set and the block is run again. The forecast
that chooses the working set therefore affects only the time taken.
"""

from typing import NamedTuple, Self

import numpy as np

from lcabench.benchmark.lca.sparse.bands import (
    ONE,
    TINY,
    ZERO,
    UnitList,
    analyse,
    analyse_all,
    copy,
    fill,
    index_units,
    listed,
)
from lcabench.benchmark.lca.sparse.layout import Dictionary, Floats, Grid, Indices, aligned
from lcabench.benchmark.lca.sparse.products import PANEL
from lcabench.benchmark.lca.sparse.schedule import Schedule
from lcabench.benchmark.runtime.native.simd import WORD, count_bits, kernel, lowest_bit, positive_bits, squared_sum

# Tuned so that few blocks are run twice while few listed units stay off.
MARGIN = np.float32(0.006)  # of lambda
CAUTION = np.float32(0.3)  # of the bow to be expected
RETRY_CAUTION = np.float32(0.1)  # of the bow just seen

ROUNDING = np.float32(1e-4)  # so that whatever fails the check is surely claimed
AT_ONCE = 8  # claims listed without a branch between them, since their number is hard to predict
PROVEN, MISSED, OVERFLOWED = range(3)


class IdleUnits(NamedTuple):
    """The first axis is the band."""

    mean: Floats  # of the residual's change since the start of the block
    mean_square: Floats
    potential: Floats  # (band, position, feature): every unit's `u` at the start of the block
    drive: Floats  # `phi . mean(r)` over the latest block
    earlier_drive: Floats
    claim: Floats  # above zero for the working set
    swing: Floats  # (band, position): `|std(r)|` over its patch
    one_each: Indices  # with `all_ones`, a listing that makes `analyse` sum each patch
    all_ones: Indices

    @classmethod
    def allocate(cls, grid: Grid, dictionary: Dictionary) -> Self:
        (bands, positions), width = grid.places.shape, len(dictionary.energy)
        mean, mean_square = grid.windows(2)
        room = len(grid.corners) + WORD // PANEL  # claims are read a word at a time
        potential, drive, earlier_drive, claim = aligned(4, bands, room, width)
        one_each, all_ones = np.arange(positions + 1, dtype=np.uint32), np.full(positions, width, np.uint32)
        swing = aligned(bands, positions)
        return cls(mean, mean_square, potential, drive, earlier_drive, claim, swing, one_each, all_ones)


@kernel
def reset(grid: Grid, dictionary: Dictionary, idle: IdleUnits, band: int, canvas: Floats) -> None:
    analyse_all(grid, dictionary.panels, canvas, idle.drive[band])
    fill(idle.swing[band], ZERO)
    for position in range(grid.places.shape[1]):
        fill(idle.potential[band, position], ZERO)
        copy(idle.drive[band, position], idle.earlier_drive[band, position])


@kernel
def forecast(grid: Grid, norms: Floats, schedule: Schedule, idle: IdleUnits, band: int, block: int) -> None:
    """Claim the units that are on, or may come on in this block if their drive either holds or keeps its trend."""
    bounds, mirror = schedule.bounds, schedule.mirror
    first, last = bounds[block], bounds[block + 1]
    before, long_before = bounds[max(block - 1, 0)], bounds[max(block - 2, 0)]
    gain, limit = schedule.progress[last - first], schedule.ceiling * (ONE - MARGIN)
    trend = gain * np.float32((last - before) / max(first - long_before, 1))
    for position in range(grid.places.shape[1]):
        if grid.places[band, position] < 0:
            continue
        potential, claim = idle.potential[band, position], idle.claim[band, position]
        drive, earlier = idle.drive[band, position], idle.earlier_drive[band, position]
        unit_bow = gain * idle.swing[band, position]
        for f in range(len(norms)):
            steady, bow = potential[f] + gain * (drive[f] - potential[f]), unit_bow * norms[f]
            trending = steady + trend * (drive[f] - earlier[f])
            reach = max(_height(steady, mirror), _height(trending, mirror)) + CAUTION * bow
            claim[f] = _risk(limit - _height(potential[f], mirror), limit - reach, bow)
            earlier[f] = drive[f]


@kernel
def give_up_claimed(grid: Grid, dictionary: Dictionary, idle: IdleUnits, listing: UnitList, band: int) -> None:
    """Put the claimed units in the working set. Sweeps take pairs, so a position with an odd number gets one more."""
    units, width, count = listing.units[band], len(dictionary.energy), 0
    for position in range(grid.places.shape[1]):
        claim, odd = idle.claim[band, position], 0
        for first in range(0, width, WORD):
            odd ^= count_bits(_claimed(claim, first)) & 1
        for first in range(0, width, WORD):
            bits = _claimed(claim, first)
            padding = odd & count_bits(bits)
            bits, odd = bits | (bits + padding), odd - padding  # sets the lowest bit that is clear
            for start in range(count, count + max(count_bits(bits), 1), AT_ONCE):
                count = start + min(count_bits(bits), AT_ONCE)
                for i in range(AT_ONCE):
                    units[start + i] = position * width + first + lowest_bit(bits)
                    bits &= bits - 1
    index_units(dictionary, listing, band, count)
    fill(idle.mean[band], ZERO)
    fill(idle.mean_square[band], ZERO)


@kernel
def track(schedule: Schedule, idle: IdleUnits, band: int, change: Floats, done: int, steps: int) -> None:
    """Take in the residual's change after `done` of the block's steps."""
    mean, mean_square = idle.mean[band], idle.mean_square[band]
    weight = schedule.rate * (ONE - schedule.progress[steps - 1 - done]) / schedule.progress[steps]
    for j in range(len(change)):
        part = weight * change[j]
        mean[j] += part
        mean_square[j] += part * change[j]


@kernel
def check(
    grid: Grid, dictionary: Dictionary, schedule: Schedule, idle: IdleUnits, band: int, opening: Floats, steps: int
) -> int:
    """Whether the idle units provably stayed off in a block that began with the residual `opening`."""
    mean, variance, swing = idle.mean[band], idle.mean_square[band], idle.swing[band]
    if not np.isfinite(squared_sum(opening, mean, grid.window)):
        return OVERFLOWED
    for j in range(len(mean)):
        variance[j] = max(variance[j] - mean[j] * mean[j], ZERO)
        mean[j] += opening[j]
    analyse_all(grid, dictionary.panels, mean, idle.drive[band])
    fill(swing, ZERO)
    analyse(grid, dictionary.tiles, idle.one_each, idle.all_ones, variance, swing)
    for position in range(len(swing)):
        swing[position] = np.sqrt(swing[position])
    return MISSED if _may_have_crossed(grid, dictionary.norms, schedule, idle, band, steps, False) else PROVEN


@kernel
def claim_missed(grid: Grid, norms: Floats, schedule: Schedule, idle: IdleUnits, band: int, steps: int) -> None:
    """Claim any idle unit that may have come on, and those that came close, for another attempt."""
    _may_have_crossed(grid, norms, schedule, idle, band, steps, True)


@kernel
def _may_have_crossed(
    grid: Grid, norms: Floats, schedule: Schedule, idle: IdleUnits, band: int, steps: int, claiming: bool
) -> bool:
    gain, mirror, missed = schedule.progress[steps], schedule.mirror, np.int32(0)
    bend = gain / np.sqrt(max(ONE - gain, TINY))
    for position in range(grid.places.shape[1]):
        if grid.places[band, position] < 0:
            continue
        potential, drive = idle.potential[band, position], idle.drive[band, position]
        claim, unit_bow = idle.claim[band, position], bend * idle.swing[band, position]
        for f in range(len(norms)):
            start, bow = potential[f], unit_bow * norms[f]
            gap = schedule.ceiling - _height(start, mirror)
            last_gap = schedule.ceiling - _height(start + gain * (drive[f] - start), mirror)
            missed |= (_risk(gap, last_gap, bow) > 0) & (claim[f] <= 0)
            if claiming:
                claim[f] = max(claim[f], _risk(gap, last_gap - RETRY_CAUTION * bow - ROUNDING * gap, bow))
    return bool(missed)


@kernel
def commit(schedule: Schedule, idle: IdleUnits, listing: UnitList, band: int, steps: int) -> None:
    """Move every potential to the end of the block."""
    potential, drive, gain = idle.potential[band].flat, idle.drive[band].flat, schedule.progress[steps]
    for unit in range(len(potential)):
        potential[unit] += gain * (drive[unit] - potential[unit])
    for i in range(listed(listing, band)):
        potential[listing.units[band, i]] = listing.state[band, i]


@kernel
def _risk(gap: np.float32, last_gap: np.float32, bow: np.float32) -> np.float32:
    """Above zero if a unit that begins and ends a block so far under the threshold may pass it."""
    return max(-gap, -last_gap, np.float32(0.25) * bow * bow - gap * last_gap)


@kernel
def _height(potential: np.float32, mirror: np.float32) -> np.float32:
    """What the threshold is compared with."""
    return max(potential, mirror * potential)


@kernel
def _claimed(claim: Floats, first: int) -> int:
    """A bit for each of a position's features from `first` on, up to a word of them."""
    left = len(claim) - first
    return int(positive_bits(claim, first) & (-1 if left >= WORD else (1 << left) - 1))
