"""The working set, which is taken through a block step by step.

`Phi` is linear, so the residual and the drives are found in full once a block. Each later step adds only the effect of
the code's change.
"""

from typing import NamedTuple, Self

import numpy as np

from lcabench.benchmark.lca.sparse import rounding
from lcabench.benchmark.lca.sparse.bands import (
    BIT,
    ZERO,
    UnitList,
    add_pictures,
    analyse,
    copy,
    fill,
    listed,
    share,
    synthesise,
)
from lcabench.benchmark.lca.sparse.layout import Dictionary, Floats, Grid, aligned
from lcabench.benchmark.lca.sparse.rounding import Rounded
from lcabench.benchmark.lca.sparse.schedule import Schedule
from lcabench.benchmark.runtime.native.simd import MULTIPLIES_PAIRS, kernel
from lcabench.benchmark.runtime.native.team import Seat, meet


class WorkingSet(NamedTuple):
    """The first axis is the band."""

    listing: UnitList
    rounded: Rounded
    opening_drive: Floats  # of each listed unit, at the start of the block
    code: Floats  # of each listed unit, as painted so far
    pictures: Floats  # what a band's own units have added to the residual
    change: Floats  # what all units have added to it, in a band's window

    @classmethod
    def allocate(cls, grid: Grid, dictionary: Dictionary) -> Self:
        listing, pictures = UnitList.allocate(grid, dictionary), grid.windows()
        opening_drive, code = aligned(2, *listing.units.shape)
        change = grid.windows() if len(grid.places) > 1 else pictures
        return cls(listing, Rounded.allocate(grid, listing), opening_drive, code, pictures, change)


@kernel
def begin(
    grid: Grid,
    dictionary: Dictionary,
    schedule: Schedule,
    working: WorkingSet,
    band: int,
    potential: Floats,
    residual: Floats,
) -> None:
    """Start a block with the units just listed, from every unit's `potential`."""
    listing, count = working.listing, listed(working.listing, band)
    units, state, drive = listing.units[band], listing.state[band], listing.drive[band, :count]
    for i in range(count):
        state[i] = potential.flat[units[i]]
    _threshold(schedule, state, working.code[band, :count])
    fill(listing.history[band, :count], 0)
    fill(working.pictures[band], ZERO)
    fill(drive, ZERO)
    analyse(grid, dictionary.tiles, listing.starts[band], listing.features[band], residual, drive)
    copy(drive, working.opening_drive[band, :count])
    rounding.begin(dictionary, schedule, listing, working.rounded, band)


@kernel
def step(schedule: Schedule, working: WorkingSet, band: int) -> None:
    """Move the potentials, leaving in `amounts` how far each unit's code has fallen below what is painted."""
    listing, code, opening_drive = working.listing, working.code[band], working.opening_drive[band]
    state, drive, amounts = listing.state[band], listing.drive[band], listing.amounts[band]
    energy, history = listing.energy[band], listing.history[band]
    for i in range(listed(listing, band)):
        potential = state[i] + schedule.rate * (drive[i] + energy[i] * code[i] - state[i])
        activation = _activation(schedule, potential)
        state[i], amounts[i], drive[i] = potential, code[i] - activation, opening_drive[i]
        history[i] = history[i] << BIT | np.uint64(activation != 0)


@kernel
def paint_change(grid: Grid, dictionary: Dictionary, working: WorkingSet, seat: Seat) -> None:
    """Bring `change` up to date with the last step."""
    listing = working.listing
    for band in share(grid, seat):
        amounts, code, picture = listing.amounts[band], working.code[band], working.pictures[band]
        if not (MULTIPLIES_PAIRS and rounding.synthesise(grid, dictionary, listing, working.rounded, band, picture)):
            synthesise(grid, dictionary.tiles, listing.starts[band], listing.features[band], amounts, picture)
        for i in range(listed(listing, band)):
            code[i] -= amounts[i]
    if len(grid.places) > 1:
        meet(seat)
        for band in share(grid, seat):
            fill(working.change[band], ZERO)
            add_pictures(grid, working.pictures, band, working.change[band])
        meet(seat)


@kernel
def feel_change(grid: Grid, dictionary: Dictionary, working: WorkingSet, band: int) -> None:
    """Bring the drives up to date with `change`."""
    listing, change = working.listing, working.change[band]
    if not (MULTIPLIES_PAIRS and rounding.analyse(grid, dictionary, listing, working.rounded, band, change)):
        analyse(grid, dictionary.tiles, listing.starts[band], listing.features[band], change, listing.drive[band])


@kernel
def paint_afresh(grid: Grid, tiles: Floats, schedule: Schedule, working: WorkingSet, band: int) -> None:
    """End a block with the exact code, and minus `Phi` of it in `pictures`."""
    listing, code = working.listing, working.code[band, : listed(working.listing, band)]
    amounts, picture = listing.amounts[band], working.pictures[band]
    _threshold(schedule, listing.state[band], code)
    for i in range(len(code)):
        amounts[i] = -code[i]
    fill(picture, ZERO)
    synthesise(grid, tiles, listing.starts[band], listing.features[band], amounts, picture)


@kernel
def _threshold(schedule: Schedule, potentials: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = _activation(schedule, potentials[i])


@kernel
def _activation(schedule: Schedule, potential: np.float32) -> np.float32:
    nearest_off = min(max(potential, schedule.floor), schedule.ceiling)
    return ZERO if potential == nearest_off else potential - schedule.shrink * nearest_off
