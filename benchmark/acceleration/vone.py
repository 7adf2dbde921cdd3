"""VOneNet's cells and their noise in one CPU kernel. As a dozen torch operations, they take a third of each pass."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

from lcabench.benchmark.acceleration.cpu.direct import Floats
from lcabench.benchmark.acceleration.passes import SharedStart
from lcabench.benchmark.models.description import VOneFrontend
from lcabench.benchmark.models.frontends import LEAST_ENERGY, LEAST_VARIANCE
from lcabench.benchmark.runtime.native import team
from lcabench.benchmark.runtime.native.caching import compile_cached
from lcabench.benchmark.runtime.native.simd import kernel

ZERO, HALF, FLOOR = np.float32(0), np.float32(0.5), np.float32(LEAST_ENERGY)

Constants = tuple[float, float, float]  # the gain; the noise's variance for each unit of rate; its variance at rest


class FusedVOneNet(SharedStart):
    """`steady` ends with the filters, and `noisy` starts after the cells' noise."""

    def __init__(self, steady: nn.Module, cells: VOneFrontend, noisy: nn.Module) -> None:
        super().__init__(steady, noisy)
        self.cells = cells

    def forward(self, pixels: Tensor, passes: int = 1) -> Tensor:
        responses = self.steady(pixels).contiguous()
        noise = torch.randn(len(pixels) * passes, self.cells.features, *responses.shape[2:], dtype=torch.float32)
        logits: Tensor = self.noisy(_NoisyRates.apply(responses, noise, self.cells))
        return logits


class _NoisyRates(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, responses: Tensor, noise: Tensor, cells: VOneFrontend) -> Tensor:
        ctx.save_for_backward(responses, noise)
        ctx.cells, fired = cells, torch.empty_like(noise)
        _each_sample(_fire, cells, responses, noise, fired)
        return fired

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None]:
        responses, noise = ctx.saved_tensors
        gradient = torch.empty_like(responses)
        _each_sample(_trace_back, ctx.cells, responses, noise, cotangent.contiguous(), gradient)
        return gradient, None, None


def _each_sample(compute: Callable[..., None], cells: VOneFrontend, *tensors: Tensor) -> None:
    """Call `compute` with a sample's part of each tensor, by (pass, channel, place)."""
    samples, places = len(tensors[0]), tensors[0].shape[2:].numel()
    arrays = [each.detach().numpy().reshape(samples, -1, each.shape[1], places) for each in tensors]
    scale = cells.noise_scale
    if cells.noise_model == "gaussian":
        constants = (cells.gain, 0.0, scale**2)
    else:
        constants = (cells.gain, 1 / scale, (cells.noise_level + LEAST_VARIANCE) / scale**2)

    def work(seat: team.Seat) -> None:
        scratch = np.empty((3, places), np.float32)
        for sample in range(seat.rank, samples, seat.size):
            compute(constants, cells.simple, scratch, *(each[sample] for each in arrays))

    team.run(min(torch.get_num_threads(), samples), work)


@kernel
def _respond(constants: Constants, simple: int, responses: Floats, cell: int, rates: Floats, spread: Floats) -> None:
    """Fill in one cell's mean rate at each place, and the deviation of its noise."""
    gain, growth, at_rest = constants
    first = responses[cell]
    if cell < simple:
        for place in range(len(rates)):
            rates[place] = (ZERO if first[place] <= 0 else first[place]) * gain
    else:
        second = responses[cell + (len(responses) - simple) // 2]
        for place in range(len(rates)):
            energy = first[place] * first[place] + second[place] * second[place]
            rates[place] = np.sqrt((FLOOR if energy < FLOOR else energy) * HALF) * gain
    for place in range(len(rates)):
        spread[place] = np.sqrt(rates[place] * growth + at_rest)


def _fire(constants: Constants, simple: int, scratch: Floats, responses: Floats, noise: Floats, fired: Floats) -> None:
    rates, spread = scratch[0], scratch[1]
    for cell in range(noise.shape[1]):
        _respond(constants, simple, responses[0], cell, rates, spread)
        for each in range(len(noise)):
            draws, output = noise[each, cell], fired[each, cell]
            for place in range(len(rates)):
                rate = rates[place] + draws[place] * spread[place]
                output[place] = ZERO if rate <= 0 else rate


def _trace_back(
    constants: Constants,
    simple: int,
    scratch: Floats,
    responses: Floats,
    noise: Floats,
    cotangent: Floats,
    gradient: Floats,
) -> None:
    gain, growth, _ = constants
    rates, spread, total = scratch[0], scratch[1], scratch[2]
    for cell in range(noise.shape[1]):
        _respond(constants, simple, responses[0], cell, rates, spread)
        total[:] = 0
        for each in range(len(noise)):
            draws, given = noise[each, cell], cotangent[each, cell]
            for place in range(len(rates)):
                passed = given[place] * (gain + draws[place] * (HALF * gain * growth) / spread[place])
                total[place] += ZERO if rates[place] + draws[place] * spread[place] <= 0 else passed
        if cell < simple:
            response, output = responses[0, cell], gradient[0, cell]
            for place in range(len(rates)):
                output[place] = total[place] * (response[place] > 0)
        else:
            for channel in (cell, cell + noise.shape[1] - simple):
                response, output = responses[0, channel], gradient[0, channel]
                for place in range(len(rates)):
                    output[place] = total[place] * response[place] * (HALF * gain) / rates[place]


_SETTINGS = numba.types.UniTuple(numba.float32, 3), numba.int64, numba.float32[:, ::1]
_ARRAY = numba.float32[:, :, ::1]
_fire = compile_cached(_fire, Path(__file__).parent, *_SETTINGS, *[_ARRAY] * 3)
_trace_back = compile_cached(_trace_back, Path(__file__).parent, *_SETTINGS, *[_ARRAY] * 4)
