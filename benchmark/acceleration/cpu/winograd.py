"""3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016): 36 products for each tile, where 144 are usual.

A 6x6 patch and a kernel are both evaluated at six points along each axis, multiplied there, and interpolated back.
"""

from collections.abc import Callable, Sequence
from math import prod

import torch
from llvmlite import ir
from numba.core import cgutils
from torch import Tensor

from lcabench.benchmark.acceleration.cpu.direct import Floats, Places
from lcabench.benchmark.acceleration.cpu.steps import ROWS, Step, finish
from lcabench.benchmark.runtime.native.simd import INDEX, INT32, LANES, VECTOR, Code, emitted, kernel

TILE, PATCH = 4, 6
POINTS = PATCH * PATCH

# The points are 0, ±NEAR, ±FAR and infinity. These round several times less than the usual 1 and 2.
NEAR, FAR = 5 / 8, 3 / 2

# Transformed tiles lie as (group of ROWS tiles, vector of channels, tile, point, lane), so most strides are constant.
_SPECTRUM = (POINTS + 1) * LANES  # an odd stride spreads one point's values over all of a cache's sets
_GROUP = ROWS * _SPECTRUM
_CACHE_LINE = 16
_FETCHERS = 4  # the groups that share the work of fetching the next panel of weights

Line = Sequence[ir.Value]


def transform_weights(weight: Tensor) -> Tensor:
    """From (outputs, inputs, 3, 3) to (point, outputs, inputs)."""
    points = (0, NEAR, -NEAR, FAR, -FAR)
    rows = [[p**power / prod(p - q for q in points if q != p) for power in range(3)] for p in points]
    along = torch.tensor([*rows, [0, 0, 1]], dtype=torch.float64)
    spectra = torch.kron(along, along) @ weight.double().reshape(-1, 9).T
    return spectra.float().view(POINTS, *weight.shape[:2])


def scratch_size(step: Step) -> int:
    return step.block * _SPECTRUM * (step.inputs // LANES + step.vectors)


@kernel
def convolve(
    step: Step, constants: Floats, tables: Places, arenas: Floats, pitch: int, samples: int, scratch: Floats
) -> None:
    depth, tiles = step.inputs // LANES, samples * step.rows
    # With a single panel, each point's products can replace its inputs, and less leaves the nearest cache.
    products = 0 if depth == step.vectors == step.width else step.block * _SPECTRUM * depth
    for first in range(0, tiles, step.block):
        count = min(step.block, tiles - first)
        for tile in range(count):
            sample, row = divmod(first + tile, step.rows)
            spectra = tile // ROWS * depth * _GROUP + tile % ROWS * _SPECTRUM
            _transform_patch(step, tables, arenas, sample * pitch, row, scratch, spectra)
        weights, panel = step.weights, step.inputs * step.width * LANES
        for point in range(POINTS):
            for vector in range(0, step.vectors, step.width):
                for group in range((count + ROWS - 1) // ROWS):
                    source, target = group * depth * _GROUP, products + (group * step.vectors + vector) * _GROUP
                    ahead = weights + panel + group % _FETCHERS * (panel // _FETCHERS)
                    _multiply(step, constants, weights, ahead, scratch, source + point * LANES, target + point * LANES)
                weights += panel
        for tile in range(count):
            sample, row = divmod(first + tile, step.rows)
            spectra = products + tile // ROWS * step.vectors * _GROUP + tile % ROWS * _SPECTRUM
            _restore_tile(step, constants, tables, arenas, sample * pitch, row, scratch, spectra)


@emitted()
def _transform_patch(code: Code, packed: ir.Value, tables: ir.Value, arenas: ir.Value, *arguments: ir.Value) -> None:
    start, row, scratch, spectra = arguments
    step = Step.of(code, packed)
    reads = code.at(code.at(tables, step.reads), row, POINTS)
    with code.loop(code.builder.udiv(step.inputs, INDEX(LANES))) as vector:
        channels, target = code.at(code.at(arenas, start), vector, LANES), code.at(scratch, spectra)
        spectrum = _along_both_axes(code, _evaluate, lambda i: code.load(channels, code.item(reads, i)))
        for point, value in enumerate(spectrum):
            code.store(value, code.at(target, vector, _GROUP), point * LANES)


@emitted()
def _multiply(code: Code, packed: ir.Value, constants: ir.Value, panel: ir.Value, *arguments: ir.Value) -> None:
    """At one point, a group of tiles times a panel of weights, which are (input, channel of the panel)."""
    ahead, scratch, source, target = arguments
    step = Step.of(code, packed)
    for width in code.cases(step.width, (1, 2)):
        sums = [[code.register() for _ in range(width)] for _ in range(ROWS)]
        with code.loop(code.builder.udiv(step.inputs, INDEX(LANES))) as vector:
            values = code.at(code.at(scratch, source), vector, _GROUP)
            first = code.at(code.at(constants, panel), vector, LANES * width * LANES)
            coming = code.at(code.at(constants, ahead), vector, LANES * width * LANES // _FETCHERS)
            with code.builder.if_then(code.builder.icmp_signed(">", step.block, INDEX(ROWS))):  # too many to be cached
                for line in range(0, LANES * width * LANES // _FETCHERS, _CACHE_LINE):
                    _prefetch(code, code.at(coming, line))
            for lane in range(LANES):
                weights = [code.load(first, (lane * width + j) * LANES) for j in range(width)]
                for tile, registers in enumerate(sums):
                    value = code.splat(code.item(values, tile * _SPECTRUM + lane))
                    for register, weight in zip(registers, weights, strict=True):
                        code.accumulate(register, value, weight)
        for tile, registers in enumerate(sums):
            for j, register in enumerate(registers):
                code.store(code.builder.load(register), code.at(scratch, target), j * _GROUP + tile * _SPECTRUM)


@emitted()
def _restore_tile(code: Code, packed: ir.Value, constants: ir.Value, tables: ir.Value, *arguments: ir.Value) -> None:
    arenas, start, row, scratch, spectra = arguments
    step, builder, arena = Step.of(code, packed), code.builder, code.at(arenas, start)
    writes = code.at(code.at(tables, step.writes), row, TILE * TILE)
    with code.loop(step.vectors) as vector:
        channel, spectrum = builder.mul(vector, INDEX(LANES)), code.at(code.at(scratch, spectra), vector, _GROUP)
        tile = _along_both_axes(code, _interpolate, lambda point: code.load(spectrum, point * LANES))
        bias = code.load(code.at(constants, step.bias), channel)
        places = [builder.add(code.item(writes, i), channel) for i in range(len(tile))]
        finish(code, step, [(arena, at, builder.fadd(value, bias)) for at, value in zip(places, tile, strict=True)])


def _prefetch(code: Code, pointer: ir.Value) -> None:
    """Ask for a cache line of data to read, without waiting for it. The address need not be valid."""
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, INT32, INT32, INT32])
    prefetch = cgutils.get_or_insert_function(code.builder.module, kind, "llvm.prefetch.p0")
    code.builder.call(prefetch, [pointer, INT32(0), INT32(3), INT32(1)])


def _along_both_axes(code: Code, transform: Callable[[Code, Line], Line], load: Callable[[int], ir.Value]) -> Line:
    columns = [transform(code, [load(y * PATCH + x) for y in range(PATCH)]) for x in range(PATCH)]
    return [value for line in zip(*columns, strict=True) for value in transform(code, line)]


def _evaluate(code: Code, line: Line) -> Line:
    def plus(addend: ir.Value, factor: float, value: ir.Value) -> ir.Value:
        return code.multiply_add(_constant(factor), value, addend)

    ends = [plus(plus(line[i + 4], -(NEAR**2 + FAR**2), line[i + 2]), (NEAR * FAR) ** 2, line[i]) for i in (0, 1)]
    pairs = []
    for point, other in ((NEAR, FAR), (FAR, NEAR)):
        even, odd = plus(line[4], -(other**2), line[2]), plus(line[3], -(other**2), line[1])
        pairs += [plus(even, point, odd), plus(even, -point, odd)]
    return [ends[0], *pairs, ends[1]]


def _interpolate(code: Code, line: Line) -> Line:
    builder = code.builder
    even, odd = ([combine(line[i], line[i + 1]) for i in (1, 3)] for combine in (builder.fadd, builder.fsub))

    def weighed(power: int, near: ir.Value, far: ir.Value, addend: ir.Value | None = None) -> ir.Value:
        factor = _constant(NEAR**power)
        total = builder.fmul(factor, near) if addend is None else code.multiply_add(factor, near, addend)
        return code.multiply_add(_constant(FAR**power), far, total)

    first = builder.fadd(builder.fadd(*even), line[0])
    return [first, weighed(1, odd[0], odd[1]), weighed(2, even[0], even[1]), weighed(3, odd[0], odd[1], line[5])]


def _constant(value: float) -> ir.Value:
    return ir.Constant(VECTOR, [float(value)] * LANES)
