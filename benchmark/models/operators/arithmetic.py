"""Elementwise operators, activations, reductions and noise."""

from collections.abc import Callable
from functools import partial, reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from lcabench.benchmark.models.operators.table import DTYPES, Function, Ints, operator, require

_SAME_IN_TORCH = (
    "Abs Acos Add Asin Atan Ceil Cos Cosh Erf Exp Floor Greater IsNaN Less Log Mul Neg Reciprocal Relu Round Sigmoid "
    "Sign Sin Sinh Sqrt Sub Tan Tanh Where"
)
_ONE_LINERS: dict[str, Function] = {
    **{name: getattr(torch, name.lower()) for name in _SAME_IN_TORCH.split()},
    "And": torch.logical_and,
    "Or": torch.logical_or,
    "Xor": torch.logical_xor,
    "Not": torch.logical_not,
    "Equal": torch.eq,
    "GreaterOrEqual": torch.ge,
    "LessOrEqual": torch.le,
    "IsInf": lambda x, *, detect_negative=1, detect_positive=1: (
        x.isneginf() & bool(detect_negative) | x.isposinf() & bool(detect_positive)
    ),
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Mod": lambda a, b, *, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Pow": lambda a, b: torch.pow(a, b).to(a.dtype),
    "Max": lambda *xs: reduce(torch.maximum, xs),
    "Min": lambda *xs: reduce(torch.minimum, xs),
    "Sum": lambda *xs: reduce(torch.add, xs),
    "Mean": lambda *xs: reduce(torch.add, xs) / len(xs),
    "CastLike": lambda x, like, *, saturate=1, round_mode="up": x.to(like.dtype),
    "Celu": lambda x, *, alpha=1.0: F.celu(x, alpha),
    "Elu": lambda x, *, alpha=1.0: F.elu(x, alpha),
    "Gelu": lambda x, *, approximate="none": F.gelu(x, approximate=approximate),
    "HardSigmoid": lambda x, *, alpha=0.2, beta=0.5: F.hardtanh(alpha * x + beta, 0.0, 1.0),
    "HardSwish": F.hardswish,
    "LeakyRelu": lambda x, *, alpha=0.01: F.leaky_relu(x, alpha),
    "Mish": F.mish,
    "PRelu": lambda x, slope: torch.where(x > 0, x, slope * x),
    "Selu": lambda x, *, alpha=1.6732632, gamma=1.050701: gamma * F.elu(x, alpha),
    "Softplus": F.softplus,
    "Softsign": F.softsign,
    "Swish": lambda x, *, alpha=1.0: x * torch.sigmoid(alpha * x),
    "ThresholdedRelu": lambda x, *, alpha=1.0: F.threshold(x, alpha, 0.0),
}
for _name, _function in _ONE_LINERS.items():
    operator(_name)(_function)


@operator("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The other attributes concern 8-bit floats."""
    require(to in DTYPES, f"the type number {to}")
    return x.to(DTYPES[to])


@operator("Clip")
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    return x if min is None and max is None else torch.clamp(x, min, max)  # type: ignore[arg-type]


def _softmax(function: Callable[[Tensor, int], Tensor], x: Tensor, *, axis: int = -1, flatten: int = 0) -> Tensor:
    """`flatten` is the meaning before opset 13: all axes from `axis` on count as one."""
    return function(x.flatten(axis), -1).reshape(x.shape) if flatten else function(x, axis)


operator("Softmax")(partial(_softmax, torch.softmax))
operator("LogSoftmax")(partial(_softmax, torch.log_softmax))


def _reduce(
    function: Callable[..., Tensor], x: Tensor, *, axes: Ints = (), keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    if noop_with_empty_axes and not axes:
        return function(x[None], [0], False).to(x.dtype)
    return function(x, list(axes or range(x.ndim)), bool(keepdims)).to(x.dtype)


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceSum": torch.sum,
    "ReduceMean": lambda x, axes, keep: x.float().mean(axes, keep),
    "ReduceMax": torch.amax,
    "ReduceMin": torch.amin,
    "ReduceLogSumExp": torch.logsumexp,
    "ReduceL1": lambda x, axes, keep: x.abs().sum(axes, keep),
    "ReduceL2": lambda x, axes, keep: torch.linalg.vector_norm(x, 2, axes, keep),
    "ReduceSumSquare": lambda x, axes, keep: x.square().sum(axes, keep),
    "ReduceProd": lambda x, axes, keep: reduce(
        lambda rest, axis: rest.prod(axis, keep), sorted((axis % x.ndim for axis in axes), reverse=True), x
    ),
}
for _name, _function in _REDUCTIONS.items():
    operator(_name, "axes")(partial(_reduce, _function))


def _arg(
    function: Callable[..., Tensor], x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    require(not select_last_index, "select_last_index")
    return function(x, axis, bool(keepdims))


operator("ArgMax")(partial(_arg, torch.argmax))
operator("ArgMin")(partial(_arg, torch.argmin))


@operator("TopK", "k")
def top_k(x: Tensor, *, k: int | Ints, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, ...]:
    return tuple(x.topk(k if isinstance(k, int) else k[0], axis, bool(largest)))


@operator("CumSum", "axis")
def cumulative_sum(x: Tensor, *, axis: Ints, exclusive: int = 0, reverse: int = 0) -> Tensor:
    (along,) = axis
    total = x.flip(along).cumsum(along, dtype=x.dtype).flip(along) if reverse else x.cumsum(along, dtype=x.dtype)
    return total - x if exclusive else total


# Noise comes from torch's default generator, which the protocol seeds. The input only names the device.
@operator("RandomNormal")
def random_normal(x: Tensor, *, shape: Ints, mean: float = 0.0, scale: float = 1.0) -> Tensor:
    return mean + scale * torch.randn(tuple(shape), device=x.device)


@operator("RandomUniform")
def random_uniform(x: Tensor, *, shape: Ints, low: float = 0.0, high: float = 1.0) -> Tensor:
    return low + (high - low) * torch.rand(tuple(shape), device=x.device)
