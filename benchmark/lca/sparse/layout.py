"""How a canvas and a dictionary are laid out for the kernels, which know nothing of axes.

The canvas becomes one flat array, in which a patch is a list of offsets from its corner. It is cut across its height
into bands of positions. A band's window is the stretch of canvas that its patches cover, so windows overlap. Bands are
what threads share out. They depend on the shapes alone, which keeps every sum in the same order on any number of threads.
"""

import math
from functools import lru_cache
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lcabench.benchmark.lca.sparse.simd import LANES, PANEL, PANEL_POSITIONS, TILE

Floats = NDArray[np.float32]
Indices = NDArray[np.uint32]

BAND_WORK = 2_000_000  # the fewest multiplications in `Phi^T window` that make a band worth a thread
BAND_ROWS = 2  # thinner bands would be nearly all overlap
MOST_BANDS = 32


class Grid(NamedTuple):
    """Where things lie in the flat canvas."""

    cells: Indices  # of each input value
    taps: Indices  # of each kernel value, from the patch's corner
    offsets: Indices  # (tile, vector): of the vectors that cover a patch, from its corner
    corners: Indices  # of a band's positions, in its window
    positions: NDArray[np.int64]  # how many each band has
    places: Indices  # (band, position): its index in one feature's map of the code
    pitch: int  # from one window to the next
    window: int  # a window's length


class Dictionary(NamedTuple):
    """The features, with silent ones added to fill the last panel."""

    tiles: Floats  # (tile, feature, value), matching `Grid.offsets`; one more feature at the end is all ones
    panels: Floats  # (panel, tap, feature)
    energy: Floats  # squared norms
    norms: Floats


def aligned(*shape: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def code_sides(canvas: tuple[int, ...], weight: tuple[int, ...], stride: tuple[int, ...]) -> tuple[int, ...]:
    return tuple((side - size) // step + 1 for side, size, step in zip(canvas[1:], weight[2:], stride, strict=True))


@lru_cache(maxsize=16)
def plan_grid(canvas: tuple[int, ...], weight: tuple[int, ...], stride: tuple[int, ...]) -> Grid:
    """For one sample of shape `canvas`, (channels, ..., height, width), and a dictionary of shape `weight`."""
    kernel, sides, rise = weight[1:], code_sides(canvas, weight, stride), stride[-2]
    order = min(permutations(range(len(canvas))), key=lambda order: len(_cover(_cells(canvas, rise, order, kernel))))
    cells, taps = _cells(canvas, rise, order, canvas), _cells(canvas, rise, order, kernel)
    cover = _cover(taps)
    tiles = -(-len(cover) // TILE)
    offsets = np.pad(cover, (0, -len(cover) % tiles), mode="edge").reshape(tiles, -1)

    height, line = sides[-2], _line(canvas, rise)
    bands = max(1, min(math.prod(sides) * math.prod(weight) // BAND_WORK, height // BAND_ROWS, MOST_BANDS))
    rows = -(-height // bands)
    every_corner = cells[0][tuple(slice(0, side * step, step) for side, step in zip(sides, stride, strict=True))]
    by_row = np.moveaxis(np.arange(math.prod(sides)).reshape(sides), -2, 0).reshape(height, -1)
    # Neighbours are kept apart in the order, since reading what was only just written nearby stalls the processor.
    by_row = by_row[:, np.argsort(np.arange(by_row.shape[1]) % -(-kernel[-1] // stride[-1]), kind="stable")]
    places = np.pad(by_row, ((0, -height % rows), (0, 0))).reshape(-1, rows * by_row.shape[1])
    corners = every_corner.ravel()[places[0]]
    return Grid(
        cells=cells.ravel().astype(np.uint32),
        taps=taps.ravel().astype(np.uint32),
        offsets=offsets.astype(np.uint32),
        corners=np.pad(corners, (0, -len(corners) % PANEL_POSITIONS)).astype(np.uint32),
        positions=np.minimum(rows, height - np.arange(0, height, rows, dtype=np.int64)) * by_row.shape[1],
        places=places.astype(np.uint32),
        pitch=rows * line,
        window=(rows + (kernel[-2] - 1) // rise) * line,
    )


def pack_dictionary(weight: Floats, grid: Grid) -> Dictionary:
    count, width = len(weight), round_up(len(weight), PANEL)
    rows = np.zeros((width + 1, len(grid.taps)), np.float32)
    rows[:count], rows[width] = weight.reshape(count, -1), 1

    offsets = np.unique(grid.offsets)
    vector = np.searchsorted(offsets, grid.taps, side="right") - 1
    tile, slot = np.divmod(vector, grid.offsets.shape[1])
    tiles = aligned(len(grid.offsets), width + 1, grid.offsets.shape[1] * LANES)
    tiles[tile, :, slot * LANES + grid.taps - offsets[vector]] = rows.T

    panels = aligned(width // PANEL, len(grid.taps), PANEL)
    panels[:] = rows[:width].reshape(len(panels), PANEL, -1).transpose(0, 2, 1)
    energy = np.einsum("ft,ft->f", rows[:width], rows[:width])
    return Dictionary(tiles, panels, energy, np.sqrt(energy))


def _line(canvas: tuple[int, ...], rise: int) -> int:
    """The length of `rise` rows of canvas: the distance from one row of positions to the next."""
    return round_up(math.prod(canvas) // canvas[-2] * rise, LANES)


def _cells(canvas: tuple[int, ...], rise: int, order: tuple[int, ...], extent: tuple[int, ...]) -> NDArray[np.int64]:
    """The flat index of each value in the canvas's first corner of shape `extent`.

    Rows are stored `rise` at a time, and within such a line the axes run in `order`, fastest first. The best order makes
    a patch's values lie in long runs, which waste few lanes.
    """
    coordinates, sizes = list(np.indices(extent, np.int64, sparse=True)), [*canvas[:-2], rise, canvas[-1]]
    line, coordinates[-2] = np.divmod(coordinates[-2], rise)
    index, step = line * _line(canvas, rise), 1
    for axis in order:
        index = index + coordinates[axis] * step
        step *= sizes[axis]
    return np.asarray(index)


def _cover(taps: NDArray[np.int64]) -> list[int]:
    """The starts of the fewest vectors that cover these offsets."""
    starts = [0]
    for tap in np.sort(taps, axis=None).tolist():
        if tap >= starts[-1] + LANES:
            starts.append(tap)
    return starts
