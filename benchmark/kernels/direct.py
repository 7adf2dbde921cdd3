"""Convolution as it is defined, for any kernel and stride."""

from llvmlite import ir
from numpy import float32, int32
from numpy.typing import NDArray

from lcabench.benchmark.kernels.steps import ROWS, Step, cases, finish
from lcabench.benchmark.lca.sparse.simd import INDEX, LANES, Code, emitted, kernel

Floats, Places = NDArray[float32], NDArray[int32]
Rows = list[tuple[ir.Value, ir.Value]]


@kernel
def dense(step: Step, constants: Floats, tables: Places, arenas: Floats, pitch: int, samples: int) -> None:
    rows = samples * step.rows
    for vector in range(0, step.vectors, step.width):
        for row in range(0, rows, ROWS):
            _multiply_rows(step, constants, tables, arenas, pitch, row, rows - row, vector)


@kernel
def depthwise(step: Step, constants: Floats, tables: Places, arenas: Floats, pitch: int, samples: int) -> None:
    for sample in range(samples):
        _weigh_taps(step, constants, tables, arenas, sample * pitch)


@emitted()
def _multiply_rows(code: Code, packed: ir.Value, constants: ir.Value, tables: ir.Value, *arguments: ir.Value) -> None:
    """One panel of output channels, at `ROWS` pixels. The weights are (panel, tap, input, channel of the panel)."""
    step, builder = Step.of(code, packed), code.builder
    *position, vector = arguments
    rows, channel = _locate_rows(code, step, *position), builder.mul(vector, INDEX(LANES))
    panel = code.at(code.at(constants, step.weights), channel, builder.mul(step.taps, step.inputs))
    for width in cases(code, step.width, (1, 2)):
        channels = [builder.add(channel, INDEX(j * LANES)) for j in range(width)]
        sums = [[code.register() for _ in channels] for _ in rows]
        # A loop over the three colours of a first layer would cost more than its body, so there it is unrolled.
        with builder.if_else(builder.icmp_signed("==", step.inputs, INDEX(3))) as branches:
            for branch, inputs in zip(branches, (INDEX(3), step.inputs), strict=True):
                with branch:
                    _sum_taps(code, step._replace(inputs=inputs), tables, panel, rows, sums)
        biases = [code.load(code.at(constants, step.bias), each) for each in channels]
        results = []
        for (arena, row), registers in zip(rows, sums, strict=True):
            place = code.item(code.at(tables, step.writes), row)
            for each, register, bias in zip(channels, registers, biases, strict=True):
                results.append((arena, builder.add(place, each), builder.fadd(builder.load(register), bias)))
        finish(code, step, results)


def _sum_taps(
    code: Code, step: Step, tables: ir.Value, panel: ir.Value, rows: Rows, sums: list[list[ir.Value]]
) -> None:
    breadth = len(sums[0]) * LANES
    with code.loop(step.taps) as tap:
        reads = code.at(code.at(tables, step.reads), tap, step.rows)
        pixels = [code.at(arena, code.item(reads, row)) for arena, row in rows]
        first = code.at(panel, code.builder.mul(tap, step.inputs), breadth)
        with code.loop(step.inputs) as index:
            weights = [code.load(code.at(first, index, breadth), lane) for lane in range(0, breadth, LANES)]
            for pixel, registers in zip(pixels, sums, strict=True):
                value = code.splat(code.item(pixel, index))
                for register, weight in zip(registers, weights, strict=True):
                    code.accumulate(register, value, weight)


def _locate_rows(code: Code, step: Step, arenas: ir.Value, pitch: ir.Value, first: ir.Value, left: ir.Value) -> Rows:
    """The arena and table row of `ROWS` pixels, which may span samples. The last one repeats if too few are left."""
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
def _weigh_taps(
    code: Code, packed: ir.Value, constants: ir.Value, tables: ir.Value, arenas: ir.Value, start: ir.Value
) -> None:
    """One sample, with each channel on its own. The weights are (vector, tap, lane)."""
    step, builder, arena = Step.of(code, packed), code.builder, code.at(arenas, start)
    with code.loop(step.rows) as row, code.loop(step.vectors) as vector:
        channel, total = builder.mul(vector, INDEX(LANES)), code.register()
        builder.store(code.load(code.at(constants, step.bias), channel), total)
        weights = code.at(code.at(constants, step.weights), channel, step.taps)
        with code.loop(step.taps) as tap:
            pixel = code.at(arena, code.item(code.at(code.at(tables, step.reads), tap, step.rows), row))
            code.accumulate(total, code.load(pixel, channel), code.load(code.at(weights, tap, LANES)))
        place = builder.add(code.item(code.at(tables, step.writes), row), channel)
        finish(code, step, [(arena, place, builder.load(total))])
