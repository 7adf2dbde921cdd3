"""The working-set solver as a torch function."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lcabench.benchmark.lca.dynamics import Dynamics
from lcabench.benchmark.lca.sparse import compiled, team
from lcabench.benchmark.lca.sparse.backward import Backward
from lcabench.benchmark.lca.sparse.forward import Forward
from lcabench.benchmark.lca.sparse.layout import Indices, code_sides, pack_dictionary, plan_grid
from lcabench.benchmark.lca.sparse.schedule import plan_schedule

Memory = TypeVar("Memory")


class SparseLCA(torch.autograd.Function):
    """(canvas, weight) -> (code, misfit), in float32 on the CPU, with a gradient for the canvas only."""

    @staticmethod
    def forward(ctx: Any, canvas: Tensor, weight: Tensor, dynamics: Dynamics) -> tuple[Tensor, Tensor]:
        shapes = tuple(canvas.shape[1:]), tuple(weight.shape), dynamics.stride
        grid = plan_grid(*shapes)
        dictionary, schedule = pack_dictionary(weight.detach().numpy(), grid), plan_schedule(dynamics)
        samples, bands = len(canvas), len(grid.positions)
        code, misfit = canvas.new_zeros(samples, len(weight), *code_sides(*shapes)), canvas.new_zeros(samples)
        inputs, codes, misfits = (
            canvas.detach().flatten(1).contiguous().numpy(),
            code.flatten(2).numpy(),
            misfit.numpy(),
        )
        pages = np.zeros((samples, bands * ctx.needs_input_grad[0], len(schedule.bounds) - 1, 2), np.int64)
        parts: list[dict[int, Indices]] = [{} for _ in range(samples)]

        def solve(sample: int, memory: Forward, seat: team.Seat) -> None:
            tape = compiled.solve(
                grid, dictionary, schedule, memory, seat, inputs[sample], codes[sample], pages[sample]
            )
            parts[sample][seat.rank] = tape.copy()
            if seat.rank == 0:
                misfits[sample] = np.sqrt(memory.misfit.sum(0, np.float64).max())

        _share_out(samples, bands, lambda: Forward.allocate(grid, dictionary), solve)
        ctx.plan, ctx.pages, ctx.canvas_shape = (grid, dictionary, schedule), pages, canvas.shape
        ctx.tapes = [_splice(*each) for each in zip(parts, pages, strict=True)]
        ctx.mark_non_differentiable(misfit)
        return code, misfit

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: Tensor, _: Tensor) -> tuple[Tensor, None, None]:
        grid, dictionary, _schedule = plan = ctx.plan
        tapes, pages = ctx.tapes, ctx.pages
        gradient = cotangent.new_empty(ctx.canvas_shape)
        cotangents, gradients = cotangent.flatten(2).contiguous().numpy(), gradient.flatten(1).numpy()

        def pull_back(sample: int, memory: Backward, seat: team.Seat) -> None:
            compiled.pull_back(*plan, memory, seat, cotangents[sample], tapes[sample], pages[sample], gradients[sample])

        _share_out(len(gradient), len(grid.positions), lambda: Backward.allocate(grid, dictionary), pull_back)
        return gradient, None, None


def _share_out(
    samples: int, bands: int, allocate: Callable[[], Memory], solve: Callable[[int, Memory, team.Seat], None]
) -> None:
    """Give each thread whole samples, which needs no waiting. Those too few to go round are split by band."""
    threads = torch.get_num_threads()
    split = samples % threads if samples % threads < min(bands, threads) else 0
    whole = iter(range(samples - split))

    def take_turns(_: team.Seat) -> None:
        memory = allocate()
        for sample in whole:
            solve(sample, memory, team.alone())

    if samples > split:
        team.run(min(threads, samples - split), take_turns)
    for sample in range(samples - split, samples):
        memory = allocate()
        team.run(min(threads, bands), lambda seat: solve(sample, memory, seat))


def _splice(parts: dict[int, Indices], pages: Any) -> Indices:
    """Join the threads' tapes, and shift `pages` to match."""
    if len(parts) == 1:
        return parts[0]
    start = 0
    for rank in range(len(parts)):
        pages[len(pages) * rank // len(parts) : len(pages) * (rank + 1) // len(parts)] += start
        start += len(parts[rank])
    return np.concatenate([parts[rank] for rank in range(len(parts))])
