"""Running a candidate as it ran in training, one block at a time, and reading its batch-norms."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lcabench.benchmark.checkpoints.formats.networks import Weights
from lcabench.benchmark.checkpoints.inference.fingerprint import Statistics
from lcabench.benchmark.models.description import Description
from lcabench.benchmark.models.network import skeleton


@dataclass(frozen=True)
class UnitRun:
    output: Tensor
    residuals: list[Tensor]  # of each batch-norm
    work: int  # multiplications


class Candidate:
    """A backbone under one choice of settings, as a row of units: the stem, each block, and the head.

    Each batch-norm normalises by the batch, as in training. A wrong setting then shows in the next few layers and
    fades, and stale statistics do not add up with depth.
    """

    def __init__(self, description: Description, weights: Weights, recorded: dict[str, Statistics]) -> None:
        self.weights, self.recorded = weights, recorded
        network = skeleton(description)  # most candidates lose in their first units, and the rest need no weights
        self.paths = {module: path for path, module in network.named_modules()}
        self.units: list[nn.Module] = []
        for name, part in network.backbone.named_children():
            self.units += part.children() if name.startswith("stage") else [part]
        self.units += [network.reorder] if network.reorder else []
        self.signatures = [repr(unit) for unit in self.units]  # a unit's repr shows all of its settings

    @torch.no_grad()
    def run(self, index: int, x: Tensor) -> UnitRun:
        unit = self.units[index]
        norms = [module for module in unit.modules() if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d)]
        measured = [(x.new_zeros(norm.num_features), x.new_zeros(norm.num_features)) for norm in norms]
        for norm, (mean, variance) in zip(norms, measured, strict=True):
            norm.running_mean, norm.running_var, norm.num_batches_tracked, norm.momentum = mean, variance, None, 1.0
        weights = {name: self.weights[f"{self.paths[unit]}.{name}"].to(x.device) for name, _ in unit.named_parameters()}
        output = torch.func.functional_call(unit, weights, x, tie_weights=False)
        residuals = [
            self.recorded[self.paths[norm]].residuals(mean.cpu(), variance.cpu())
            for norm, (mean, variance) in zip(norms, measured, strict=True)
        ]
        return UnitRun(output, residuals, output[:, 0].numel() * sum(map(Tensor.numel, weights.values())))


class Trace:
    """A candidate's steps on one batch, computed as they are needed, or borrowed from a trace that starts alike."""

    def __init__(self, candidate: Candidate, batch: Tensor, base: "Trace | None" = None) -> None:
        self.candidate, self.batch = candidate, batch
        self.steps: list[UnitRun] = []
        if base is not None and base.batch is batch:
            pairs = zip(candidate.signatures, base.candidate.signatures, strict=True)
            shared = next((index for index, (a, b) in enumerate(pairs) if a != b), len(candidate.units))
            self.steps = [base.step(index) for index in range(shared)]
        self.departure = len(self.steps)

    def step(self, index: int) -> UnitRun:
        while len(self.steps) <= index:
            self.steps.append(self.candidate.run(len(self.steps), self.steps[-1].output if self.steps else self.batch))
        return self.steps[index]

    @property
    def logits(self) -> Tensor:
        return self.step(len(self.candidate.units) - 1).output.cpu()

    @property
    def work(self) -> int:
        return sum(self.step(index).work for index in range(len(self.candidate.units)))

    def residuals(self, start: int = 0, norms: float = math.inf) -> list[Tensor]:
        """The residuals of each batch-norm in the units from `start` on, until those hold `norms` of them."""
        found: list[Tensor] = []
        for index in range(start, len(self.candidate.units)):
            if len(found) < norms:
                found += self.step(index).residuals
        return found
