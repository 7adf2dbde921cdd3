"""The recurrence as plain convolutions: any device, any precision, every option."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.grad import conv2d_weight, conv3d_weight

from lcabench.benchmark.lca.dynamics import Dynamics
from lcabench.benchmark.lca.graphs import Replayed
from lcabench.benchmark.runtime.precision import full_precision


def analyse(canvas: Tensor, weight: Tensor, stride: tuple[int, ...]) -> Tensor:
    """`Phi^T canvas`."""
    return (F.conv2d if len(stride) == 2 else F.conv3d)(canvas, weight, stride=stride)


def synthesise(code: Tensor, weight: Tensor, stride: tuple[int, ...]) -> Tensor:
    """`Phi code`."""
    return (F.conv_transpose2d if len(stride) == 2 else F.conv_transpose3d)(code, weight, stride=stride)


def correlate(canvas: Tensor, code: Tensor, weight: Tensor, stride: tuple[int, ...]) -> Tensor:
    """For each feature, the sum of the canvas's patches, weighted by that feature's code."""
    gradient: Callable[..., Tensor] = conv2d_weight if len(stride) == 2 else conv3d_weight
    return gradient(canvas, weight.shape, code, stride)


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
        stride, own, recording = dynamics.stride, squared_norms(weight), any(ctx.needs_input_grad)
        masks: list[Tensor] = []  # eight steps to a byte, the last one lowest
        codes: list[Tensor] = []
        with full_precision(canvas.device):
            potential = torch.zeros_like(analyse(canvas, weight, stride))
            code, residual = torch.zeros_like(potential), canvas.clone()
            bits = torch.zeros_like(code, dtype=torch.uint8)

            def advance() -> None:
                potential.lerp_(analyse(residual, weight, stride).addcmul_(own, code), dynamics.rate)
                code.copy_(threshold(potential, dynamics))
                torch.sub(canvas, synthesise(code, weight, stride), out=residual)
                if recording:
                    torch.add(code.bool().view(torch.uint8), bits, alpha=2, out=bits)

            step_forward, misfit = Replayed(advance, canvas.device), canvas.new_zeros(len(canvas))
            for step in range(1, dynamics.steps + 1):
                if ctx.needs_input_grad[1]:
                    codes.append(code.clone())
                step_forward()
                if recording and (dynamics.steps - step) % 8 == 0:
                    masks.append(bits.clone())
                if step >= dynamics.watched_from:
                    misfit = misfit.maximum(residual.flatten(1).norm(dim=1))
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
        picture, canvas_sum, weight_sum = torch.zeros_like(canvas), torch.zeros_like(canvas), torch.zeros_like(weight)
        adjoint, bits = torch.zeros_like(cotangent), torch.zeros_like(cotangent, dtype=torch.uint8)
        pull = cotangent.clone()  # the gradient with respect to the step's code

        def retreat() -> None:
            adjoint.mul_(1 - rate).add_(pull.masked_fill_(bits & 1 == 0, 0))
            bits.bitwise_right_shift_(1)
            picture.copy_(synthesise(adjoint, weight, stride))
            canvas_sum.add_(picture)
            torch.mul(analyse(picture, weight, stride).addcmul_(own, adjoint, value=-1), -rate, out=pull)

        step_back = Replayed(retreat, canvas.device)
        with full_precision(canvas.device):
            for undone in range(ctx.dynamics.steps):
                if undone % 8 == 0:
                    bits.copy_(masks.pop())
                step_back()
                if codes:
                    code = codes.pop()
                    weight_sum += correlate(canvas - synthesise(code, weight, stride), adjoint, weight, stride)
                    weight_sum -= correlate(picture, code, weight, stride)
                    weight_sum += 2 * weight * (adjoint * code).sum_to_size(own.shape).transpose(0, 1)
        return rate * canvas_sum, rate * weight_sum if ctx.needs_input_grad[1] else None, None
