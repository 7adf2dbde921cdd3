"""The innermost loops, as LLVM vector code. Numba's own vectoriser cannot keep a patch in registers.

The IR is portable: only the number of lanes depends on the processor. Nothing here checks bounds.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
TILE = 12  # the most vectors of a patch held at once; AVX2 has 16 registers
PANEL = 2 * LANES  # `project` takes this many features at once,
PANEL_POSITIONS = 6  # at this many positions

FLOAT, INDEX, LANE = ir.FloatType(), ir.IntType(64), ir.IntType(32)
VECTOR = ir.VectorType(FLOAT, LANES)
ZERO = ir.Constant(VECTOR, None)


class Code:
    """An IR builder that speaks of pointers, vectors and counted loops."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def at(self, pointer: ir.Value, index: ir.Value | int) -> ir.Value:
        return self.builder.gep(pointer, [INDEX(index) if isinstance(index, int) else index], inbounds=True)

    def item(self, pointer: ir.Value, index: ir.Value | int) -> ir.Value:
        value = self.builder.load(self.at(pointer, index))
        return self.builder.zext(value, INDEX) if value.type == LANE else value

    def load(self, pointer: ir.Value, index: ir.Value | int) -> ir.Value:
        return self.builder.load(self.builder.bitcast(self.at(pointer, index), VECTOR.as_pointer()), align=4)

    def store(self, vector: ir.Value, pointer: ir.Value, index: ir.Value | int) -> None:
        self.builder.store(vector, self.builder.bitcast(self.at(pointer, index), VECTOR.as_pointer()), align=4)

    def splat(self, scalar: ir.Value) -> ir.Value:
        return self.shuffle(self.builder.insert_element(ZERO, scalar, LANE(0)), [0] * LANES)

    def shuffle(self, vector: ir.Value, lanes: list[int]) -> ir.Value:
        return self.builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(LANE, len(lanes)), lanes))

    def multiply_add(self, left: ir.Value, right: ir.Value, addend: ir.Value) -> ir.Value:
        return self.builder.fadd(self.builder.fmul(left, right, flags=["contract"]), addend, flags=["contract"])

    def total(self, vector: ir.Value) -> ir.Value:
        while half := vector.type.count // 2:
            lanes = list(range(2 * half))
            vector = self.builder.fadd(self.shuffle(vector, lanes[:half]), self.shuffle(vector, lanes[half:]))
        return self.builder.extract_element(vector, LANE(0))

    def accumulator(self) -> ir.Value:
        return cgutils.alloca_once_value(self.builder, ZERO)

    def accumulate(self, accumulator: ir.Value, left: ir.Value, right: ir.Value) -> None:
        self.builder.store(self.multiply_add(left, right, self.builder.load(accumulator)), accumulator)

    @contextmanager
    def loop(self, start: ir.Value, stop: ir.Value) -> Iterator[ir.Value]:
        with cgutils.for_range(self.builder, stop, start=start) as loop:
            yield loop.index

    @contextmanager
    def occupied_positions(self, starts: ir.Value, count: ir.Value) -> Iterator[tuple[ir.Value, ir.Value, ir.Value]]:
        """Loop over the positions that have listed units, giving each one and its range in the list."""
        with self.loop(INDEX(0), count) as position:
            first, last = self.item(starts, position), self.item(self.at(starts, 1), position)
            with self.builder.if_then(self.builder.icmp_signed("<", first, last)):
                yield position, first, last

    def each_tile_size(self, size: ir.Value) -> Iterator[int]:
        """Emit the caller's loop body once per size, so that one compilation serves every kernel shape."""
        end = self.builder.append_basic_block()
        switch = self.builder.switch(size, end)
        for case in range(1, TILE + 1):
            block = self.builder.append_basic_block()
            switch.add_case(INDEX(case), block)
            self.builder.position_at_end(block)
            yield case
            self.builder.branch(end)
        self.builder.position_at_end(end)


def emitted(returns: Any = numba.void) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(code, *arguments)` callable from numba as `emit(*arguments)`. Arrays arrive as bare pointers."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> Any:
            arguments = [
                context.make_array(kind)(context, builder, value).data if isinstance(kind, numba.types.Array) else value
                for kind, value in zip(signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True)
            ]
            return emit(Code(builder), *arguments) or context.get_dummy_value()

        def declare(_: Any, *kinds: Any) -> Any:
            return returns(numba.types.StarArgTuple.from_types(kinds)), lower

        return intrinsic(declare)

    return decorate


@emitted()
def gather_tile(code: Code, window: Any, sums: Any, *tile: Any) -> None:
    """For each listed unit, `sums[i] +=` one tile of its feature, dotted with the window at its position."""
    weights, offsets, size, corners, positions, starts, features = tile
    builder = code.builder
    for vectors in code.each_tile_size(size):
        steps = [code.item(offsets, j) for j in range(vectors)]
        with code.occupied_positions(starts, positions) as (position, first, last):
            corner = code.at(window, code.item(corners, position))
            patch = [code.load(corner, step) for step in steps]
            with code.loop(first, last) as i:
                row = code.at(weights, builder.mul(code.item(features, i), INDEX(vectors * LANES)))
                chains = [builder.fmul(patch[j], code.load(row, j * LANES)) for j in range(min(2, vectors))]
                for j in range(2, vectors):
                    chains[j % 2] = code.multiply_add(patch[j], code.load(row, j * LANES), chains[j % 2])
                dot = code.total(builder.fadd(*chains) if vectors > 1 else chains[0])
                builder.store(builder.fadd(code.item(sums, i), dot), code.at(sums, i))


@emitted()
def scatter_tile(code: Code, window: Any, amounts: Any, *tile: Any) -> None:
    """For each listed unit, add `amounts[i]` times one tile of its feature to the window at its position."""
    weights, offsets, size, corners, positions, starts, features = tile
    builder = code.builder
    for vectors in code.each_tile_size(size):
        steps = [code.item(offsets, j) for j in range(vectors)]
        with code.occupied_positions(starts, positions) as (position, first, last):
            patch = [code.accumulator() for _ in steps]
            with code.loop(first, last) as i:
                row = code.at(weights, builder.mul(code.item(features, i), INDEX(vectors * LANES)))
                amount = code.splat(code.item(amounts, i))
                for j, part in enumerate(patch):
                    code.accumulate(part, amount, code.load(row, j * LANES))
            corner = code.at(window, code.item(corners, position))
            for step, part in zip(steps, patch, strict=True):
                code.store(builder.fadd(code.load(corner, step), builder.load(part)), corner, step)


@emitted()
def project(code: Code, window: Any, corners: Any, taps: Any, count: Any, panel: Any, out: Any, pitch: Any) -> None:
    """Dot `PANEL` features with the patches at `PANEL_POSITIONS` corners. A position's results are `pitch` apart."""
    builder, halves = code.builder, range(0, PANEL, LANES)
    patches = [code.at(window, code.item(corners, p)) for p in range(PANEL_POSITIONS)]
    sums = [[code.accumulator() for _ in halves] for _ in patches]
    with code.loop(INDEX(0), count) as tap:
        offset, row = code.item(taps, tap), code.at(panel, builder.mul(tap, INDEX(PANEL)))
        weights = [code.load(row, half) for half in halves]
        for patch, parts in zip(patches, sums, strict=True):
            pixel = code.splat(code.item(patch, offset))
            for part, weight in zip(parts, weights, strict=True):
                code.accumulate(part, pixel, weight)
    for p, parts in enumerate(sums):
        for half, part in zip(halves, parts, strict=True):
            code.store(builder.load(part), code.at(out, builder.mul(pitch, INDEX(p))), half)


@emitted(numba.int64)
def positive_lanes(code: Code, values: Any, start: Any) -> Any:
    """One bit for each of the `LANES` values from `start` on, set where it is above zero."""
    above = code.builder.fcmp_ordered(">", code.load(values, start), ZERO)
    return code.builder.zext(code.builder.bitcast(above, ir.IntType(LANES)), INDEX)


@emitted(numba.int64)
def lowest_bit(code: Code, bits: Any) -> Any:
    return code.builder.cttz(bits, cgutils.true_bit)
