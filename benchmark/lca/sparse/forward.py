"""The forward pass: step a working set for a block, then prove that every other unit stayed off.

A unit that is off paints nothing, so it only follows its drive `phi . r`, where `r = x - Phi a`. Over `k` steps, with
`keep = 1 - rate`, it goes from `u0` to

    u1 = keep^k u0 + (1 - keep^k) phi . mean(r)

in which `mean` weights step `s` by `keep^-s`. One dense product therefore updates all such units. In between, with
`theta` running from 0 to 1, Cauchy-Schwarz gives

    |u - (1 - theta) u0 - theta u1| <= theta (1 - theta) bow,    bow = (1 - keep^k) / keep^(k-1) |phi| |max r - min r|

with the extremes of `r` taken per pixel over the block. If that lets an outsider touch the threshold, it joins the
working set and the block is run again. Forecasts choose the working set, so they affect only the time taken.
"""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.lca.dynamics import WATCHED_STEPS
from lcabench.benchmark.lca.sparse.bands import (
    Listing,
    add_pictures,
    analyse,
    copy,
    fill,
    index_units,
    kernel,
    listed,
    owned,
    share,
    synthesise,
    windows,
)
from lcabench.benchmark.lca.sparse.layout import Dictionary, Floats, Grid, Indices, aligned
from lcabench.benchmark.lca.sparse.schedule import Schedule
from lcabench.benchmark.lca.sparse.simd import LANES, PANEL, PANEL_POSITIONS, lowest_bit, positive_lanes, project
from lcabench.benchmark.lca.sparse.team import Seat, meet

ZERO, ONE, TINY = np.float32(0), np.float32(1), np.float32(1e-30)
CAUTION, MARGIN, RETRY_CAUTION = np.float32(0.5), np.float32(0.003), np.float32(0.05)


class Forward(NamedTuple):
    """Working memory for one sample. The first axis is the band."""

    listing: Listing
    canvas: Floats  # flat, and the only array without bands
    pictures: Floats  # `-Phi a` from the band's own units; two sets, so that threads meet only once a step
    residual: Floats
    opening: Floats  # the residual at the start of the block
    mean: Floats
    least: Floats
    most: Floats
    potential: Floats  # (band, position, feature): `u` at the start of the block
    drive: Floats  # `phi . mean(r)` over the block
    earlier_drive: Floats  # and over the one before
    claim: Floats  # above zero for the working set
    swing: Floats  # (band, position): `|max r - min r|` over its patch
    one_each: Indices  # with `all_ones`, a listing of the dictionary's last feature at every position
    all_ones: Indices
    missed: NDArray[np.bool_]
    misfit: Floats  # (band, watched step): its part of `|r|^2`

    @classmethod
    def allocate(cls, grid: Grid, dictionary: Dictionary) -> "Forward":
        (bands, positions), width = grid.places.shape, len(dictionary.energy)
        residual, opening, mean, least, most = windows(grid, 5)
        potential, drive, earlier_drive, claim = aligned(4, bands, len(grid.corners), width)
        return cls(
            Listing.allocate(grid, dictionary),
            aligned((bands - 1) * grid.pitch + grid.window),
            windows(grid, 2),
            *(residual, opening, mean, least, most),
            *(potential, drive, earlier_drive, claim),
            swing=aligned(bands, positions),
            one_each=np.arange(positions + 1, dtype=np.uint32),
            all_ones=np.full(positions, width, np.uint32),
            missed=np.zeros(bands, np.bool_),
            misfit=aligned(bands, WATCHED_STEPS + 1),
        )


@numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def solve(
    grid: Grid,
    dictionary: Dictionary,
    schedule: Schedule,
    memory: Forward,
    seat: Seat,
    canvas: Floats,
    code: Floats,
    pages: NDArray[np.int64],
) -> Indices:
    """Write one sample's code into `code`, which holds zeros, shaped (feature, position).

    Returns this thread's part of the tape: pairs of a unit and its history. `pages[band, block]` gets the range that
    belongs to each. If `pages` has no bands, nothing is recorded.
    """
    tape, used = np.empty(0, np.uint32), 0
    begin(grid, dictionary, schedule, memory, seat, canvas)
    for block in range(len(schedule.bounds) - 1):
        advance(grid, dictionary, schedule, memory, seat, block)
        for band in share(grid, seat):
            if len(pages):
                needed = used + 2 * listed(memory.listing, band)
                if needed > len(tape):
                    tape, full = np.empty(4 * needed, np.uint32), tape
                    copy(full, tape[:used])
                pages[band, block, 0] = used
                used += record(memory.listing, band, tape[used:])
                pages[band, block, 1] = used
    for band in share(grid, seat):
        write_code(grid, schedule, memory.listing, band, code)
    return tape[:used]


@kernel
def begin(grid: Grid, dictionary: Dictionary, schedule: Schedule, memory: Forward, seat: Seat, canvas: Floats) -> None:
    if seat.rank == 0:
        for j in range(len(canvas)):
            memory.canvas[grid.cells[j]] = canvas[j]
    meet(seat)
    for band in share(grid, seat):
        copy(memory.canvas[band * grid.pitch :], memory.residual[band, : grid.window])
        watch(grid, schedule, memory, band, np.int64(0))
        measure_drive(grid, dictionary, memory.residual[band], memory.drive[band])
        fill(memory.swing[band], 0.0)
        for position in range(grid.positions[band]):
            fill(memory.potential[band, position], 0.0)
            copy(memory.drive[band, position], memory.earlier_drive[band, position])


@kernel
def advance(grid: Grid, dictionary: Dictionary, schedule: Schedule, memory: Forward, seat: Seat, block: int) -> None:
    """Take every unit through one block."""
    first, last = schedule.bounds[block], schedule.bounds[block + 1]
    for band in share(grid, seat):
        forecast(grid, dictionary, schedule, memory, band, block)
        copy(memory.residual[band], memory.opening[band])
    while True:
        for band in share(grid, seat):
            enlist(grid, dictionary, schedule, memory, band)
        for step in range(first, last):
            pictures = memory.pictures[step % 2]
            for band in share(grid, seat):
                track(schedule, memory, band, step - first)
                step_listed(grid, dictionary, schedule, memory.listing, band, memory.residual[band], pictures[band])
            meet(seat)
            for band in share(grid, seat):
                add_pictures(grid, pictures, band, memory.canvas[band * grid.pitch :], ONE, memory.residual[band])
                watch(grid, schedule, memory, band, step + 1)
        for band in share(grid, seat):
            memory.missed[band] = check(grid, dictionary, schedule, memory, band, last - first)
        meet(seat)
        missed = False
        for band in range(len(memory.missed)):
            missed |= memory.missed[band]
        if not missed:
            break
        for band in share(grid, seat):
            copy(memory.opening[band], memory.residual[band])
    for band in share(grid, seat):
        commit(grid, schedule, memory, band, last - first)


@kernel
def activation(schedule: Schedule, potential: float) -> float:
    nearest_off = min(max(potential, schedule.floor), schedule.ceiling)
    return ZERO if potential == nearest_off else potential - schedule.shrink * nearest_off


@kernel
def progress(schedule: Schedule, steps: int) -> float:
    """How much of the way to a steady drive a silent unit goes in this many steps."""
    return np.float32(1 - (1 - np.float64(schedule.rate)) ** steps)


@kernel
def forecast(grid: Grid, dictionary: Dictionary, schedule: Schedule, memory: Forward, band: int, block: int) -> None:
    """Claim the units that are on, or may come on in this block if their drive keeps its trend."""
    bounds, norms, mirror = schedule.bounds, dictionary.norms, schedule.mirror
    first, last = bounds[block], bounds[block + 1]
    before, long_before = bounds[max(block - 1, 0)], bounds[max(block - 2, 0)]
    gain = progress(schedule, last - first)
    trend = np.float32((last - before) / max(first - long_before, 1))
    caution = np.float32(CAUTION * gain * (last - before) / max(first - before, 1) / 2)
    limit = schedule.ceiling - MARGIN
    for position in range(grid.positions[band]):
        potential, claim = memory.potential[band, position], memory.claim[band, position]
        drive, earlier = memory.drive[band, position], memory.earlier_drive[band, position]
        margin = caution * memory.swing[band, position]
        for f in range(len(norms)):
            start = potential[f]
            steady = start + gain * (drive[f] - start)
            end = steady + gain * trend * (drive[f] - earlier[f])
            reach = max(max(end, mirror * end), max(steady, mirror * steady)) + margin * norms[f]
            claim[f] = max(max(start, mirror * start), reach) - limit
            earlier[f] = drive[f]


@kernel
def enlist(grid: Grid, dictionary: Dictionary, schedule: Schedule, memory: Forward, band: int) -> None:
    listing, count, width = memory.listing, 0, len(dictionary.energy)
    units, claim = listing.units[band], memory.claim[band]
    for start in range(0, grid.positions[band] * width, LANES):
        lanes = positive_lanes(claim, start)
        while lanes:
            units[count] = start + lowest_bit(lanes)
            lanes &= lanes - 1
            count += 1
    index_units(dictionary, listing, band, count)
    for position in range(grid.positions[band]):
        for i in range(listing.starts[band, position], listing.starts[band, position + 1]):
            listing.state[band, i] = memory.potential[band, position, listing.features[band, i]]
    state, amounts, history = listing.state[band], listing.amounts[band], listing.history[band]
    for i in range(count):
        amounts[i] = -activation(schedule, state[i])
        history[i] = 0


@kernel
def step_listed(
    grid: Grid, dictionary: Dictionary, schedule: Schedule, listing: Listing, band: int, residual: Floats, out: Floats
) -> None:
    """One step of the working set. `out` gets minus the picture of its new code."""
    starts, features, history = listing.starts[band], listing.features[band], listing.history[band]
    state, drive, amounts, energy = (
        listing.state[band],
        listing.drive[band],
        listing.amounts[band],
        listing.energy[band],
    )
    analyse(grid, dictionary.tiles, starts, features, residual, drive)
    for i in range(listed(listing, band)):
        state[i] += schedule.rate * (drive[i] - energy[i] * amounts[i] - state[i])
        amounts[i] = -activation(schedule, state[i])
        history[i] = history[i] << 1 | (amounts[i] != 0)
    synthesise(grid, dictionary.tiles, starts, features, amounts, out)


@kernel
def track(schedule: Schedule, memory: Forward, band: int, steps_done: int) -> None:
    """Fold the residual into its mean and extremes over the block."""
    residual, mean, least, most = memory.residual[band], memory.mean[band], memory.least[band], memory.most[band]
    if steps_done == 0:
        copy(residual, mean)
        copy(residual, least)
        copy(residual, most)
        return
    weight = schedule.rate / progress(schedule, steps_done + 1)
    for j in range(len(residual)):
        value = residual[j]
        mean[j] += weight * (value - mean[j])
        least[j] = min(least[j], value)
        most[j] = max(most[j], value)


@kernel
def watch(grid: Grid, schedule: Schedule, memory: Forward, band: int, step: int) -> None:
    if step >= schedule.watched_from:
        residual, total = memory.residual[band], ZERO
        for j in range(owned(grid, band)):
            total += residual[j] * residual[j]
        memory.misfit[band, step - schedule.watched_from] = total


@kernel
def measure_drive(grid: Grid, dictionary: Dictionary, window: Floats, out: Floats) -> None:
    """`out = Phi^T window`, for every unit."""
    for panel in range(len(dictionary.panels)):
        for position in range(0, len(grid.corners), PANEL_POSITIONS):
            corners, target = grid.corners[position:], out[position, panel * PANEL :]
            project(window, corners, grid.taps, len(grid.taps), dictionary.panels[panel], target, out.shape[1])


@kernel
def check(grid: Grid, dictionary: Dictionary, schedule: Schedule, memory: Forward, band: int, steps: int) -> bool:
    """Could a unit outside the working set have come on? Claims those, and any that came close, for another try."""
    least, most, swing = memory.least[band], memory.most[band], memory.swing[band]
    for j in range(len(most)):
        most[j] = (most[j] - least[j]) * (most[j] - least[j])
    analyse(grid, dictionary.tiles, memory.one_each, memory.all_ones, most, swing)
    measure_drive(grid, dictionary, memory.mean[band], memory.drive[band])

    gain, norms, mirror, missed = progress(schedule, steps), dictionary.norms, schedule.mirror, 0
    bend = gain / (ONE - progress(schedule, steps - 1))
    for position in range(grid.positions[band]):
        potential, drive = memory.potential[band, position], memory.drive[band, position]
        claim = memory.claim[band, position]
        swing[position] = np.sqrt(swing[position])
        unit_bow = bend * swing[position]
        for f in range(len(norms)):
            start, rise, bow = potential[f], gain * (drive[f] - potential[f]), unit_bow * norms[f]
            end, spare = start + rise, max(bow - abs(rise), ZERO)
            peak = max(max(start, mirror * start), max(end, mirror * end)) + spare * spare / (
                np.float32(4) * bow + TINY
            )
            missed += (peak > schedule.ceiling) & (claim[f] <= 0)
            claim[f] = max(claim[f], peak + RETRY_CAUTION * bow - schedule.ceiling)
    return missed > 0


@kernel
def commit(grid: Grid, schedule: Schedule, memory: Forward, band: int, steps: int) -> None:
    listing, gain = memory.listing, progress(schedule, steps)
    for position in range(grid.positions[band]):
        potential, drive = memory.potential[band, position], memory.drive[band, position]
        for f in range(len(potential)):
            potential[f] += gain * (drive[f] - potential[f])
        for i in range(listing.starts[band, position], listing.starts[band, position + 1]):
            potential[listing.features[band, i]] = listing.state[band, i]


@kernel
def record(listing: Listing, band: int, tape: Indices) -> int:
    """Write down the units that were on at any time in the block. Returns the length used."""
    units, history, used = listing.units[band], listing.history[band], 0
    for i in range(listed(listing, band)):
        tape[used], tape[used + 1] = units[i], history[i]
        used += 2 * (history[i] != 0)
    return used


@kernel
def write_code(grid: Grid, schedule: Schedule, listing: Listing, band: int, code: Floats) -> None:
    for position in range(grid.positions[band]):
        for i in range(listing.starts[band, position], listing.starts[band, position + 1]):
            if listing.history[band, i] & 1 and listing.features[band, i] < len(code):
                code[listing.features[band, i], grid.places[band, position]] = -listing.amounts[band, i]
