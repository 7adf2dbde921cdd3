"""A network of layers as a torch function, with a gradient for its input only."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lcabench.benchmark.acceleration.cpu import machine
from lcabench.benchmark.acceleration.cpu.assembly import Routine, Tape, assemble, suits_winograd
from lcabench.benchmark.acceleration.cpu.direct import Floats
from lcabench.benchmark.acceleration.cpu.layers import Layer, in_order, input_gradient
from lcabench.benchmark.acceleration.cpu.steps import ROWS
from lcabench.benchmark.runtime.native import team

MANY_WEIGHTS = 2_000_000  # more than a shared cache can be counted on to hold
THREAD_PRODUCTS = 10_000_000  # some tens of microseconds, which is what another thread takes to join in

_NO_TAPE = np.empty(0, np.float32)
_idle_memory: list[Floats] = []  # kept between calls, since fresh pages cost more than the arithmetic on them


def pays(output: Layer) -> bool:
    """Whether a program would beat torch, after copying its input in and its output out."""
    convolutions = [layer for layer in in_order(output)[1:] if not layer.filter.depthwise]
    return len(convolutions) > 1 or any(suits_winograd(layer) or _is_mostly_weights(layer) for layer in convolutions)


def _is_mostly_weights(layer: Layer) -> bool:
    """Torch packs these weights again on every call."""
    return layer.filter.weight.numel() > sum(prod(each.shape) for each in (layer, *layer.operands))


class Program:
    """Computes what `original` does. A sample's result has the same bits in any batch and on any number of threads."""

    def __init__(self, output: Layer, original: Callable[[Tensor], Tensor], channels_last: bool = True) -> None:
        self.original = original
        self.input_shape, self.output_shape = in_order(output)[0].shape, output.shape
        self.flat, self.channels_last = output.flat, channels_last and not output.flat
        tape = Tape(output)
        self.forward, self.backward = assemble(output, tape), assemble(input_gradient(output), tape)

    def __call__(self, input: Tensor) -> Tensor:
        suitable = type(input) is Tensor and input.is_cpu and input.dtype == torch.float32
        if not suitable or input.shape[1:] != self.input_shape or torch.is_autocast_enabled("cpu"):
            return self.original(input)
        if input.requires_grad and torch.is_grad_enabled():
            output: Tensor = _Differentiable.apply(input, self)
            return output
        return self.answer(input, _NO_TAPE, machine.NO_TAPE)

    def answer(self, x: Tensor, tape: Floats, taping: int) -> Tensor:
        output = _empty(len(x), (prod(self.output_shape),) if self.flat else self.output_shape, self.channels_last)
        _execute(self.forward, x, output, tape, taping)
        return output


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, program: Program) -> Tensor:
        ctx.program, ctx.tape = program, np.empty(len(x) * program.forward.tape, np.float32)
        ctx.channels_last = not x.is_contiguous()
        ctx.save_for_backward(x)
        return program.answer(x, ctx.tape, machine.RECORD)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        program: Program = ctx.program
        if torch.is_grad_enabled():  # a model that differentiates its own gradient needs torch's graph of it
            (x,) = ctx.saved_tensors
            return torch.autograd.grad(program.original(x), x, cotangent, create_graph=True)[0], None
        gradient = _empty(len(cotangent), program.input_shape, ctx.channels_last)
        _execute(program.backward, cotangent, gradient, ctx.tape, machine.PLAY)
        return gradient, None


def _empty(samples: int, shape: tuple[int, ...], channels_last: bool) -> Tensor:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty((samples, *shape), dtype=torch.float32, memory_format=layout)


def _execute(routine: Routine, source: Tensor, target: Tensor, tape: Floats, taping: int) -> None:
    if not (samples := source.shape[0]):
        return
    (sources, planar_in), (targets, planar_out) = _values(source), _values(target)
    chunk = _chunk(routine)

    def work(seat: team.Seat) -> None:
        start, stop = samples * seat.rank // seat.size, samples * (seat.rank + 1) // seat.size
        memory = _borrow(routine.scratch + min(chunk, stop - start) * routine.pitch)
        machine.run(routine, memory, (start, stop, chunk), sources, targets, (planar_in, planar_out), tape, taping)
        _idle_memory.append(memory)

    team.run(min(torch.get_num_threads(), samples, 1 + samples * routine.products // THREAD_PRODUCTS), work)


def _chunk(routine: Routine) -> int:
    """Few samples keep their activations in cache; many share each reading of the weights."""
    return 4 * ROWS if len(routine.constants) > max(MANY_WEIGHTS, routine.pitch) else ROWS


def _values(tensor: Tensor) -> tuple[Floats, bool]:
    """The values in their order in memory, and whether that order is channel by channel."""
    values = tensor.detach().numpy()
    if values.ndim == 4 and (last := values.transpose(0, 2, 3, 1)).flags.c_contiguous:
        return last.ravel(), False
    return values.ravel(), True


def _borrow(size: int) -> Floats:
    try:
        memory = _idle_memory.pop()
    except IndexError:
        memory = _NO_TAPE
    return memory if len(memory) >= size else torch.zeros(size, dtype=torch.float32).numpy()
