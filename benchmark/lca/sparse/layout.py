"""How a canvas and a dictionary are laid out for the kernels, which know nothing of axes.

The canvas becomes one flat array of lines, each holding as many rows as the stride. A patch is then a list of offsets
from its corner, and the next position down is one line further on.

The rows of positions are grouped into bands, which threads share out. A band's window is the stretch of canvas that its
patches cover, so windows overlap. Bands depend on shapes alone, so sums run in one order on any number of threads.
"""

import math
from functools import lru_cache
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.lca.sparse.products import GROUPED, PANEL, PANEL_POSITIONS, TILE_SHAPES
from lcabench.benchmark.runtime.native.simd import LANES

Floats = NDArray[np.float32]
Indices = NDArray[np.uint32]
Shorts = NDArray[np.int16]
Integers = NDArray[np.int64]
Shape = tuple[int, ...]

BAND_WORK = 4_000_000  # the fewest multiplications in `Phi^T window` that make a band worth a thread
BAND_ROWS = 4  # thinner bands would be mostly overlap
MOST_BANDS = 32
TILE_OVERHEAD = 6  # what starting on a tile costs, in vectors loaded
LARGEST_SHORT = 2**15 - 1


class Tiling(NamedTuple):
    """Equal tiles of vectors that together cover a patch."""

    down: int  # lines in a tile
    offsets: Indices  # (tile, vector): of the vectors in its top line, from the patch's corner
    lanes: Indices  # of each kernel value, counting through all the tiles


class Grid(NamedTuple):
    """Where things lie in the flat canvas."""

    cells: Indices  # of each input value
    taps: Indices  # of each kernel value, from the patch's corner
    tiling: Tiling
    corners: Indices  # of a band's positions in its window, column by column, padded for `project`
    places: Integers  # (band, position): its index in one feature's map of the code, or -1 below the last row
    rows: int  # of positions in a band
    line: int  # this and the next two are lengths
    pitch: int  # from one window to the next
    window: int

    def canvas(self) -> Floats:
        return aligned((len(self.places) - 1) * self.pitch + self.window)

    def windows(self, *count: int) -> Floats:
        """One for each band, with room for the idle lanes of a patch's last vector."""
        return aligned(*count, len(self.places), self.window + LANES)


class Dictionary(NamedTuple):
    """The features, with silent ones added to fill the last panel."""

    tiles: Floats  # (tile, feature, lane); one more feature at the end is all ones
    rounded: Indices  # `tiles` in multiples of `quantum`, two 16-bit integers to a lane
    quantum: np.float32
    gathered: int  # the most that the sizes of rounded weights can add up to in one lane of a gather
    scattered: Integers  # and of a scatter, by the most units at any position
    panels: Floats  # (panel, tap, feature)
    energy: Floats  # squared norms
    norms: Floats
    largest_norm: np.float32


def aligned(*shape: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def code_sides(canvas: Shape, weight: Shape, stride: Shape) -> Shape:
    """For one sample of shape `canvas`, which is (channels, ..., height, width), and a dictionary of shape `weight`."""
    moves = [divmod(side - size, step) for side, size, step in zip(canvas[1:], weight[2:], stride, strict=True)]
    if canvas[0] != weight[1] or any(count < 0 or left_over for count, left_over in moves):
        raise InputError(f"An LCA dictionary of shape {weight} does not fit this layer. Keep its weight's shape.")
    return tuple(count + 1 for count, _ in moves)


@lru_cache(maxsize=16)
def plan_grid(canvas: Shape, weight: Shape, stride: Shape) -> Grid:
    kernel, sides, rise = weight[1:], code_sides(canvas, weight, stride), stride[-2]
    line = _line(canvas, rise)
    top_line = (*kernel[:-2], min(rise, kernel[-2]), kernel[-1])
    order = min(permutations(range(len(canvas))), key=lambda order: len(_cover(_cells(canvas, rise, order, top_line))))
    cells, taps = _cells(canvas, rise, order, canvas), _cells(canvas, rise, order, kernel).ravel()
    tiling = _tile(taps, line)

    bands = max(1, min(math.prod(sides) * math.prod(weight) // BAND_WORK, sides[-2] // BAND_ROWS, MOST_BANDS))
    rows = math.ceil(sides[-2] / bands)
    places = _places(sides, rows, apart=math.ceil(kernel[-1] / stride[-1]))
    every_corner = cells[0][tuple(slice(0, side * step, step) for side, step in zip(sides, stride, strict=True))]
    corners = every_corner.ravel()[places[0]]
    return Grid(
        cells=cells.ravel().astype(np.uint32),
        taps=taps.astype(np.uint32),
        tiling=tiling,
        corners=np.pad(corners, (0, -len(corners) % PANEL_POSITIONS)).astype(np.uint32),
        places=places,
        rows=rows,
        line=line,
        pitch=rows * line,
        window=(rows - 1 + int(tiling.offsets.max()) // line + _round_up(tiling.down, 2)) * line,
    )


def pack_dictionary(weight: Floats, grid: Grid) -> Dictionary:
    count, width = len(weight), _round_up(len(weight), PANEL)
    rows = np.zeros((width + 1, len(grid.taps)), np.float32)
    rows[:count], rows[width] = weight.reshape(count, -1), 1

    tile_count, across = grid.tiling.offsets.shape
    tiles = aligned(tile_count, width + 1, grid.tiling.down * across * LANES)
    tile, lane = np.divmod(grid.tiling.lanes, tiles.shape[2])
    tiles[tile, :, lane] = rows.T

    panels = aligned(width // PANEL, len(grid.taps), PANEL)
    panels[:] = rows[:width].reshape(len(panels), PANEL, -1).transpose(0, 2, 1)
    energy = np.einsum("ft,ft->f", rows[:width], rows[:width])
    return Dictionary(
        tiles, *_round(tiles[:, :width], grid.tiling.down), panels, energy, np.sqrt(energy), np.sqrt(energy.max())
    )


def _round(tiles: Floats, down: int) -> tuple[Indices, np.float32, int, Integers]:
    tiles = np.nan_to_num(tiles, posinf=0, neginf=0)  # the layer refuses such a dictionary afterwards
    quantum = max(np.abs(tiles).max() / np.float32(LARGEST_SHORT), np.finfo(np.float32).tiny)
    lines = np.rint(tiles / quantum).astype(np.int16).reshape(*tiles.shape[:2], down, -1)
    halves = np.split(np.pad(lines, ((0, 0), (0, 0), (0, down % 2), (0, 0))), 2, axis=2)
    shorts = np.stack(halves, axis=4).reshape(*tiles.shape[:2], -1, 2 * LANES)[..., GROUPED]
    rounded = aligned(*tiles.shape[:2], shorts.shape[2] * LANES, dtype=np.uint32)
    rounded.view(np.int16).reshape(shorts.shape)[:] = shorts

    by_lane = np.abs(shorts).sum(2, np.int32)
    largest_first = np.sort(np.abs(lines), axis=1)[:, ::-1].sum(2, np.int64)
    by_crowd = np.pad(largest_first.cumsum(1).max(axis=(0, 2)), (1, 0))
    return rounded, quantum, int((by_lane[..., ::2] + by_lane[..., 1::2]).max()), by_crowd


def _round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def _line(canvas: Shape, rise: int) -> int:
    return _round_up(math.prod(canvas) // canvas[-2] * rise, LANES)


def _cells(canvas: Shape, rise: int, order: Shape, extent: Shape) -> Integers:
    """The flat index of each value in the canvas's first corner of shape `extent`.

    Within a line the axes run in `order`, fastest first. The best order puts a patch's values in long runs, which leave
    few lanes idle.
    """
    coordinates, sizes = list(np.indices(extent, np.int64, sparse=True)), [*canvas[:-2], rise, canvas[-1]]
    line, coordinates[-2] = np.divmod(coordinates[-2], rise)
    index, step = line * _line(canvas, rise), 1
    for axis in order:
        index = index + coordinates[axis] * step
        step *= sizes[axis]
    return np.asarray(index)


def _cover(offsets: Integers) -> Integers:
    """The starts of the fewest vectors that cover these offsets."""
    starts = [0]
    for offset in np.unique(offsets).tolist():
        if offset >= starts[-1] + LANES:
            starts.append(offset)
    return np.array(starts)


def _tile(taps: Integers, line: int) -> Tiling:
    depth, along = np.divmod(taps, line)
    lines, starts = int(depth.max()) + 1, _cover(along)

    def cost(shape: Shape) -> tuple[int, int]:
        down, across = shape
        return math.ceil(lines / down) * math.ceil(len(starts) / across) * (down * across + TILE_OVERHEAD), across

    down, across = min(TILE_SHAPES, key=cost)
    vector = np.searchsorted(starts, along, side="right") - 1
    starts = np.pad(starts, (0, -len(starts) % across))
    tile = depth // down * (len(starts) // across) + vector // across
    lanes = ((tile * down + depth % down) * across + vector % across) * LANES + along - starts[vector]
    offsets = np.add.outer(np.arange(0, lines, down) * line, starts).reshape(-1, across)
    return Tiling(down, offsets.astype(np.uint32), lanes.astype(np.uint32))


def _places(sides: Shape, rows: int, apart: int) -> Integers:
    """Successive columns are `apart` apart, since reading what was only just written nearby stalls the processor."""
    by_row = np.moveaxis(np.arange(math.prod(sides)).reshape(sides), -2, 0).reshape(sides[-2], -1)
    columns = np.argsort(np.arange(by_row.shape[1]) % apart, kind="stable")
    by_row = np.pad(by_row[:, columns], ((0, -len(by_row) % rows), (0, 0)), constant_values=-1)
    by_column = by_row.reshape(-1, rows, len(columns)).transpose(0, 2, 1)
    return np.ascontiguousarray(by_column).reshape(len(by_column), -1)
