"""Operators that move, pick or repeat values."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from lcabench.benchmark.models.operators.table import Ints, operator, require

operator("Concat")(lambda *xs, axis: torch.cat(xs, axis))
operator("Transpose")(lambda x, *, perm=(): x.permute(list(perm or range(x.ndim)[::-1])))
operator("Flatten")(lambda x, *, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))
operator("Squeeze", "axes")(lambda x, *, axes=(): x.squeeze(tuple(axes)) if axes else x.squeeze())
operator("Tile", "repeats")(lambda x, *, repeats: x.repeat(repeats))
operator("Trilu", "k")(lambda x, *, k=(0,), upper=1: x.triu(k[0]) if upper else x.tril(k[0]))


@operator("Reshape", "shape")
def reshape(x: Tensor, *, shape: Ints, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape)])


@operator("Expand", "shape")
def expand(x: Tensor, *, shape: Ints) -> Tensor:
    padded = [*[1] * (x.ndim - len(shape)), *shape]
    added = len(padded) - x.ndim
    return x.expand([-1 if size == 1 and axis >= added else size for axis, size in enumerate(padded)])


@operator("Unsqueeze", "axes")
def unsqueeze(x: Tensor, *, axes: Ints) -> Tensor:
    rank = x.ndim + len(axes)
    for axis in sorted(axis % rank for axis in axes):
        x = x.unsqueeze(axis)
    return x


@operator("Split", "split")
def split(x: Tensor, *, num_outputs: int, split: Ints = (), axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(x.split(list(split) or math.ceil(x.shape[axis] / num_outputs), axis))


@operator("Slice", "starts", "ends", "axes", "steps")
def slice_(x: Tensor, *, starts: Ints, ends: Ints, axes: Ints = (), steps: Ints = ()) -> Tensor:
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        size = x.shape[axis]
        start, end, step = slice(max(start, -size), end, step).indices(size)
        if step < 0:
            x, start, end, step = x.flip(axis), size - 1 - start, size - 1 - end, -step
        x = x[(slice(None),) * (axis % x.ndim) + (slice(start, end, step),)]
    return x


def _from_start(indices: Tensor, size: int) -> Tensor:
    return torch.where(indices < 0, indices + size, indices).long()


@operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis %= x.ndim
    picked = x.index_select(axis, _from_start(indices, x.shape[axis]).flatten())
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, _from_start(indices, x.shape[axis]))


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    require(not batch_dims, "batch_dims")
    return x[indices.unbind(-1)]


@operator("ScatterElements")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    require(reduction in ("none", "add"), f"the reduction {reduction}")
    scatter = x.scatter_add if reduction == "add" else x.scatter
    return scatter(axis, _from_start(indices, x.shape[axis]), updates)


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    require(reduction in ("none", "add"), f"the reduction {reduction}")
    return x.index_put(indices.unbind(-1), updates, accumulate=reduction == "add")


@operator("Pad", "pads", "value", "axes")
def pad(
    x: Tensor, *, pads: Ints, value: float | Sequence[float] = 0.0, axes: Ints = (), mode: str = "constant"
) -> Tensor:
    axes = [axis % x.ndim for axis in axes or range(x.ndim)]
    widths = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    if mode == "constant":
        flat = [width for axis in reversed(range(x.ndim)) for width in widths.get(axis, (0, 0))]
        return F.pad(x, flat, value=value[0] if isinstance(value, Sequence) else value)
    require(mode in ("edge", "reflect", "wrap"), f"the mode {mode}")
    for axis, (begin, end) in widths.items():
        if begin or end:
            last = x.shape[axis] - 1
            at = torch.arange(-begin, last + 1 + end, device=x.device)
            if mode == "reflect":
                at = last - (at % max(1, 2 * last) - last).abs()
            x = x.index_select(axis, at % (last + 1) if mode == "wrap" else at.clamp(0, last))
    return x


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(x, blocksize)


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    x = F.pixel_unshuffle(x, blocksize)
    return x.unflatten(1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2) if mode == "DCR" else x
