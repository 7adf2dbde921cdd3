"""The forward pass: step a working set through a block, check that no other unit came on, and go on to the next."""

from typing import NamedTuple, Self

import numpy as np

from lcabench.benchmark.lca.dynamics import WATCHED_STEPS
from lcabench.benchmark.lca.sparse import idle_units, working_set
from lcabench.benchmark.lca.sparse.bands import ENTRY, ZERO, UnitList, add_pictures, copy, fill, listed, owned, share
from lcabench.benchmark.lca.sparse.idle_units import MISSED, OVERFLOWED, PROVEN, IdleUnits
from lcabench.benchmark.lca.sparse.layout import Dictionary, Floats, Grid, Indices, Integers, aligned
from lcabench.benchmark.lca.sparse.schedule import Schedule
from lcabench.benchmark.lca.sparse.working_set import WorkingSet
from lcabench.benchmark.runtime.native.simd import kernel, squared_sum
from lcabench.benchmark.runtime.native.team import Seat, meet


class Forward(NamedTuple):
    """Working memory for one sample at a time."""

    working: WorkingSet
    idle: IdleUnits
    canvas: Floats
    residual: Floats  # in each band's window, at the start of the block
    verdicts: Integers
    misfit: Floats  # (band, watched step): its part of `|residual|^2`

    @classmethod
    def allocate(cls, grid: Grid, dictionary: Dictionary) -> Self:
        return cls(
            working=WorkingSet.allocate(grid, dictionary),
            idle=IdleUnits.allocate(grid, dictionary),
            canvas=grid.canvas(),
            residual=grid.windows(),
            verdicts=np.zeros(len(grid.places), np.int64),
            misfit=aligned(len(grid.places), WATCHED_STEPS),
        )


def solve(
    grid: Grid,
    dictionary: Dictionary,
    schedule: Schedule,
    memory: Forward,
    seat: Seat,
    canvas: Floats,
    code: Floats,
    pages: Integers,
) -> Indices:
    """Write one sample's code into `code`, which holds zeros and is shaped (feature, position).

    Returns this thread's part of the tape. `pages[band, block]` gets the range of it
    that belongs to each. If `pages` has no bands, nothing is recorded.
    """
    tape, used, listing = np.empty(0, np.uint32), 0, memory.working.listing
    _begin(grid, dictionary, memory, seat, canvas)
    for block in range(len(schedule.bounds) - 1):
        first, last = schedule.bounds[block], schedule.bounds[block + 1]
        for band in share(grid, seat):
            idle_units.forecast(grid, dictionary.norms, schedule, memory.idle, band, block)
        verdict = MISSED
        while verdict == MISSED:
            verdict = _attempt(grid, dictionary, schedule, memory, seat, first, last)
        if verdict == OVERFLOWED:
            fill(memory.misfit[0], np.float32(np.inf))
            break
        _finish(grid, dictionary, schedule, memory, seat, first, last)
        for band in share(grid, seat) if len(pages) else range(0):
            needed = used + ENTRY * listed(listing, band)
            if needed > len(tape):
                tape, full = np.empty(4 * needed, np.uint32), tape
                copy(full, tape[:used])
            pages[band, block, 0] = used
            used += _record(listing, band, tape[used:])
            pages[band, block, 1] = used
    for band in share(grid, seat):
        _write_code(grid, listing, band, memory.working.code[band], code)
    return tape[:used]


@kernel
def _begin(grid: Grid, dictionary: Dictionary, memory: Forward, seat: Seat, canvas: Floats) -> None:
    for j in range(len(canvas) * seat.rank // seat.size, len(canvas) * (seat.rank + 1) // seat.size):
        memory.canvas[grid.cells[j]] = canvas[j]
    meet(seat)
    for band in share(grid, seat):
        copy(memory.canvas[band * grid.pitch :], memory.residual[band, : grid.window])
        fill(memory.misfit[band], ZERO)
        idle_units.reset(grid, dictionary, memory.idle, band, memory.residual[band])


@kernel
def _attempt(
    grid: Grid, dictionary: Dictionary, schedule: Schedule, memory: Forward, seat: Seat, first: int, last: int
) -> int:
    """Step the claimed units through the block, and give the team's verdict on the others."""
    working, idle, steps = memory.working, memory.idle, last - first
    for band in share(grid, seat):
        idle_units.give_up_claimed(grid, dictionary, idle, working.listing, band)
        working_set.begin(grid, dictionary, schedule, working, band, idle.potential[band], memory.residual[band])
        working_set.step(schedule, working, band)
    for done in range(1, steps):
        working_set.paint_change(grid, dictionary, working, seat)
        for band in share(grid, seat):
            _watch(grid, schedule, memory, band, first + done)
            idle_units.track(schedule, idle, band, working.change[band], done, steps)
            working_set.feel_change(grid, dictionary, working, band)
            working_set.step(schedule, working, band)
    for band in share(grid, seat):
        memory.verdicts[band] = idle_units.check(grid, dictionary, schedule, idle, band, memory.residual[band], steps)
    meet(seat)
    verdict = PROVEN
    for each in memory.verdicts:
        verdict = max(verdict, each)
    for band in share(grid, seat) if verdict == MISSED else range(0):
        idle_units.claim_missed(grid, dictionary.norms, schedule, idle, band, steps)
    meet(seat)
    return verdict


@kernel
def _finish(
    grid: Grid, dictionary: Dictionary, schedule: Schedule, memory: Forward, seat: Seat, first: int, last: int
) -> None:
    """Move every potential, and the residual, to the end of the block."""
    for band in share(grid, seat):
        idle_units.commit(schedule, memory.idle, memory.working.listing, band, last - first)
        working_set.paint_afresh(grid, dictionary.tiles, schedule, memory.working, band)
    meet(seat)
    for band in share(grid, seat):
        copy(memory.canvas[band * grid.pitch :], memory.residual[band, : grid.window])
        add_pictures(grid, memory.working.pictures, band, memory.residual[band])
        fill(memory.working.change[band], ZERO)
        _watch(grid, schedule, memory, band, last)
    meet(seat)


@kernel
def _watch(grid: Grid, schedule: Schedule, memory: Forward, band: int, steps_done: int) -> None:
    watched, change = steps_done - schedule.watched_from, memory.working.change[band]
    if watched >= 0:
        memory.misfit[band, watched] = squared_sum(memory.residual[band], change, owned(grid, band))


@kernel
def _record(listing: UnitList, band: int, tape: Indices) -> int:
    """Write down the units that were on at any time in the block. Returns the length used."""
    units, history, used = listing.units[band], listing.history[band], 0
    for i in range(listed(listing, band)):
        tape[used], tape[used + 1], tape[used + 2] = units[i], history[i], history[i] >> 32
        used += ENTRY * (history[i] != 0)
    return used


@kernel
def _write_code(grid: Grid, listing: UnitList, band: int, values: Floats, code: Floats) -> None:
    for position in range(grid.places.shape[1]):
        for i in range(listing.starts[band, position], listing.starts[band, position + 1]):
            if values[i] != 0:
                code[listing.features[band, i], grid.places[band, position]] = values[i]
