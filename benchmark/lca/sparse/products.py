"""The innermost loops, where most of the time goes. Each keeps its operands in vector registers.

Loading weights is what bounds `gather` and `scatter`. Their `rounded` forms load half as much, as 16-bit integers, and
take two units at a time. Each 32-bit lane of such a tile holds a line of its upper half and one of its lower half.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

from llvmlite import ir

from lcabench.benchmark.runtime.native.simd import FLOAT, INDEX, INT32, LANES, SHORTS, VECTOR, WHOLES, Code, emitted

REGISTERS = 12  # what a tile or a panel may occupy, of the 16 that AVX2 has
TALLEST = 7  # taller tiles are rarely wanted, and each shape takes time to compile
TILE_SHAPES = [(down, across) for across in range(1, 5) for down in range(1, min(REGISTERS // across, TALLEST) + 1)]
PANEL = 2 * LANES  # `project` takes this many features at once,
PANEL_POSITIONS = REGISTERS // 2  # at this many positions

# x86 interleaves two vectors fastest in groups of four shorts, so rounded weights are stored in such groups.
GROUPED = [2 * (start + j) + half for start in range(0, LANES, 4) for half in (0, 1) for j in range(4)]
INTERLEAVED = [
    [GROUPED.index(2 * lane + half) + 2 * LANES * unit for lane in range(LANES) for unit in (0, 1)] for half in (0, 1)
]


class Tile:
    """Part of a patch, some lines down and a few vectors across, that slides down each column of positions.

    One position further down, all but one of its lines are already in registers.
    """

    def __init__(self, code: Code, kind: ir.Type, down: int, across: int, *arguments: ir.Value) -> None:
        self.window, self.weights, offsets, self.line, self.corners, self.columns, self.rows = arguments[:-2]
        self.starts, self.features = arguments[-2:]
        self.code, self.kind, self.across = code, kind, across
        self.half = (down + 1) // 2
        self.down = self.half if kind == SHORTS else down
        self.offsets = [code.item(offsets, j) for j in range(across)]
        self.registers = [code.register(kind) for _ in range(self.down * across)]

    @classmethod
    def of_each_shape(
        cls, code: Code, kind: ir.Type, down: ir.Value, across: ir.Value, *rest: ir.Value
    ) -> Iterator["Tile"]:
        """Emit the caller's code once per shape, so that one compilation serves every kernel size."""
        shapes = {shape[1] * REGISTERS + shape[0]: shape for shape in TILE_SHAPES}
        for number in code.cases(code.builder.add(code.builder.mul(across, INDEX(REGISTERS)), down), shapes):
            yield cls(code, kind, *shapes[number], *rest)

    def values(self) -> list[ir.Value]:
        return [self.code.builder.load(register) for register in self.registers]

    @contextmanager
    def reading(self, units: int) -> Iterator[ir.Value]:
        """Loop over the list, so many `units` at a time, with the window at their position in the registers."""
        with self.code.loop(self.columns) as column:
            top = self._top_of(column)
            for above in range(self.down - 1):
                self._read(top, above)
            with self.code.loop(self.rows) as row:
                self._read(self.code.at(top, self.down - 1, self.line), row)
                with self._listed(column, row, units) as i:
                    yield i

    @contextmanager
    def painting(self, units: int, scale: ir.Value | None = None) -> Iterator[ir.Value]:
        """Loop over the list likewise. What the registers gain, times any `scale`, is added to the window."""
        with self.code.loop(self.columns) as column:
            top = self._top_of(column)
            with self.code.loop(self.rows) as row:
                with self._listed(column, row, units) as i:
                    yield i
                self._flush(top, row, scale)
            for below in range(self.down - 1):
                self._flush(self.code.at(top, self.rows, self.line), below, scale)

    def weights_of(self, i: ir.Value) -> list[ir.Value]:
        return self._weights(self.code.item(self.features, i), VECTOR, len(self.registers))

    def rounded_weights_of(self, i: ir.Value) -> list[list[ir.Value]]:
        """The features of this unit and the next, fetched with one load, since loads limit the speed."""
        builder, both = self.code.builder, self.code.load(self.features, i, INDEX)
        features = builder.and_(both, INDEX(2**32 - 1)), builder.lshr(both, INDEX(32))
        return [self._weights(feature, SHORTS, self.half * self.across) for feature in features]

    def _weights(self, feature: ir.Value, kind: ir.Type, size: int) -> list[ir.Value]:
        weights = self.code.at(self.weights, feature, size * LANES)
        return [self.code.load(weights, j * LANES, kind) for j in range(size)]

    @contextmanager
    def _listed(self, column: ir.Value, row: ir.Value, units: int) -> Iterator[ir.Value]:
        bounds = self.code.at(self.code.at(self.starts, column, self.rows), row)
        with self.code.loop(start=self.code.item(bounds, 0), stop=self.code.item(bounds, 1), step=units) as i:
            yield i

    def _top_of(self, column: ir.Value) -> ir.Value:
        return self.code.at(self.window, self.code.item(self.code.at(self.corners, column, self.rows)))

    def _read(self, top: ir.Value, row: ir.Value | int) -> None:
        """Slide down, taking this line of the window in at the bottom."""
        entering = [self.code.load(self.code.at(top, row, self.line), offset, self.kind) for offset in self.offsets]
        self._slide([self.code.shuffle(vector, GROUPED) for vector in entering] if self.kind == SHORTS else entering)

    def _flush(self, top: ir.Value, row: ir.Value | int, scale: ir.Value | None) -> None:
        """Slide down, adding the line that leaves at the top to this line of the window."""
        code, line = self.code, self.code.at(top, row, self.line)
        for value, offset in zip(self.values()[: self.across], self.offsets, strict=True):
            before = code.load(line, offset)
            if scale is None:
                code.store(code.builder.fadd(before, value), line, offset)
            else:
                code.store(code.multiply_add(code.builder.sitofp(value, VECTOR), scale, before), line, offset)
        self._slide([ir.Constant(self.kind, None)] * self.across)

    def _slide(self, entering: list[ir.Value]) -> None:
        for value, register in zip(self.values()[self.across :] + entering, self.registers, strict=True):
            self.code.builder.store(value, register)


@emitted()
def gather(code: Code, sums: ir.Value, *arguments: ir.Value) -> None:
    """For each listed unit, `sums[i] +=` one tile of its feature, dotted with the window at its position."""
    for tile in Tile.of_each_shape(code, VECTOR, *arguments):
        with tile.reading(units=1) as i:
            dot = code.dot(tile.values(), tile.weights_of(i))
            code.builder.store(code.builder.fadd(code.item(sums, i), dot), code.at(sums, i))


@emitted()
def scatter(code: Code, amounts: ir.Value, *arguments: ir.Value) -> None:
    """For each listed unit, add `amounts[i]` times one tile of its feature to the window at its position."""
    for tile in Tile.of_each_shape(code, VECTOR, *arguments):
        with tile.painting(units=1) as i:
            amount = code.splat(code.item(amounts, i))
            for register, weight in zip(tile.registers, tile.weights_of(i), strict=True):
                code.accumulate(register, amount, weight)


@emitted()
def gather_rounded(code: Code, sums: ir.Value, scale: ir.Value, *arguments: ir.Value) -> None:
    """`gather`, times `scale`."""
    builder, two = code.builder, ir.VectorType(FLOAT, 2)
    for tile in Tile.of_each_shape(code, SHORTS, *arguments):
        with tile.reading(units=2) as i:
            parts = (map(code.pair_products, tile.values(), weights) for weights in tile.rounded_weights_of(i))
            dots = code.two_totals(*(builder.sitofp(reduce(builder.add, each), VECTOR) for each in parts))
            code.store(code.multiply_add(dots, code.splat(scale, 2), code.load(sums, i, two)), sums, i)


@emitted()
def scatter_rounded(code: Code, amounts: ir.Value, scale: ir.Value, *arguments: ir.Value) -> None:
    """`scatter`, times `scale`."""
    builder = code.builder
    for tile in Tile.of_each_shape(code, WHOLES, *arguments):
        with tile.painting(units=2, scale=code.splat(scale)) as i:
            both = builder.bitcast(code.splat(code.load(amounts, i, INT32)), SHORTS)
            for j, (first, second) in enumerate(zip(*tile.rounded_weights_of(i), strict=True)):
                for register, lanes in zip(tile.registers[j :: tile.half * tile.across], INTERLEAVED, strict=False):
                    products = code.pair_products(code.shuffle(first, lanes, second), both)
                    builder.store(builder.add(builder.load(register), products), register)


@emitted()
def project(code: Code, out: ir.Value, out_pitch: ir.Value, window: ir.Value, *arguments: ir.Value) -> None:
    """Dot the features of one panel with the patches at the next `PANEL_POSITIONS` corners."""
    panel, corners, taps, tap_count = arguments
    halves = range(0, PANEL, LANES)
    patches = [code.at(window, code.item(corners, position)) for position in range(PANEL_POSITIONS)]
    sums = [[code.register() for _ in halves] for _ in patches]
    with code.loop(tap_count) as tap:
        offset, weights = code.item(taps, tap), [code.load(code.at(panel, tap, PANEL), half) for half in halves]
        for patch, registers in zip(patches, sums, strict=True):
            pixel = code.splat(code.item(patch, offset))
            for register, weight in zip(registers, weights, strict=True):
                code.accumulate(register, pixel, weight)
    for position, registers in enumerate(sums):
        for half, register in zip(halves, registers, strict=True):
            code.store(code.builder.load(register), code.at(out, position, out_pitch), half)
