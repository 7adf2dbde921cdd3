"""Convolution as it is defined, for any kernel and stride."""

from llvmlite import ir
from numpy import float32, int32
from numpy.typing import NDArray

from lcabench.benchmark.acceleration.cpu.steps import ROWS, Step, finish
from lcabench.benchmark.runtime.native.simd import INDEX, LANES, Code, emitted, kernel

Floats = NDArray[float32]
Places = NDArray[int32]
Rows = list[tuple[ir.Value, ir.Value]]  # the arena and the table row of each pixel
Sums = list[list[ir.Value]]  # registers, by pixel and vector


@kernel
def dense(step: Step, constants: Floats, tables: Places, arenas: Floats, pitch: int, samples: int) -> None:
    rows = samples * step.rows
    for vector in range(0, step.vectors, step.width):
        for row in range(0, rows, ROWS):
            _multiply_rows(step, constants, tables, arenas, pitch, row, rows - row, vector)


@kernel
def depthwise(step: Step, constants: Floats, tables: Places, arenas: Floats, pitch: int, samples: int) -> None:
    rows = samples * step.rows
    for row in range(0, rows, ROWS):
        _weigh_rows(step, constants, tables, arenas, pitch, row, rows - row)


@emitted()
def _multiply_rows(code: Code, packed: ir.Value, constants: ir.Value, tables: ir.Value, *arguments: ir.Value) -> None:
    """One panel of output channels, at `ROWS` pixels. The weights are (panel, tap, input, channel of the panel)."""
    step, builder = Step.of(code, packed), code.builder
    *position, vector = arguments
    rows, channel = _locate_rows(code, step, *position), builder.mul(vector, INDEX(LANES))
    panel = code.at(code.at(constants, step.weights), channel, builder.mul(step.taps, step.inputs))
    for width in code.cases(step.width, (1, 2)):
        sums = [[code.register() for _ in range(width)] for _ in rows]
        # A loop over the three colours of a first layer would cost more than its body, so there it is unrolled.
        with builder.if_else(builder.icmp_signed("==", step.inputs, INDEX(3))) as branches:
            for branch, inputs in zip(branches, (INDEX(3), step.inputs), strict=True):
                with branch:
                    _sum_taps(code, step._replace(inputs=inputs), tables, panel, rows, sums)
        _store_rows(code, step, constants, tables, rows, channel, sums)


def _sum_taps(code: Code, step: Step, tables: ir.Value, panel: ir.Value, rows: Rows, sums: Sums) -> None:
    breadth = len(sums[0]) * LANES
    with code.loop(step.taps) as tap:
        pixels = _pixels_at(code, step, tables, rows, tap)
        first = code.at(panel, code.builder.mul(tap, step.inputs), breadth)
        with code.loop(step.inputs) as index:
            weights = [code.load(code.at(first, index, breadth), lane) for lane in range(0, breadth, LANES)]
            for pixel, registers in zip(pixels, sums, strict=True):
                value = code.splat(code.item(pixel, index))
                for register, weight in zip(registers, weights, strict=True):
                    code.accumulate(register, value, weight)


def _locate_rows(code: Code, step: Step, arenas: ir.Value, pitch: ir.Value, first: ir.Value, left: ir.Value) -> Rows:
    """The next `ROWS` pixels, which may span samples. The last one repeats if too few are left."""
    builder = code.builder
    arena, row = code.at(arenas, builder.udiv(first, step.rows), pitch), builder.urem(first, step.rows)
    rows = [(arena, row)]
    for ahead in range(1, ROWS):
        row = builder.add(row, builder.zext(builder.icmp_signed(">", left, INDEX(ahead)), INDEX))
        wraps = builder.icmp_signed("==", row, step.rows)
        arena, row = builder.select(wraps, code.at(arena, pitch), arena), builder.select(wraps, INDEX(0), row)
        rows.append((arena, row))
    return rows


@emitted()
def _weigh_rows(code: Code, packed: ir.Value, constants: ir.Value, tables: ir.Value, *position: ir.Value) -> None:
    """Every channel on its own, at `ROWS` pixels. The weights are (vector, tap, lane)."""
    step, builder = Step.of(code, packed), code.builder
    rows = _locate_rows(code, step, *position)
    with code.loop(step.vectors) as vector:
        channel, sums = builder.mul(vector, INDEX(LANES)), [[code.register()] for _ in rows]
        weights = code.at(code.at(constants, step.weights), channel, step.taps)
        with code.loop(step.taps) as tap:
            weight = code.load(code.at(weights, tap, LANES))
            for pixel, (register,) in zip(_pixels_at(code, step, tables, rows, tap), sums, strict=True):
                code.accumulate(register, code.load(pixel, channel), weight)
        _store_rows(code, step, constants, tables, rows, channel, sums)


def _pixels_at(code: Code, step: Step, tables: ir.Value, rows: Rows, tap: ir.Value) -> list[ir.Value]:
    reads = code.at(code.at(tables, step.reads), tap, step.rows)
    return [code.at(arena, code.item(reads, row)) for arena, row in rows]


def _store_rows(
    code: Code, step: Step, constants: ir.Value, tables: ir.Value, rows: Rows, channel: ir.Value, sums: Sums
) -> None:
    builder, results = code.builder, []
    channels = [builder.add(channel, INDEX(j * LANES)) for j in range(len(sums[0]))]
    biases = [code.load(code.at(constants, step.bias), each) for each in channels]
    for (arena, row), registers in zip(rows, sums, strict=True):
        place = code.item(code.at(tables, step.writes), row)
        for each, register, bias in zip(channels, registers, biases, strict=True):
            results.append((arena, builder.add(place, each), builder.fadd(builder.load(register), bias)))
    finish(code, step, results)
