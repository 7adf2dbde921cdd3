"""What both passes do with a band: list units, apply `Phi` and its transpose, and add up overlapping windows."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.lca.sparse.layout import Dictionary, Floats, Grid, Indices, aligned
from lcabench.benchmark.lca.sparse.products import PANEL, PANEL_POSITIONS, gather, project, scatter
from lcabench.benchmark.runtime.native.simd import kernel, large_kernel
from lcabench.benchmark.runtime.native.team import Seat

ZERO, ONE = np.float32(0), np.float32(1)  # numba would widen a plain number, and the arithmetic with it, to 64 bits
BIT = np.uint64(1)  # and would make the result of a signed and an unsigned integer signed
TINY = np.finfo(np.float32).tiny
ENTRY = 3  # words of a tape for a unit and a block: its number, then the low and high halves of its history
SLACK = 16  # places past the end of a list, which loops that take several at once may touch


class UnitList(NamedTuple):
    """Each band's working set, in order. A unit's number is `position * features + feature`."""

    starts: Indices  # (band, position): where its units begin in the lists, which are the other fields
    units: Indices
    features: Indices
    history: NDArray[np.uint64]  # a bit for each step of the block, the last one lowest, set if it left the unit on
    energy: Floats
    state: Floats  # `u` going forward, `p` going backward
    drive: Floats  # what `analyse` found
    amounts: Floats  # what `synthesise` is to paint

    @classmethod
    def allocate(cls, grid: Grid, dictionary: Dictionary) -> Self:
        bands, positions = grid.places.shape
        shape = bands, positions * len(dictionary.energy) + SLACK
        starts = aligned(bands, positions + 1, dtype=np.uint32)
        units, features = aligned(2, *shape, dtype=np.uint32)
        return cls(starts, units, features, aligned(*shape, dtype=np.uint64), *aligned(4, *shape))


@kernel
def share(grid: Grid, seat: Seat) -> range:
    """The bands that this thread looks after."""
    bands = len(grid.places)
    return range(bands * seat.rank // seat.size, bands * (seat.rank + 1) // seat.size)


@kernel
def owned(grid: Grid, band: int) -> int:
    """The length of a band's window up to where the next one begins."""
    return grid.window if band == len(grid.places) - 1 else grid.pitch


@kernel
def listed(listing: UnitList, band: int) -> int:
    return int(np.int64(listing.starts[band, -1]))


@kernel
def index_units(dictionary: Dictionary, listing: UnitList, band: int, count: int) -> None:
    """Fill in a band's starts, features and energies from its first `count` units."""
    units, features, energy = listing.units[band], listing.features[band], listing.energy[band]
    ends, width = listing.starts[band, 1:], np.uint32(len(dictionary.energy))
    fill(ends, 0)
    for i in range(count):
        position, feature = units[i] // width, units[i] % width
        ends[position], features[i], energy[i] = i + 1, feature, dictionary.energy[feature]
    for position in range(1, len(ends)):
        ends[position] = max(ends[position], ends[position - 1])


@kernel
def sweep(grid: Grid, starts: Indices, features: Indices) -> tuple[int, Indices, int, int, Indices, Indices]:
    """How a tile finds its way through a listing."""
    return grid.line, grid.corners, (len(starts) - 1) // grid.rows, grid.rows, starts, features


@large_kernel
def analyse(grid: Grid, tiles: Floats, starts: Indices, features: Indices, window: Floats, out: Floats) -> None:
    """`out += Phi^T window`, for the listed units."""
    down, offsets, _ = grid.tiling
    for tile in range(len(tiles)):
        gather(out, down, offsets.shape[1], window, tiles[tile], offsets[tile], *sweep(grid, starts, features))


@large_kernel
def synthesise(grid: Grid, tiles: Floats, starts: Indices, features: Indices, amounts: Floats, out: Floats) -> None:
    """`out += Phi amounts`, for the listed units."""
    down, offsets, _ = grid.tiling
    for tile in range(len(tiles)):
        scatter(amounts, down, offsets.shape[1], out, tiles[tile], offsets[tile], *sweep(grid, starts, features))


@large_kernel
def analyse_all(grid: Grid, panels: Floats, window: Floats, out: Floats) -> None:
    """`out = Phi^T window`, shaped (position, feature)."""
    for panel in range(len(panels)):
        for position in range(0, len(grid.corners), PANEL_POSITIONS):
            target, corners = out[position, panel * PANEL :], grid.corners[position:]
            project(target, out.shape[1], window, panels[panel], corners, grid.taps, len(grid.taps))


@kernel
def add_pictures(grid: Grid, pictures: Floats, band: int, out: Floats) -> None:
    """Add to this band's window whatever any band has painted inside it."""
    reach = (grid.window - 1) // grid.pitch
    for other in range(max(band - reach, 0), min(band + reach + 1, len(pictures))):
        shift = (other - band) * grid.pitch
        source, target = pictures[other, max(-shift, 0) :], out[max(shift, 0) :]
        for j in range(grid.window - abs(shift)):
            target[j] += source[j]


@kernel
def fill(values: NDArray[Any], value: float | np.float32) -> None:
    for j in range(len(values)):
        values[j] = value


@kernel
def copy(source: NDArray[Any], target: NDArray[Any]) -> None:
    for j in range(len(target)):
        target[j] = source[j]
