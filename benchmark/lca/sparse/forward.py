"""The forward pass: step a working set through a block, check that no other unit came on, and go on to the next."""

from typing import NamedTuple, Self

import numpy as np

from lcabench.benchmark.lca.dynamics import WATCHED_STEPS
from lcabench.benchmark.lca.sparse import outsiders
from lcabench.benchmark.lca.sparse.bands import (
    ZERO,
    Listing,
    add_pictures,
    analyse,
    copy,
    fill,
    index_units,
    listed,
    owned,
    share,
    synthesise,
)
from lcabench.benchmark.lca.sparse.layout import Dictionary, Floats, Grid, Indices, Integers, aligned
from lcabench.benchmark.lca.sparse.outsiders import MISSED, OVERFLOWED, PROVEN, Outsiders
from lcabench.benchmark.lca.sparse.schedule import Schedule
from lcabench.benchmark.native.simd import WORD, kernel, lowest_bit, positive_bits, sum_of_squares
from lcabench.benchmark.native.team import Seat, meet


class Forward(NamedTuple):
    """Working memory for one sample at a time."""

    listing: Listing
    outsiders: Outsiders
    canvas: Floats
    pictures: Floats  # `-Phi a` from each band's own units; two sets in turn, so that threads meet only once a step
    residual: Floats  # in each band's window
    opening: Floats  # the residual at the start of the block
    verdicts: Integers
    misfit: Floats  # (band, watched step): its part of `|residual|^2`

    @classmethod
    def allocate(cls, grid: Grid, dictionary: Dictionary) -> Self:
        return cls(
            listing=Listing.allocate(grid, dictionary),
            outsiders=Outsiders.allocate(grid, dictionary),
            canvas=grid.canvas(),
            pictures=grid.windows(2),
            residual=grid.windows(),
            opening=grid.windows(),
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

    Returns this thread's part of the tape: pairs of a unit and its history. `pages[band, block]` gets the range of it
    that belongs to each. If `pages` has no bands, nothing is recorded.
    """
    tape, used = np.empty(0, np.uint32), 0
    _begin(grid, dictionary, memory, seat, canvas)
    for block in range(len(schedule.bounds) - 1):
        if _advance(grid, dictionary, schedule, memory, seat, block) == OVERFLOWED:
            fill(memory.misfit[0], np.float32(np.inf))
            break
        for band in share(grid, seat) if len(pages) else range(0):
            needed = used + 2 * listed(memory.listing, band)
            if needed > len(tape):
                tape, full = np.empty(4 * needed, np.uint32), tape
                copy(full, tape[:used])
            pages[band, block, 0] = used
            used += _record(memory.listing, band, tape[used:])
            pages[band, block, 1] = used
    for band in share(grid, seat):
        _write_code(grid, memory.listing, band, code)
    return tape[:used]


@kernel
def _begin(grid: Grid, dictionary: Dictionary, memory: Forward, seat: Seat, canvas: Floats) -> None:
    for j in range(len(canvas) * seat.rank // seat.size, len(canvas) * (seat.rank + 1) // seat.size):
        memory.canvas[grid.cells[j]] = canvas[j]
    meet(seat)
    for band in share(grid, seat):
        copy(memory.canvas[band * grid.pitch :], memory.residual[band, : grid.window])
        fill(memory.misfit[band], ZERO)
        outsiders.reset(grid, dictionary, memory.outsiders, band, memory.residual[band])


@kernel
def _advance(grid: Grid, dictionary: Dictionary, schedule: Schedule, memory: Forward, seat: Seat, block: int) -> int:
    """Take every unit through one block, as many times as it takes to miss none."""
    first, last = schedule.bounds[block], schedule.bounds[block + 1]
    for band in share(grid, seat):
        outsiders.forecast(grid, dictionary.norms, schedule, memory.outsiders, band, block)
        copy(memory.residual[band], memory.opening[band])
    verdict = MISSED
    while verdict == MISSED:
        for band in share(grid, seat):
            _enlist(dictionary, schedule, memory.listing, memory.outsiders, band)
            copy(memory.opening[band], memory.residual[band])
        for step in range(first, last):
            pictures = memory.pictures[step % 2]
            for band in share(grid, seat):
                outsiders.track(schedule, memory.outsiders, band, memory.residual[band], step - first)
                _step(grid, dictionary.tiles, schedule, memory.listing, band, memory.residual[band], pictures[band])
            meet(seat)
            for band in share(grid, seat):
                residual, watched = memory.residual[band], step + 1 - schedule.watched_from
                copy(memory.canvas[band * grid.pitch :], residual[: grid.window])
                add_pictures(grid, pictures, band, residual)
                if watched >= 0:
                    memory.misfit[band, watched] = sum_of_squares(residual, owned(grid, band))
        for band in share(grid, seat):
            memory.verdicts[band] = outsiders.check(grid, dictionary, schedule, memory.outsiders, band, last - first)
        meet(seat)
        verdict = PROVEN
        for band in range(len(memory.verdicts)):
            verdict = max(verdict, memory.verdicts[band])
    for band in share(grid, seat):
        outsiders.commit(schedule, memory.outsiders, memory.listing, band, last - first)
    return verdict


@kernel
def _enlist(dictionary: Dictionary, schedule: Schedule, listing: Listing, others: Outsiders, band: int) -> None:
    """Make the claimed units the working set."""
    units, claim, potential, count = listing.units[band], others.claim[band], others.potential[band].flat, 0
    for start in range(0, len(units), WORD):
        bits = positive_bits(claim, start)
        while bits:
            units[count] = start + lowest_bit(bits)
            bits &= bits - 1
            count += 1
    index_units(dictionary, listing, band, count)
    state, amounts = listing.state[band], listing.amounts[band]
    for i in range(count):
        state[i] = potential[units[i]]
    for i in range(count):
        amounts[i] = -_activation(schedule, state[i])
    fill(listing.history[band, :count], 0)


@kernel
def _step(
    grid: Grid, tiles: Floats, schedule: Schedule, listing: Listing, band: int, residual: Floats, picture: Floats
) -> None:
    """One step of a band's working set. `picture` gets minus `Phi` of its new code."""
    starts, features, history = listing.starts[band], listing.features[band], listing.history[band]
    state, drive, amounts = listing.state[band], listing.drive[band], listing.amounts[band]
    energy = listing.energy[band]
    analyse(grid, tiles, starts, features, residual, drive)
    for i in range(listed(listing, band)):
        potential = state[i] + schedule.rate * (drive[i] - energy[i] * amounts[i] - state[i])
        activation = _activation(schedule, potential)
        state[i], amounts[i], history[i] = potential, -activation, history[i] << 1 | (activation != 0)
    synthesise(grid, tiles, starts, features, amounts, picture)


@kernel
def _activation(schedule: Schedule, potential: np.float32) -> np.float32:
    nearest_off = min(max(potential, schedule.floor), schedule.ceiling)
    return ZERO if potential == nearest_off else potential - schedule.shrink * nearest_off


@kernel
def _record(listing: Listing, band: int, tape: Indices) -> int:
    """Write down the units that were on at any time in the block. Returns the length used."""
    units, history, used = listing.units[band], listing.history[band], 0
    for i in range(listed(listing, band)):
        tape[used], tape[used + 1] = units[i], history[i]
        used += 2 * (history[i] != 0)
    return used


@kernel
def _write_code(grid: Grid, listing: Listing, band: int, code: Floats) -> None:
    for position in range(grid.places.shape[1]):
        for i in range(listing.starts[band, position], listing.starts[band, position + 1]):
            if listing.history[band, i] & 1:
                code[listing.features[band, i], grid.places[band, position]] = -listing.amounts[band, i]
