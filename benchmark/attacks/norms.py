"""The geometry of an attack's budget."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


@dataclass(frozen=True)
class Norm:
    length: Callable[[Tensor], Tensor]  # of each sample, shaped to broadcast over it
    steepest: Callable[[Tensor], Tensor]  # the step of length 1 that gains most along a gradient
    shrink: Callable[[Tensor, Tensor | float], Tensor]  # the nearest change no longer than epsilon

    def project(self, pixels: Tensor, original: Tensor, epsilon: Tensor | float) -> Tensor:
        """Clip to the pixel range, then move back inside the budget: the order that ART uses."""
        return self.shrink(pixels.clamp(0, 1).sub_(original), epsilon).add_(original).clamp_(0, 1)


class Budget(NamedTuple):
    norm: str  # a key of NORMS
    radius: float


def _sample_dims(batch: Tensor) -> tuple[int, ...]:
    return tuple(range(1, batch.ndim))


def _largest(batch: Tensor) -> Tensor:
    return batch.abs().amax(dim=_sample_dims(batch), keepdim=True)


def _euclidean(batch: Tensor) -> Tensor:
    return batch.square().sum(dim=_sample_dims(batch), keepdim=True).sqrt()


def _unit(batch: Tensor) -> Tensor:
    scaled = batch / _largest(batch).clamp_min(torch.finfo(batch.dtype).tiny)  # squares of tiny gradients underflow
    return scaled.div_(_euclidean(scaled).clamp_min(1e-12))


LINF = Norm(_largest, torch.sign, lambda change, epsilon: change.clamp(-epsilon, epsilon))  # type: ignore[arg-type]
L2 = Norm(_euclidean, _unit, lambda change, epsilon: change * (epsilon / _euclidean(change)).clamp_max(1))
NORMS = {"linf": LINF, "l2": L2}
