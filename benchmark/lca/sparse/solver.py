"""The working-set solver as a torch function."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lcabench.benchmark.lca.dynamics import Dynamics
from lcabench.benchmark.lca.sparse import compiled
from lcabench.benchmark.lca.sparse.backward import Backward
from lcabench.benchmark.lca.sparse.forward import Forward
from lcabench.benchmark.lca.sparse.layout import Indices, Integers, code_sides, pack_dictionary, plan_grid
from lcabench.benchmark.lca.sparse.schedule import plan_schedule
from lcabench.benchmark.runtime.native import team

Memory = TypeVar("Memory")


class SparseLCA(torch.autograd.Function):
    """(canvas, weight) -> (code, misfit), in float32 on the CPU, with a gradient for the canvas only."""

    @staticmethod
    def forward(ctx: Any, canvas: Tensor, weight: Tensor, dynamics: Dynamics) -> tuple[Tensor, Tensor]:
        shapes = tuple(canvas.shape[1:]), tuple(weight.shape), dynamics.stride
        grid, schedule = plan_grid(*shapes), plan_schedule(dynamics)
        dictionary = pack_dictionary(weight.detach().numpy(), grid)
        samples, bands, blocks = len(canvas), len(grid.places), len(schedule.bounds) - 1
        code, misfit = canvas.new_zeros(samples, len(weight), *code_sides(*shapes)), canvas.new_zeros(samples)
        canvases = canvas.detach().flatten(1).contiguous().numpy()
        codes, misfits = code.flatten(2).numpy(), misfit.numpy()
        pages = np.zeros((samples, bands if ctx.needs_input_grad[0] else 0, blocks, 2), np.int64)
        tapes: list[dict[int, Indices]] = [{} for _ in range(samples)]

        def solve(i: int, memory: Forward, seat: team.Seat) -> None:
            tape = compiled.solve(grid, dictionary, schedule, memory, seat, canvases[i], codes[i], pages[i])
            tapes[i][seat.rank] = tape.copy()  # without its spare room
            if seat.rank == 0:
                misfits[i] = np.sqrt(memory.misfit.sum(0, np.float64).max())

        _share_out(samples, bands, partial(Forward.allocate, grid, dictionary), solve)
        ctx.plan, ctx.canvas_shape = (grid, dictionary, schedule), canvas.shape
        ctx.save_for_backward(torch.from_numpy(pages), *map(torch.from_numpy, map(_splice, tapes, pages)))
        ctx.mark_non_differentiable(misfit)
        return code, misfit

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: Tensor, _: Tensor) -> tuple[Tensor, None, None]:
        grid, dictionary, schedule = ctx.plan
        pages, *tapes = (saved.numpy() for saved in ctx.saved_tensors)
        gradient = cotangent.new_empty(ctx.canvas_shape)
        cotangents, gradients = cotangent.detach().flatten(2).contiguous().numpy(), gradient.flatten(1).numpy()

        def pull_back(i: int, memory: Backward, seat: team.Seat) -> None:
            arrays = cotangents[i], tapes[i], pages[i], gradients[i]
            compiled.pull_back(grid, dictionary, schedule, memory, seat, *arrays)

        _share_out(len(gradient), len(grid.places), partial(Backward.allocate, grid, dictionary), pull_back)
        return gradient, None, None


def _share_out(
    samples: int, bands: int, allocate: Callable[[], Memory], work: Callable[[int, Memory, team.Seat], None]
) -> None:
    """Give each thread whole samples, which needs no waiting. Those too few to go round are split by band."""
    threads = torch.get_num_threads()
    left_over = samples % threads
    whole = samples - left_over if left_over < bands else samples
    waiting = iter(range(whole))

    def take_turns(seat: team.Seat) -> None:
        memory = allocate()
        for sample in waiting:
            if not seat.abandoned:
                work(sample, memory, team.alone())

    if whole:
        team.run(min(threads, whole), take_turns)
    for sample in range(whole, samples):
        team.run(min(threads, bands), partial(work, sample, allocate()))


def _splice(parts: dict[int, Indices], pages: Integers) -> Indices:
    """Join one sample's tapes from each thread, and shift its pages to match."""
    if len(parts) == 1:
        return parts[0]
    tapes = [parts[rank] for rank in range(len(parts))]
    for rank in range(1, len(tapes)):
        pages[len(pages) * rank // len(tapes) :] += len(tapes[rank - 1])
    return np.concatenate(tapes)
