"""What both passes do with a band: list units, apply `Phi` and its transpose to them, and add up the windows."""

from typing import NamedTuple

import numba
import numpy as np

from lcabench.benchmark.lca.sparse.layout import Dictionary, Floats, Grid, Indices, aligned
from lcabench.benchmark.lca.sparse.simd import LANES, gather_tile, scatter_tile
from lcabench.benchmark.lca.sparse.team import Seat

# Without reference counts, which threads would fight over, and without assuming that values are finite.
kernel = numba.njit(
    _nrt=False,
    error_model="numpy",
    fastmath={"contract", "nsz", "reassoc"},
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)


class Listing(NamedTuple):
    """Each band's working set, in order of position. A unit's number is `position * features + feature`."""

    starts: Indices  # (band, position): where its units begin in the lists
    units: Indices
    features: Indices
    energy: Floats
    state: Floats  # `u` going forward, `p` going backward
    drive: Floats  # what `analyse` found
    amounts: Floats  # what `synthesise` is to paint
    history: Indices  # a bit for each step of the block, set if it left the unit on

    @classmethod
    def allocate(cls, grid: Grid, dictionary: Dictionary) -> "Listing":
        bands, positions = grid.places.shape
        shape = bands, positions * len(dictionary.energy)
        units, features, history = aligned(3, *shape, dtype=np.uint32)
        energy, state, drive, amounts = aligned(4, *shape)
        starts = aligned(bands, positions + 1, dtype=np.uint32)
        return cls(starts, units, features, energy, state, drive, amounts, history)


def windows(grid: Grid, *count: int) -> Floats:
    """One window per band, with room for the idle lanes of a patch's last vector."""
    return aligned(*count, len(grid.positions), grid.window + LANES)


@kernel
def share(grid: Grid, seat: Seat) -> range:
    """The bands that this thread looks after."""
    bands = len(grid.positions)
    return range(bands * seat.rank // seat.size, bands * (seat.rank + 1) // seat.size)


@kernel
def owned(grid: Grid, band: int) -> int:
    """The length of a band's window up to where the next one begins."""
    return grid.window if band == len(grid.positions) - 1 else grid.pitch


@kernel
def listed(listing: Listing, band: int) -> int:
    return np.int64(listing.starts[band, -1])


@kernel
def index_units(dictionary: Dictionary, listing: Listing, band: int, count: int) -> None:
    """Complete a band's listing from its first `count` units."""
    units, features, energy = listing.units[band], listing.features[band], listing.energy[band]
    starts, width, i = listing.starts[band], len(dictionary.energy), 0
    for position in range(len(starts) - 1):
        while i < count and units[i] < (position + 1) * width:
            features[i] = units[i] - position * width
            energy[i] = dictionary.energy[features[i]]
            i += 1
        starts[position + 1] = i


@kernel
def analyse(grid: Grid, tiles: Floats, starts: Indices, features: Indices, window: Floats, out: Floats) -> None:
    """`out = Phi^T window`, for the listed units."""
    positions, size = len(starts) - 1, grid.offsets.shape[1]
    fill(out[: starts[-1]], 0.0)
    for tile in range(len(tiles)):
        gather_tile(window, out, tiles[tile], grid.offsets[tile], size, grid.corners, positions, starts, features)


@kernel
def synthesise(grid: Grid, tiles: Floats, starts: Indices, features: Indices, amounts: Floats, out: Floats) -> None:
    """`out = Phi amounts`, for the listed units."""
    positions, size = len(starts) - 1, grid.offsets.shape[1]
    fill(out, 0.0)
    for tile in range(len(tiles)):
        scatter_tile(out, amounts, tiles[tile], grid.offsets[tile], size, grid.corners, positions, starts, features)


@kernel
def add_pictures(grid: Grid, pictures: Floats, band: int, base: Floats, scale: float, out: Floats) -> None:
    """`out = scale * base +` whatever any band has painted inside this band's window."""
    own = pictures[band]
    for j in range(grid.window):
        out[j] = scale * base[j] + own[j]
    reach = (grid.window - 1) // grid.pitch
    for other in range(max(band - reach, 0), min(band + reach + 1, len(pictures))):
        if other != band:
            shift = (other - band) * grid.pitch
            source, target = pictures[other, max(-shift, 0) :], out[max(shift, 0) :]
            for j in range(grid.window - abs(shift)):
                target[j] += source[j]


@kernel
def fill(values: Floats, value: float) -> None:
    for j in range(len(values)):
        values[j] = value


@kernel
def copy(source: Floats, target: Floats) -> None:
    for j in range(len(target)):
        target[j] = source[j]
