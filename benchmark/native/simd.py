"""Vector code for numba kernels, written as LLVM IR where numba's own vectoriser cannot find it.

The IR is portable: only the number of lanes depends on the processor. Nothing here checks bounds.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
WORD = 64  # values that `positive_bits` looks at

FLOAT, INDEX, INT32 = ir.FloatType(), ir.IntType(64), ir.IntType(32)
VECTOR = ir.VectorType(FLOAT, LANES)
ZEROS = ir.Constant(VECTOR, None)

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, *, inline: bool = True) -> Function:
    """Compile for other kernels to call. It cannot allocate, and so counts no references for threads to fight over."""
    options: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiled = numba.njit(function, forceinline=inline, error_model="numpy", fastmath={"contract", "nsz"}, **options)
    return cast(Function, compiled)


def large_kernel(function: Function) -> Function:
    """One that would take too long to compile anew inside each of its callers."""
    return kernel(function, inline=False)


class Code:
    """An IR builder that speaks of pointers, vectors and counted loops."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def at(self, pointer: ir.Value, index: ir.Value | int, scale: ir.Value | int = 1) -> ir.Value:
        index, scale = (INDEX(each) if isinstance(each, int) else each for each in (index, scale))
        return self.builder.gep(pointer, [self.builder.mul(index, scale)], inbounds=True)

    def item(self, pointer: ir.Value, index: ir.Value | int = 0) -> ir.Value:
        value = self.builder.load(self.at(pointer, index))
        return self.builder.zext(value, INDEX) if value.type == INT32 else value

    def load(self, pointer: ir.Value, index: ir.Value | int = 0, kind: ir.Type = VECTOR) -> ir.Value:
        return self.builder.load(self.builder.bitcast(self.at(pointer, index), kind.as_pointer()), align=4)

    def store(self, vector: ir.Value, pointer: ir.Value, index: ir.Value | int) -> None:
        self.builder.store(vector, self.builder.bitcast(self.at(pointer, index), VECTOR.as_pointer()), align=4)

    def shuffle(self, vector: ir.Value, lanes: list[int]) -> ir.Value:
        return self.builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(INT32, len(lanes)), lanes))

    def splat(self, scalar: ir.Value) -> ir.Value:
        return self.shuffle(self.builder.insert_element(ZEROS, scalar, INT32(0)), [0] * LANES)

    def total(self, vector: ir.Value) -> ir.Value:
        while half := vector.type.count // 2:
            lanes = list(range(2 * half))
            vector = self.builder.fadd(self.shuffle(vector, lanes[:half]), self.shuffle(vector, lanes[half:]))
        return self.builder.extract_element(vector, INT32(0))

    def multiply_add(self, left: ir.Value, right: ir.Value, addend: ir.Value) -> ir.Value:
        return self.builder.fadd(self.builder.fmul(left, right, flags=["contract"]), addend, flags=["contract"])

    def dot(self, lefts: list[ir.Value], rights: list[ir.Value]) -> ir.Value:
        """In two chains, since each multiply-add must wait for the one before."""
        chains = [self.builder.fmul(left, right) for left, right in zip(lefts[:2], rights[:2], strict=True)]
        for j in range(2, len(lefts)):
            chains[j % 2] = self.multiply_add(lefts[j], rights[j], chains[j % 2])
        return self.total(reduce(self.builder.fadd, chains))

    def register(self) -> ir.Value:
        """A vector variable, set to zero here."""
        return cgutils.alloca_once_value(self.builder, ZEROS)

    def accumulate(self, register: ir.Value, left: ir.Value, right: ir.Value) -> None:
        self.builder.store(self.multiply_add(left, right, self.builder.load(register)), register)

    @contextmanager
    def loop(self, stop: ir.Value, start: ir.Value | None = None) -> Iterator[ir.Value]:
        with cgutils.for_range(self.builder, stop, start=start) as loop:
            yield loop.index


def emitted(returns: Any = numba.void) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(code, *arguments)` callable from a kernel as `emit(*arguments)`. Arrays arrive as bare pointers."""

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


@emitted(numba.int64)
def positive_bits(code: Code, values: ir.Value, start: ir.Value) -> ir.Value:
    """One bit for each of the `WORD` values from `start` on, set where it is above zero."""
    word = ir.VectorType(FLOAT, WORD)
    above = code.builder.fcmp_ordered(">", code.load(values, start, word), ir.Constant(word, None))
    return code.builder.bitcast(above, INDEX)


@emitted(numba.int64)
def lowest_bit(code: Code, bits: ir.Value) -> ir.Value:
    return code.builder.cttz(bits, cgutils.true_bit)


@emitted(numba.float32)
def sum_of_squares(code: Code, values: ir.Value, count: ir.Value) -> ir.Value:
    """`count` is a multiple of `LANES`."""
    total = code.register()
    with code.loop(code.builder.udiv(count, INDEX(LANES))) as index:
        vector = code.load(code.at(values, index, LANES))
        code.accumulate(total, vector, vector)
    return code.total(code.builder.load(total))
