"""What an attack hands back, and the bookkeeping that lets it spend no work on the broken."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lcabench.benchmark.attacks.classifier import Batch

# Dropping rows makes the host wait for a GPU, so there it is done between runs of steps.
GPU_STEPS_BETWEEN_DROPS = 8


@dataclass(frozen=True)
class Proposal:
    """For each sample, the attack's best image and the step or query at which it was found."""

    pixels: Tensor
    effort: Tensor


class Search:
    """The samples still under attack, at their current iterates. When a sample is dropped changes no result."""

    def __init__(self, batch: Batch, budget: int) -> None:
        self.batch, self.pixels = batch, batch.pixels
        self._proposal = Proposal(batch.pixels.clone(), torch.full_like(batch.labels, budget))
        self._rows = torch.arange(len(batch), device=batch.labels.device)
        self._moving = torch.ones_like(batch.labels, dtype=torch.bool)
        self._interval = GPU_STEPS_BETWEEN_DROPS if batch.pixels.is_cuda else 1
        self._checks = 0

    def move_to(self, pixels: Tensor) -> None:
        if self._interval > 1:
            pixels = torch.where(self._moving.view(-1, *[1] * (pixels.ndim - 1)), pixels, self.pixels)
        self.pixels = pixels

    def settle(self, standing: Tensor, effort: int) -> Tensor | None:
        """Stop the samples that have fallen. If rows are dropped, return the positions of those kept."""
        if self._interval == 1 and standing.all():
            return None
        efforts = self._proposal.effort
        efforts[self._rows] = efforts[self._rows].masked_fill(self._moving & ~standing, effort)
        self._moving &= standing
        self._checks += 1
        if self._checks % self._interval or self._moving.all():
            return None
        kept, fallen = self._moving.nonzero().squeeze(1), (~self._moving).nonzero().squeeze(1)
        self._proposal.pixels[self._rows[fallen]] = self.pixels[fallen]
        self.batch, self.pixels = self.batch[kept], self.pixels[kept]
        self._rows, self._moving = self._rows[kept], self._moving[kept]
        return kept

    def proposal(self) -> Proposal:
        self._proposal.pixels[self._rows] = self.pixels
        return self._proposal
