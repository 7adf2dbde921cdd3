"""What the kernels are told to do, and how each of them stores its results.

Every sample has an arena of its own: a run of zeros, the tape of ReLU bits, and then channels-last activations. A step
finds its operands through tables of places in the arena, so strides, padding and odd sizes need no code: padding reads
the zeros, and what overhangs the output is written to a spare pixel.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numba
from llvmlite import ir
from numba.core import cgutils

from lcabench.benchmark.runtime.native.simd import INDEX, LANES, ZEROS, Code, emitted

DIRECT, DEPTHWISE, WINOGRAD = range(3)  # kinds of step
OPEN, RELU, REPLAY = range(3)  # gates: none, a ReLU that writes the tape, and its gradient, which reads it

ROWS = 8 if LANES == 16 else 6  # multiplied at once, by up to two vectors: AVX2 has only 16 registers

_BITS = ir.IntType(16)  # on the tape, for each vector


class Step(NamedTuple):
    kind: int
    rows: int  # of its tables: the output pixels of one sample, or their tiles
    taps: int  # the places that a row reads
    inputs: int  # channels
    vectors: int  # of output channels
    width: int  # the vectors in a panel of weights, 1 or 2
    block: int  # the tiles that are transformed together
    reads: int  # where its tables start
    writes: int
    weights: int  # where its constants start
    bias: int
    residual: int  # how far the addend lies from the output, or 0 if there is none
    gate: int
    tape: int  # the bits of the vector at `place` are the 16 at `tape + place / LANES`

    @classmethod
    def of(cls, code: Code, value: ir.Value) -> "Step":
        """A step whose fields are IR values, for code that is being emitted."""
        return cls(*cgutils.unpack_tuple(code.builder, value))


@emitted(numba.types.NamedUniTuple(numba.int64, len(Step._fields), Step))
def step_at(code: Code, steps: ir.Value, index: ir.Value) -> ir.Value:
    fields = len(Step._fields)
    return code.load(code.at(steps, index, fields), kind=ir.ArrayType(INDEX, fields))


def finish(code: Code, step: Step, results: Sequence[tuple[ir.Value, ir.Value, ir.Value]]) -> None:
    """Add the residual to each (arena, place, vector), pass it through the gate, and store it."""
    builder = code.builder
    registers = [cgutils.alloca_once_value(builder, vector) for _, _, vector in results]
    with builder.if_then(builder.icmp_signed("!=", step.residual, INDEX(0))):
        for (arena, place, vector), register in zip(results, registers, strict=True):
            builder.store(builder.fadd(vector, code.load(code.at(arena, step.residual), place)), register)
    for gate in code.cases(step.gate, (OPEN, RELU, REPLAY)):
        for (arena, place, _), register in zip(results, registers, strict=True):
            vector = builder.load(register)
            tape = code.at(builder.bitcast(arena, _BITS.as_pointer()), step.tape)
            bits = code.at(tape, builder.udiv(place, INDEX(LANES)))
            if gate == RELU:
                passes = builder.fcmp_unordered(">", vector, ZEROS)  # NaN passes, as in torch
                builder.store(builder.zext(builder.bitcast(passes, ir.IntType(LANES)), _BITS), bits)
            elif gate == REPLAY:
                lanes = builder.trunc(builder.load(bits), ir.IntType(LANES))
                passes = builder.bitcast(lanes, ir.VectorType(ir.IntType(1), LANES))
            code.store(vector if gate == OPEN else builder.select(passes, vector, ZEROS), arena, place)
