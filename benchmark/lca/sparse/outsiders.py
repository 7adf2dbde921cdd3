"""The units outside the working set: moving them a whole block at a time, and proving that they stayed off.

A unit that is off paints nothing, so it only follows its drive `phi . r`, where `r = x - Phi a`. Over `k` steps, with
`keep = 1 - rate`, it goes from `u0` to

    u1 = keep^k u0 + (1 - keep^k) phi . mean(r)

in which `mean` weights step `s` by `keep^-s`. One dense product therefore moves all such units. On the way, with
`theta = (1 - keep^s) / (1 - keep^k)`, Cauchy-Schwarz gives

    |u - (1 - theta) u0 - theta u1| <= theta (1 - theta) bow,    bow = (1 - keep^k) / keep^(k-1) |phi| |max r - min r|

where the extremes are each pixel's over the block. If that lets an outsider touch the threshold, it joins the working
set and the block is run again. So the forecast that chooses the working set affects only the time taken.
"""

from typing import NamedTuple, Self

import numpy as np

from lcabench.benchmark.lca.sparse.bands import ONE, ZERO, Listing, analyse, analyse_all, copy, fill, listed
from lcabench.benchmark.lca.sparse.layout import Dictionary, Floats, Grid, Indices, aligned
from lcabench.benchmark.lca.sparse.products import PANEL
from lcabench.benchmark.lca.sparse.schedule import Schedule
from lcabench.benchmark.native.simd import WORD, kernel, sum_of_squares

# Tuned so that few blocks are run twice while few listed units stay off.
MARGIN = np.float32(0.008)  # of lambda
CAUTION = np.float32(0.5)  # of the bow to be expected
RETRY_CAUTION = np.float32(0.05)  # of the bow just seen

TINY = np.finfo(np.float32).tiny
PROVEN, MISSED, OVERFLOWED = range(3)


class Outsiders(NamedTuple):
    """The first axis is the band."""

    mean: Floats  # of the residual's window, over the block so far
    least: Floats
    most: Floats
    potential: Floats  # (band, position, feature): every unit's `u` at the start of the block
    drive: Floats  # `phi . mean(r)` over the latest block
    earlier_drive: Floats
    claim: Floats  # above zero for the working set
    swing: Floats  # (band, position): `|max r - min r|` over its patch
    one_each: Indices  # with `all_ones`, a listing that makes `analyse` sum each patch
    all_ones: Indices

    @classmethod
    def allocate(cls, grid: Grid, dictionary: Dictionary) -> Self:
        (bands, positions), width = grid.places.shape, len(dictionary.energy)
        mean, least, most = grid.windows(3)
        room = len(grid.corners) + WORD // PANEL  # claims are read a word at a time
        potential, drive, earlier_drive, claim = aligned(4, bands, room, width)
        one_each, all_ones = np.arange(positions + 1, dtype=np.uint32), np.full(positions, width, np.uint32)
        swing = aligned(bands, positions)
        return cls(mean, least, most, potential, drive, earlier_drive, claim, swing, one_each, all_ones)


@kernel
def reset(grid: Grid, dictionary: Dictionary, outsiders: Outsiders, band: int, canvas: Floats) -> None:
    analyse_all(grid, dictionary.panels, canvas, outsiders.drive[band])
    fill(outsiders.swing[band], ZERO)
    for position in range(grid.places.shape[1]):
        fill(outsiders.potential[band, position], ZERO)
        copy(outsiders.drive[band, position], outsiders.earlier_drive[band, position])


@kernel
def forecast(grid: Grid, norms: Floats, schedule: Schedule, outsiders: Outsiders, band: int, block: int) -> None:
    """Claim the units that are on, or may come on in this block if their drive either holds or keeps its trend."""
    bounds, mirror = schedule.bounds, schedule.mirror
    first, last = bounds[block], bounds[block + 1]
    before, long_before = bounds[max(block - 1, 0)], bounds[max(block - 2, 0)]
    gain, limit = _progress(schedule, last - first), schedule.ceiling * (ONE - MARGIN)
    trend = gain * np.float32((last - before) / max(first - long_before, 1))
    caution = CAUTION * gain * np.float32((last - before) / max(first - before, 1) / 2)
    for position in range(grid.places.shape[1]):
        if grid.places[band, position] < 0:
            continue
        potential, claim = outsiders.potential[band, position], outsiders.claim[band, position]
        drive, earlier = outsiders.drive[band, position], outsiders.earlier_drive[band, position]
        doubt = caution * outsiders.swing[band, position]
        for f in range(len(norms)):
            steady = potential[f] + gain * (drive[f] - potential[f])
            trending = steady + trend * (drive[f] - earlier[f])
            reach = max(_height(steady, mirror), _height(trending, mirror)) + doubt * norms[f]
            claim[f] = max(_height(potential[f], mirror), reach) - limit
            earlier[f] = drive[f]


@kernel
def track(schedule: Schedule, outsiders: Outsiders, band: int, residual: Floats, steps_done: int) -> None:
    """Fold the residual into its mean and extremes over the block."""
    mean, least, most = outsiders.mean[band], outsiders.least[band], outsiders.most[band]
    if steps_done == 0:
        for window in (mean, least, most):
            copy(residual, window)
        return
    weight = schedule.rate / _progress(schedule, steps_done + 1)
    for j in range(len(residual)):
        value = residual[j]
        mean[j] += weight * (value - mean[j])
        least[j] = min(least[j], value)
        most[j] = max(most[j], value)


@kernel
def check(grid: Grid, dictionary: Dictionary, schedule: Schedule, outsiders: Outsiders, band: int, steps: int) -> int:
    """The verdict on a block. Claims any outsider that may have come on, and those that came close, for another try."""
    if not np.isfinite(sum_of_squares(outsiders.mean[band], grid.window)):
        return OVERFLOWED
    analyse_all(grid, dictionary.panels, outsiders.mean[band], outsiders.drive[band])
    _measure_swing(grid, dictionary, outsiders, band)

    gain, norms, mirror, missed = _progress(schedule, steps), dictionary.norms, schedule.mirror, np.int32(0)
    bend = gain / (ONE - _progress(schedule, steps - 1))
    for position in range(grid.places.shape[1]):
        if grid.places[band, position] < 0:
            continue
        potential, drive = outsiders.potential[band, position], outsiders.drive[band, position]
        claim, unit_bow = outsiders.claim[band, position], bend * outsiders.swing[band, position]
        for f in range(len(norms)):
            start, rise, bow = potential[f], gain * (drive[f] - potential[f]), unit_bow * norms[f]
            spare = max(bow - abs(rise), ZERO)
            bulge = spare * spare / (np.float32(4) * bow + TINY)  # how far the bound peaks above its higher end
            excess = max(_height(start, mirror), _height(start + rise, mirror)) + bulge - schedule.ceiling
            missed |= (excess > 0) & (claim[f] <= 0)
            claim[f] = max(claim[f], excess + RETRY_CAUTION * bow)
    return MISSED if missed else PROVEN


@kernel
def commit(schedule: Schedule, outsiders: Outsiders, listing: Listing, band: int, steps: int) -> None:
    """Move every potential to the end of the block."""
    potential, drive, gain = outsiders.potential[band].flat, outsiders.drive[band].flat, _progress(schedule, steps)
    for unit in range(listing.units.shape[1]):
        potential[unit] += gain * (drive[unit] - potential[unit])
    for i in range(listed(listing, band)):
        potential[listing.units[band, i]] = listing.state[band, i]


@kernel
def _measure_swing(grid: Grid, dictionary: Dictionary, outsiders: Outsiders, band: int) -> None:
    least, squares, swing = outsiders.least[band], outsiders.most[band], outsiders.swing[band]
    for j in range(len(squares)):
        squares[j] = (squares[j] - least[j]) ** 2
    analyse(grid, dictionary.tiles, outsiders.one_each, outsiders.all_ones, squares, swing)
    for position in range(len(swing)):
        swing[position] = np.sqrt(swing[position])


@kernel
def _progress(schedule: Schedule, steps: int) -> np.float32:
    """`1 - keep^steps`: how much of the way to a steady drive a silent unit goes."""
    progress = 0.0
    for _ in range(steps):
        progress += np.float64(schedule.rate) * (1 - progress)
    return np.float32(progress)


@kernel
def _height(potential: np.float32, mirror: np.float32) -> np.float32:
    """What the threshold is compared with."""
    return max(potential, mirror * potential)
