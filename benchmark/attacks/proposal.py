"""What an attack hands back."""

import torch
from torch import Tensor

from lcabench.benchmark.subject import Batch


class Proposal:
    """For each sample, the attack's best image and the step or query at which it was found."""

    def __init__(self, batch: Batch) -> None:
        self.pixels = batch.pixels.clone()
        self.effort = torch.zeros_like(batch.labels)
        self.open_rows = torch.arange(len(batch), device=batch.labels.device)  # those still under attack

    def settle(self, pixels: Tensor, effort: int, which: Tensor | None = None) -> None:
        """Fix the proposal for the open rows that `which` marks, or for all of them."""
        which = torch.ones_like(self.open_rows, dtype=torch.bool) if which is None else which
        self.pixels[self.open_rows[which]] = pixels[which]
        self.effort[self.open_rows[which]] = effort
        self.open_rows = self.open_rows[~which]
