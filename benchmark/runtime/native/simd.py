"""Vector code for numba kernels, written as LLVM IR where numba's own vectoriser cannot find it.

The IR is portable but for `pair_products`, and the processor sets the number of lanes. Nothing here checks bounds.
"""

from collections.abc import Callable, Iterable, Iterator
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
MULTIPLIES_PAIRS = ("+avx512bw" if LANES == 16 else "+avx2") in _FEATURES  # without it, `pair_products` cannot compile
WORD = 64  # values that `positive_bits` looks at

FLOAT, INDEX, INT32 = ir.FloatType(), ir.IntType(64), ir.IntType(32)
VECTOR = ir.VectorType(FLOAT, LANES)
ZEROS = ir.Constant(VECTOR, None)
WHOLES, SHORTS = ir.VectorType(INT32, LANES), ir.VectorType(ir.IntType(16), 2 * LANES)  # as wide as `VECTOR`

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, *, inline: bool = True) -> Function:
    """Compile for other kernels to call. It cannot allocate, and so counts no references for threads to fight over."""
    options: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiled = numba.njit(function, forceinline=inline, error_model="numpy", fastmath={"contract", "nsz"}, **options)
    return cast(Function, compiled)


def large_kernel(function: Function) -> Function:
    """A kernel that is not inlined, since compiling it inside each of its callers would take too long."""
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
        self.builder.store(vector, self.builder.bitcast(self.at(pointer, index), vector.type.as_pointer()), align=4)

    def shuffle(self, vector: ir.Value, lanes: list[int], second: ir.Value | None = None) -> ir.Value:
        """The lanes of `second` are numbered on from those of `vector`."""
        chosen = ir.Constant(ir.VectorType(INT32, len(lanes)), lanes)
        return self.builder.shuffle_vector(vector, second or vector, chosen)

    def splat(self, scalar: ir.Value, lanes: int = LANES) -> ir.Value:
        empty = ir.Constant(ir.VectorType(scalar.type, lanes), None)
        return self.shuffle(self.builder.insert_element(empty, scalar, INT32(0)), [0] * lanes)

    def total(self, vector: ir.Value, combine: Callable[..., ir.Value] | None = None) -> ir.Value:
        while half := vector.type.count // 2:
            vector = (combine or self.builder.fadd)(*self._halves(vector, half))
        return self.builder.extract_element(vector, INT32(0))

    def two_totals(self, first: ir.Value, second: ir.Value) -> ir.Value:
        """The sums of two vectors, side by side."""
        lanes = [start + j + LANES * which for start in range(0, LANES, 4) for j in (0, 1) for which in (0, 1)]
        vector = self.builder.fadd(*(self.shuffle(first, [lane + on for lane in lanes], second) for on in (0, 2)))
        while (half := vector.type.count // 2) > 1:
            vector = self.builder.fadd(*self._halves(vector, half))
        return vector

    def larger(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.icmp_signed(">", left, right), left, right)

    def multiply_add(self, left: ir.Value, right: ir.Value, addend: ir.Value) -> ir.Value:
        return self.builder.fadd(self.builder.fmul(left, right, flags=["contract"]), addend, flags=["contract"])

    def dot(self, lefts: list[ir.Value], rights: list[ir.Value]) -> ir.Value:
        """Sums the products in two chains, since each multiply-add must wait for the one before."""
        chains = [self.builder.fmul(left, right) for left, right in zip(lefts[:2], rights[:2], strict=True)]
        for j in range(2, len(lefts)):
            chains[j % 2] = self.multiply_add(lefts[j], rights[j], chains[j % 2])
        return self.total(reduce(self.builder.fadd, chains))

    def pair_products(self, left: ir.Value, right: ir.Value) -> ir.Value:
        """Multiply two `SHORTS`, and add each two neighbouring products to give `WHOLES`."""
        kind = ir.FunctionType(WHOLES, [SHORTS, SHORTS])
        name = "llvm.x86.avx512.pmaddw.d.512" if LANES == 16 else "llvm.x86.avx2.pmadd.wd"
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), [left, right])

    def register(self, kind: ir.Type = VECTOR) -> ir.Value:
        """A vector variable, set to zero here."""
        return cgutils.alloca_once_value(self.builder, ir.Constant(kind, None))

    def accumulate(self, register: ir.Value, left: ir.Value, right: ir.Value) -> None:
        self.builder.store(self.multiply_add(left, right, self.builder.load(register)), register)

    @contextmanager
    def loop(self, stop: ir.Value, start: ir.Value | None = None, step: int = 1) -> Iterator[ir.Value]:
        with cgutils.for_range_slice(self.builder, start or INDEX(0), stop, INDEX(step)) as (index, _):
            yield index

    def cases(self, value: ir.Value, choices: Iterable[int]) -> Iterator[int]:
        """Emit the caller's code once for each choice, under a switch on `value`."""
        end = self.builder.append_basic_block()
        switch = self.builder.switch(value, end)
        for choice in choices:
            block = self.builder.append_basic_block()
            switch.add_case(INDEX(choice), block)
            self.builder.position_at_end(block)
            yield choice
            self.builder.branch(end)
        self.builder.position_at_end(end)

    def _halves(self, vector: ir.Value, half: int) -> list[ir.Value]:
        return [self.shuffle(vector, list(range(start, start + half))) for start in (0, half)]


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
    return code.builder.cttz(bits, cgutils.false_bit)


@emitted(numba.int64)
def count_bits(code: Code, bits: ir.Value) -> ir.Value:
    return code.builder.ctpop(bits)


@emitted(numba.float32)
def squared_sum(code: Code, left: ir.Value, right: ir.Value, count: ir.Value) -> ir.Value:
    """`|left + right|^2` over the first `count` values, a multiple of `LANES`."""
    total = code.register()
    with code.loop(count, step=LANES) as index:
        vector = code.builder.fadd(code.load(left, index), code.load(right, index))
        code.accumulate(total, vector, vector)
    return code.total(code.builder.load(total))


@emitted(numba.float32)
def largest_size(code: Code, values: ir.Value, count: ir.Value) -> ir.Value:
    """The largest absolute value of the first `count`. Reads on to the end of their last vector."""
    builder, largest = code.builder, code.register(WHOLES)
    with code.loop(count, step=LANES) as index:
        left = code.splat(builder.trunc(builder.sub(count, index), INT32))
        inside = builder.icmp_signed("<", ir.Constant(WHOLES, list(range(LANES))), left)
        sizes = builder.and_(code.load(values, index, WHOLES), code.splat(INT32(2**31 - 1)))  # which sort as integers
        builder.store(builder.select(inside, code.larger(sizes, builder.load(largest)), builder.load(largest)), largest)
    return builder.bitcast(code.total(builder.load(largest), code.larger), FLOAT)
