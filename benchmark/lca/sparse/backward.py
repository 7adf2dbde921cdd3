"""The exact gradient of the unrolled steps, from the forward pass's tape.

Each step back decays the adjoint `p` and changes it by some `delta`, which is zero wherever the unit was off. Its
picture `Phi p` obeys the same rule, `keep * picture + Phi delta`, so only the units that were on are ever painted.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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
from lcabench.benchmark.lca.sparse.team import Seat, meet

ZERO, ONE = np.float32(0), np.float32(1)


class Backward(NamedTuple):
    """Working memory for one sample. The first axis is the band."""

    listing: Listing
    total: Floats  # the sum of the pictures so far: a flat canvas, without bands
    changes: Floats  # `Phi delta` from the band's own units; two sets, so that threads meet only once a step
    picture: Floats
    adjoint: Floats  # (band, unit)

    @classmethod
    def allocate(cls, grid: Grid, dictionary: Dictionary) -> "Backward":
        listing = Listing.allocate(grid, dictionary)
        total = aligned((len(grid.positions) - 1) * grid.pitch + grid.window)
        return cls(listing, total, windows(grid, 2), windows(grid), aligned(*listing.units.shape))


@kernel
def pull_back(
    grid: Grid,
    dictionary: Dictionary,
    schedule: Schedule,
    memory: Backward,
    seat: Seat,
    cotangent: Floats,
    tape: Indices,
    pages: NDArray[np.int64],
    gradient: Floats,
) -> None:
    """Write one sample's gradient with respect to its canvas, given that with respect to its code."""
    listing, bounds, keep = memory.listing, schedule.bounds, ONE - schedule.rate
    for band in share(grid, seat):
        fill(memory.picture[band], 0.0)
        fill(memory.adjoint[band], 0.0)
        fill(memory.total[band * grid.pitch :][: owned(grid, band)], 0.0)
    for block in range(len(bounds) - 2, -1, -1):
        first, last = bounds[block], bounds[block + 1]
        for band in share(grid, seat):
            replay(dictionary, memory, band, tape[pages[band, block, 0] : pages[band, block, 1]])
        for step in range(last - 1, first - 1, -1):
            changes = memory.changes[step % 2]
            for band in share(grid, seat):
                starts, features = listing.starts[band], listing.features[band]
                if step == bounds[-1] - 1:
                    seed(grid, listing, band, cotangent)
                else:
                    analyse(grid, dictionary.tiles, starts, features, memory.picture[band], listing.drive[band])
                    step_back(schedule, listing, band)
                synthesise(grid, dictionary.tiles, starts, features, listing.amounts[band], changes[band])
            meet(seat)
            for band in share(grid, seat):
                picture, total = memory.picture[band], memory.total[band * grid.pitch :]
                for j in range(len(picture)):
                    picture[j] *= keep
                add_pictures(grid, changes, band, picture, ONE, picture)
                for j in range(owned(grid, band)):
                    total[j] += picture[j]
        for band in share(grid, seat):
            commit(memory, band, np.float32(np.float64(keep) ** (last - first)))
    meet(seat)
    for j in range(len(gradient) * seat.rank // seat.size, len(gradient) * (seat.rank + 1) // seat.size):
        gradient[j] = schedule.rate * memory.total[grid.cells[j]]
    meet(seat)


@kernel
def replay(dictionary: Dictionary, memory: Backward, band: int, page: Indices) -> None:
    listing, count = memory.listing, len(page) // 2
    for i in range(count):
        listing.units[band, i], listing.history[band, i] = page[2 * i], page[2 * i + 1]
        listing.state[band, i] = memory.adjoint[band, page[2 * i]]
    index_units(dictionary, listing, band, count)


@kernel
def seed(grid: Grid, listing: Listing, band: int, cotangent: Floats) -> None:
    """The last step: the adjoint starts as the cotangent of the units that ended on."""
    for position in range(grid.positions[band]):
        for i in range(listing.starts[band, position], listing.starts[band, position + 1]):
            on = listing.history[band, i] & 1 and listing.features[band, i] < len(cotangent)
            listing.state[band, i] = cotangent[listing.features[band, i], grid.places[band, position]] if on else ZERO
            listing.amounts[band, i] = listing.state[band, i]
            listing.history[band, i] >>= 1


@kernel
def step_back(schedule: Schedule, listing: Listing, band: int) -> None:
    state, drive, amounts, energy = (
        listing.state[band],
        listing.drive[band],
        listing.amounts[band],
        listing.energy[band],
    )
    history, keep = listing.history[band], ONE - schedule.rate
    for i in range(listed(listing, band)):
        delta = schedule.rate * (energy[i] * state[i] - drive[i])
        amounts[i] = delta if history[i] & 1 else ZERO
        state[i] = keep * state[i] + amounts[i]
        history[i] >>= 1


@kernel
def commit(memory: Backward, band: int, decay: float) -> None:
    listing, adjoint = memory.listing, memory.adjoint[band]
    for unit in range(len(adjoint)):
        adjoint[unit] *= decay
    for i in range(listed(listing, band)):
        adjoint[listing.units[band, i]] = listing.state[band, i]
