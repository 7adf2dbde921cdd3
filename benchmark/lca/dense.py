"""The recurrence as plain convolutions: any device, any precision, every option."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from lcabench.benchmark.lca.dynamics import Dynamics


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Switch off autocast and TF32, whose rounding would pile up over hundreds of steps."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        convolutions.fp32_precision = before


def analyse(canvas: Tensor, weight: Tensor, stride: tuple[int, ...]) -> Tensor:
    """`Phi^T canvas`."""
    return (F.conv2d if len(stride) == 2 else F.conv3d)(canvas, weight, stride=stride)


def synthesise(code: Tensor, weight: Tensor, stride: tuple[int, ...]) -> Tensor:
    """`Phi code`."""
    return (F.conv_transpose2d if len(stride) == 2 else F.conv_transpose3d)(code, weight, stride=stride)


def correlate(canvas: Tensor, code: Tensor, weight: Tensor, stride: tuple[int, ...]) -> Tensor:
    """For each feature, the sum of the canvas's patches, weighted by that feature's code."""
    gradient = torch.nn.grad.conv2d_weight if len(stride) == 2 else torch.nn.grad.conv3d_weight
    summed: Tensor = gradient(canvas, weight.shape, code, stride)
    return summed


def squared_norms(weight: Tensor) -> Tensor:
    """`d`, shaped to broadcast over a code."""
    return weight.square().sum(tuple(range(1, weight.ndim)), keepdim=True).transpose(0, 1)


def threshold(potential: Tensor, dynamics: Dynamics) -> Tensor:
    if not dynamics.nonnegative:
        return (F.hardshrink if dynamics.hard else F.softshrink)(potential, dynamics.lambda_)
    if dynamics.hard:
        return F.threshold(potential, dynamics.lambda_, 0.0)
    return (potential - dynamics.lambda_).relu_()


class DenseLCA(torch.autograd.Function):
    """(canvas, weight) -> (code, misfit). Keeps a bit per unit and step, and whole codes only to train `weight`."""

    @staticmethod
    def forward(ctx: Any, canvas: Tensor, weight: Tensor, dynamics: Dynamics) -> tuple[Tensor, Tensor]:
        stride, own = dynamics.stride, squared_norms(weight)
        with full_precision(canvas.device):
            potential = torch.zeros_like(analyse(canvas, weight, stride))
            code, misfit = torch.zeros_like(potential), canvas.new_zeros(len(canvas))
            masks: list[Tensor] = []  # eight steps to a byte
            codes: list[Tensor] = []
            for step in range(dynamics.steps + 1):
                if any(ctx.needs_input_grad):
                    if step % 8 == 0:
                        masks.append(torch.zeros_like(code, dtype=torch.uint8))
                    masks[-1].add_(code.bool(), alpha=1 << step % 8)
                residual = canvas - synthesise(code, weight, stride)
                if step >= dynamics.watched_from:
                    misfit = misfit.maximum(residual.flatten(1).norm(dim=1))
                if step == dynamics.steps:
                    break
                if ctx.needs_input_grad[1]:
                    codes.append(code)
                potential.lerp_(analyse(residual, weight, stride).addcmul_(own, code), dynamics.rate)
                code = threshold(potential, dynamics)
        ctx.dynamics, ctx.mask_count = dynamics, len(masks)
        ctx.save_for_backward(canvas, weight, *masks, *codes)
        ctx.mark_non_differentiable(misfit)
        return code, misfit

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: Tensor, _: Tensor) -> tuple[Tensor, Tensor | None, None]:
        canvas, weight, *history = ctx.saved_tensors
        masks, codes = history[: ctx.mask_count], history[ctx.mask_count :]
        stride, rate, own = ctx.dynamics.stride, ctx.dynamics.rate, squared_norms(weight)

        def on(step: int) -> Tensor:
            mask: Tensor = masks[step // 8] & (1 << step % 8)
            return mask.bool()

        canvas_sum, weight_sum = torch.zeros_like(canvas), torch.zeros_like(weight)
        with full_precision(canvas.device):
            adjoint = cotangent * on(ctx.dynamics.steps)
            for step in reversed(range(ctx.dynamics.steps)):
                picture = synthesise(adjoint, weight, stride)
                canvas_sum += picture
                if codes:
                    code = codes[step]
                    weight_sum += correlate(canvas - synthesise(code, weight, stride), adjoint, weight, stride)
                    weight_sum -= correlate(picture, code, weight, stride)
                    weight_sum += 2 * weight * (adjoint * code).sum_to_size(own.shape).transpose(0, 1)
                lateral = analyse(picture, weight, stride).addcmul_(own, adjoint, value=-1).mul_(on(step))
                adjoint.mul_(1 - rate).sub_(lateral, alpha=rate)
        return rate * canvas_sum, rate * weight_sum if ctx.needs_input_grad[1] else None, None
