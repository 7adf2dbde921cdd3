"""The three innermost loops, where nearly all the time goes. Each keeps its operands in vector registers."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from lcabench.benchmark.native.simd import INDEX, LANES, ZEROS, Code, emitted

REGISTERS = 12  # what a tile or a panel may occupy, of the 16 that AVX2 has
TILE_SHAPES = [(down, across) for across in range(1, 5) for down in range(1, REGISTERS // across + 1)]
PANEL = 2 * LANES  # `project` takes this many features at once,
PANEL_POSITIONS = REGISTERS // 2  # at this many positions


class Tile:
    """Part of a patch, some lines down and a few vectors across, that slides down each column of positions.

    One position further down, all but one of its lines are already in registers.
    """

    def __init__(self, code: Code, down: int, across: int, *arguments: ir.Value) -> None:
        self.window, self.weights, offsets, self.line, self.corners, self.columns, self.rows = arguments[:-2]
        self.starts, self.features = arguments[-2:]
        self.code, self.down, self.across = code, down, across
        self.offsets = [code.item(offsets, j) for j in range(across)]
        self.registers = [code.register() for _ in range(down * across)]

    @classmethod
    def of_each_shape(cls, code: Code, down: ir.Value, across: ir.Value, *arguments: ir.Value) -> Iterator["Tile"]:
        """Emit the caller's code once per shape, so that one compilation serves every kernel size."""
        builder = code.builder
        end = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(across, INDEX(REGISTERS)), down), end)
        for shape in TILE_SHAPES:
            block = builder.append_basic_block()
            switch.add_case(INDEX(shape[1] * REGISTERS + shape[0]), block)
            builder.position_at_end(block)
            yield cls(code, *shape, *arguments)
            builder.branch(end)
        builder.position_at_end(end)

    def values(self) -> list[ir.Value]:
        return [self.code.builder.load(register) for register in self.registers]

    def top_of(self, column: ir.Value) -> ir.Value:
        return self.code.at(self.window, self.code.item(self.code.at(self.corners, column, self.rows)))

    def read(self, top: ir.Value, row: ir.Value | int) -> None:
        """Slide down, taking this line of the window in at the bottom."""
        self._slide([self.code.load(self.code.at(top, row, self.line), offset) for offset in self.offsets])

    def flush(self, top: ir.Value, row: ir.Value | int) -> None:
        """Slide down, adding the line that leaves at the top to this line of the window."""
        code, line = self.code, self.code.at(top, row, self.line)
        for value, offset in zip(self.values()[: self.across], self.offsets, strict=True):
            code.store(code.builder.fadd(code.load(line, offset), value), line, offset)
        self._slide([ZEROS] * self.across)

    @contextmanager
    def units(self, column: ir.Value, row: ir.Value) -> Iterator[tuple[ir.Value, list[ir.Value]]]:
        """Loop over the units listed at a position, giving each one's place in the list and its weights."""
        code, size = self.code, len(self.registers)
        bounds = code.at(code.at(self.starts, column, self.rows), row)
        with code.loop(start=code.item(bounds, 0), stop=code.item(bounds, 1)) as i:
            weights = code.at(self.weights, code.item(self.features, i), size * LANES)
            yield i, [code.load(weights, j * LANES) for j in range(size)]

    def _slide(self, entering: list[ir.Value]) -> None:
        for value, register in zip(self.values()[self.across :] + entering, self.registers, strict=True):
            self.code.builder.store(value, register)


@emitted()
def gather_tile(code: Code, sums: ir.Value, *arguments: ir.Value) -> None:
    """For each listed unit, `sums[i] +=` one tile of its feature, dotted with the window at its position."""
    for tile in Tile.of_each_shape(code, *arguments):
        with code.loop(tile.columns) as column:
            top = tile.top_of(column)
            for above in range(tile.down - 1):
                tile.read(top, above)
            with code.loop(tile.rows) as row:
                tile.read(code.at(top, tile.down - 1, tile.line), row)
                with tile.units(column, row) as (i, weights):
                    dot = code.dot(tile.values(), weights)
                    code.builder.store(code.builder.fadd(code.item(sums, i), dot), code.at(sums, i))


@emitted()
def scatter_tile(code: Code, amounts: ir.Value, *arguments: ir.Value) -> None:
    """For each listed unit, add `amounts[i]` times one tile of its feature to the window at its position."""
    for tile in Tile.of_each_shape(code, *arguments):
        with code.loop(tile.columns) as column:
            top = tile.top_of(column)
            with code.loop(tile.rows) as row:
                with tile.units(column, row) as (i, weights):
                    amount = code.splat(code.item(amounts, i))
                    for register, weight in zip(tile.registers, weights, strict=True):
                        code.accumulate(register, amount, weight)
                tile.flush(top, row)
            for below in range(tile.down - 1):
                tile.flush(code.at(top, tile.rows, tile.line), below)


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
