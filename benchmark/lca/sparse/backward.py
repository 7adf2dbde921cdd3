"""The exact gradient of the unrolled steps, from the forward pass's tape.

Each step back decays the adjoint `p` and changes it by some `delta`, which is zero wherever the unit was off. Its
picture `Phi p` obeys the same rule, `keep * picture + Phi delta`, so only the units that were on are ever painted.
"""

from typing import NamedTuple, Self

import numpy as np

from lcabench.benchmark.lca.sparse.bands import (
    BIT,
    ENTRY,
    ONE,
    ZERO,
    UnitList,
    add_pictures,
    analyse,
    fill,
    index_units,
    listed,
    owned,
    share,
    synthesise,
)
from lcabench.benchmark.lca.sparse.layout import Dictionary, Floats, Grid, Indices, Integers, aligned
from lcabench.benchmark.lca.sparse.schedule import Schedule
from lcabench.benchmark.runtime.native.simd import kernel
from lcabench.benchmark.runtime.native.team import Seat, meet


class Backward(NamedTuple):
    """Working memory for one sample at a time."""

    listing: UnitList
    adjoint: Floats  # (band, unit): every unit's `p` between blocks
    changes: Floats  # `Phi delta` from each band's own units; two sets in turn, so that threads meet only once a step
    picture: Floats  # in each band's window
    total: Floats  # the canvas on which the pictures add up

    @classmethod
    def allocate(cls, grid: Grid, dictionary: Dictionary) -> Self:
        listing = UnitList.allocate(grid, dictionary)
        return cls(listing, aligned(*listing.units.shape), grid.windows(2), grid.windows(), grid.canvas())


def pull_back(
    grid: Grid,
    dictionary: Dictionary,
    schedule: Schedule,
    memory: Backward,
    seat: Seat,
    cotangent: Floats,
    tape: Indices,
    pages: Integers,
    gradient: Floats,
) -> None:
    """Write one sample's gradient with respect to its canvas, given that with respect to its code."""
    for band in share(grid, seat):
        fill(memory.adjoint[band], ZERO)
        fill(memory.picture[band], ZERO)
        fill(memory.total[band * grid.pitch :][: owned(grid, band)], ZERO)
    for block in range(len(schedule.bounds) - 2, -1, -1):
        for band in share(grid, seat):
            _enlist(dictionary, memory, band, tape[pages[band, block, 0] : pages[band, block, 1]])
        _retreat(grid, dictionary.tiles, schedule, memory, seat, block, cotangent)
    meet(seat)
    for j in range(len(gradient) * seat.rank // seat.size, len(gradient) * (seat.rank + 1) // seat.size):
        gradient[j] = schedule.rate * memory.total[grid.cells[j]]


@kernel
def _enlist(dictionary: Dictionary, memory: Backward, band: int, page: Indices) -> None:
    listing, count = memory.listing, len(page) // ENTRY
    for i in range(count):
        unit, low, high = page[ENTRY * i], page[ENTRY * i + 1], page[ENTRY * i + 2]
        listing.units[band, i], listing.history[band, i] = unit, np.uint64(high) << 32 | low
        listing.state[band, i] = memory.adjoint[band, unit]
    index_units(dictionary, listing, band, count)


@kernel
def _retreat(
    grid: Grid, tiles: Floats, schedule: Schedule, memory: Backward, seat: Seat, block: int, cotangent: Floats
) -> None:
    """Take the adjoint back through one block."""
    listing, keep, decay = memory.listing, ONE - schedule.rate, ONE
    for step in range(schedule.bounds[block + 1] - 1, schedule.bounds[block] - 1, -1):
        changes = memory.changes[step % 2]
        for band in share(grid, seat):
            starts, features = listing.starts[band], listing.features[band]
            if step == schedule.bounds[-1] - 1:
                _seed(grid, listing, band, cotangent)
            else:
                fill(listing.drive[band, : listed(listing, band)], ZERO)
                analyse(grid, tiles, starts, features, memory.picture[band], listing.drive[band])
                _step(schedule, listing, band)
            fill(changes[band], ZERO)
            synthesise(grid, tiles, starts, features, listing.amounts[band], changes[band])
        meet(seat)
        for band in share(grid, seat):
            picture, total = memory.picture[band], memory.total[band * grid.pitch :]
            _scale(picture, keep)
            add_pictures(grid, changes, band, picture)
            for j in range(owned(grid, band)):
                total[j] += picture[j]
        decay *= keep
    for band in share(grid, seat):
        _scale(memory.adjoint[band], decay)
        for i in range(listed(listing, band)):
            memory.adjoint[band, listing.units[band, i]] = listing.state[band, i]


@kernel
def _seed(grid: Grid, listing: UnitList, band: int, cotangent: Floats) -> None:
    """The adjoint starts as the cotangent of the units that ended on."""
    for position in range(grid.places.shape[1]):
        for i in range(listing.starts[band, position], listing.starts[band, position + 1]):
            start = cotangent[listing.features[band, i], grid.places[band, position]]
            listing.state[band, i] = listing.amounts[band, i] = start if listing.history[band, i] & BIT else ZERO
            listing.history[band, i] >>= BIT


@kernel
def _step(schedule: Schedule, listing: UnitList, band: int) -> None:
    state, drive, amounts = listing.state[band], listing.drive[band], listing.amounts[band]
    energy, history, keep = listing.energy[band], listing.history[band], ONE - schedule.rate
    for i in range(listed(listing, band)):
        delta = schedule.rate * (energy[i] * state[i] - drive[i]) if history[i] & BIT else ZERO
        state[i], amounts[i], history[i] = keep * state[i] + delta, delta, history[i] >> BIT


@kernel
def _scale(values: Floats, factor: np.float32) -> None:
    for j in range(len(values)):
        values[j] *= factor
