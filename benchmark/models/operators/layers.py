"""Convolution, pooling, products, normalisation and attention."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lcabench.benchmark.models.operators.table import Ints, operator, require

MAX_PADDING = 1024


class _Window:
    """Where a kernel slides over the axes after the channels. `begin` and `end` are the padding of each."""

    def __init__(self, x: Tensor, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str) -> None:
        self.rank = rank = x.ndim - 2
        require(rank in (1, 2, 3), f"a window over {rank} axes")
        self.sizes, self.kernel = x.shape[2:], list(kernel)
        self.strides, self.dilations = list(strides or [1] * rank), list(dilations or [1] * rank)
        self.spans = [(side - 1) * step + 1 for side, step in zip(kernel, self.dilations, strict=True)]
        self.begin, self.end = list(pads[:rank] or [0] * rank), list(pads[rank:] or [0] * rank)
        if auto_pad.startswith("SAME"):
            for axis, (size, span, stride) in enumerate(zip(self.sizes, self.spans, self.strides, strict=True)):
                total = max(0, (math.ceil(size / stride) - 1) * stride + span - size)
                self.begin[axis] = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
                self.end[axis] = total - self.begin[axis]
        require(max(*self.begin, *self.end, *self.spans) <= MAX_PADDING, f"a window or padding over {MAX_PADDING}")

    @property
    def suits_pooling(self) -> bool:
        """Whether torch's pooling can do the padding itself, which saves a copy."""
        return self.begin == self.end and all(2 * pad <= side for pad, side in zip(self.end, self.kernel, strict=True))

    def padded(self, x: Tensor, value: float = 0.0) -> Tensor:
        return _pad(x, self.begin, self.end, value)

    def overhung(self, x: Tensor, ceil_mode: int, value: float = 0.0) -> Tensor:
        """Extend a padded input to hold the last window of `ceil_mode`, unless that would start in the padding."""
        extra = [0] * self.rank
        for axis, size in enumerate(x.shape[2:] if ceil_mode else ()):
            start = math.ceil((size - self.spans[axis]) / self.strides[axis]) * self.strides[axis]
            if start < size - self.end[axis]:
                extra[axis] = start + self.spans[axis] - size
        return _pad(x, [0] * self.rank, extra, value)


def _pad(x: Tensor, begin: Ints, end: Ints, value: float = 0.0) -> Tensor:
    widths = [width for pair in zip(begin[::-1], end[::-1], strict=True) for width in pair]
    return F.pad(x, widths, value=value) if any(widths) else x


@operator("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
) -> Tensor:
    window = _Window(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    x, padding = (x, window.begin) if window.begin == window.end else (window.padded(x), [0] * window.rank)
    convolve = (F.conv1d, F.conv2d, F.conv3d)[window.rank - 1]
    return convolve(x, weight, bias, window.strides, padding, window.dilations, group)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    output_padding: Ints = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
) -> Tensor:
    require(not auto_pad.startswith("SAME"), "automatic padding")
    window = _Window(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[window.rank - 1]
    whole = convolve(x, weight, bias, window.strides, 0, list(output_padding) or 0, group, window.dilations)
    return _pad(whole, [-pad for pad in window.begin], [-pad for pad in window.end])


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    storage_order: int = 0,  # of the indices, which are not computed
) -> Tensor:
    window = _Window(x, kernel_shape, strides, dilations, pads, auto_pad)
    pool = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[window.rank - 1]
    if window.suits_pooling:
        pooled: Tensor = pool(x, window.kernel, window.strides, window.begin, window.dilations, bool(ceil_mode))
    else:
        x = window.overhung(window.padded(x, -math.inf), ceil_mode, -math.inf)
        pooled = pool(x, window.kernel, window.strides, 0, window.dilations)
    return pooled


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    window = _Window(x, kernel_shape, strides, dilations, pads, auto_pad)
    require(window.spans == window.kernel, "dilation")
    pool = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[window.rank - 1]
    if window.suits_pooling:
        return pool(x, window.kernel, window.strides, window.begin, bool(ceil_mode), bool(count_include_pad))
    counted = window.padded(torch.ones(1, 1, *window.sizes, device=x.device), count_include_pad)
    total, count = (
        pool(window.overhung(part, ceil_mode), window.kernel, window.strides) for part in (window.padded(x), counted)
    )
    return total / count


operator("GlobalAveragePool")(lambda x: x.mean(list(range(2, x.ndim)), keepdim=True))
operator("GlobalMaxPool")(lambda x: x.amax(list(range(2, x.ndim)), keepdim=True))
operator("MatMul")(torch.matmul)
operator("Einsum")(lambda *operands, equation: torch.einsum(equation, *operands))


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Tensor:
    product = (a.T if transA else a) @ (b.T if transB else b)
    product = product if alpha == 1 else alpha * product
    return product if c is None else product.add(c, alpha=beta)


def _per_channel(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    shape = (-1, *[1] * (x.ndim - 2))
    return torch.addcmul(shift.reshape(shape), x, scale.reshape(shape))


@operator("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    require(spatial and not training_mode, "training mode or statistics for each position")
    scale = scale * (variance + epsilon).rsqrt()
    return _per_channel(x, scale, bias - mean * scale)


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return _per_channel(F.layer_norm(x, x.shape[2:], eps=epsilon), scale, bias)


@operator("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    groups = x.reshape(len(x), num_groups, -1)
    repeats = x.shape[1] // len(scale)  # before opset 21 a group shares one scale
    normal = F.layer_norm(groups, groups.shape[2:], eps=epsilon).reshape(x.shape)
    return _per_channel(normal, scale.repeat_interleave(repeats), bias.repeat_interleave(repeats))


@operator("LayerNormalization")
def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    normal = F.layer_norm(x, x.shape[axis:], eps=epsilon)
    return normal * scale if bias is None else torch.addcmul(bias, normal, scale)


@operator("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    return x * (x.square().mean(list(range(axis % x.ndim, x.ndim)), keepdim=True) + epsilon).rsqrt() * scale


@operator("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    return F.normalize(x, p, axis, eps=torch.finfo(torch.float32).tiny)


@operator("LRN")
def local_response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    require(size % 2 and size <= MAX_PADDING, f"a size of {size}")
    squares = x.square().reshape(len(x), 1, x.shape[1], -1)
    mean = F.avg_pool2d(squares, (size, 1), 1, (size // 2, 0)).reshape(x.shape)
    return x * (bias + alpha * mean).pow(-beta)


@operator("Attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float | None = None,
    is_causal: int = 0,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,  # of an output that is not computed
) -> Tensor:
    require(query.ndim == 4 and not is_causal and not softcap, "causal, capped or packed attention")
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    if mask is not None:
        scores = scores + mask if mask.is_floating_point() else scores.where(mask, -math.inf)
    return scores.softmax(-1) @ value
