"""Runs one shard. `lcabench evaluate` and the workers both come here."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lcabench.benchmark.attacks.bandits import bandits
from lcabench.benchmark.attacks.losses import cross_entropy, log_odds_of_error
from lcabench.benchmark.attacks.norms import LINF, NORMS, Norm
from lcabench.benchmark.attacks.pgd import pgd
from lcabench.benchmark.attacks.proposal import Proposal
from lcabench.benchmark.corruptions.paper import corrupt
from lcabench.benchmark.data import cifar10c
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.draws import draw_key
from lcabench.benchmark.protocol import BANDITS_SETTINGS, FAMILIES, Cell
from lcabench.benchmark.shards import STANDING, Outcomes, Shard
from lcabench.benchmark.subject import Batch, Subject

BUDGET_SLACK = 1e-4  # relative: float32 cannot hold a pixel plus the smallest radius more exactly


def run_shard(subject: Subject, dataset: Dataset, shard: Shard, paper_exact: bool = False) -> Outcomes:
    run = _ShardRun(subject, dataset, shard, paper_exact)
    measure = {
        "clean": run.clean,
        "corruption": run.corruption,
        "cifar10c": run.cifar10c,
        "pgd": run.pgd,
        "bandits": run.bandits,
    }[shard.family]
    # By default, GPUs round convolutions to TF32, and verdicts must be float32.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return torch.stack(measure(), dim=1).cpu().numpy().astype(np.int16)


def judge(subject: Subject, batch: Batch, proposal: Proposal, norm: Norm, epsilon: Tensor | float) -> Tensor:
    """Each sample's outcome, from a pass of our own: a faulty attack cannot claim success."""
    pixels = proposal.pixels
    within_budget = norm.length(pixels - batch.pixels).flatten() <= epsilon * (1 + BUDGET_SLACK)
    if not (within_budget.all() and (pixels >= 0).all() and (pixels <= 1).all()):
        raise RuntimeError("An attack proposed an image outside its budget or the pixel range.")
    return torch.where(subject.correct(batch.at(pixels)), STANDING, proposal.effort)


class _ShardRun:
    """Each family's method returns one column of outcomes for each of its cells."""

    def __init__(self, subject: Subject, dataset: Dataset, shard: Shard, paper_exact: bool) -> None:
        self.subject, self.dataset, self.seed, self.paper_exact = subject, dataset, shard.seed, paper_exact
        self.cells = FAMILIES[shard.family].cells
        self.indices = shard.indices(len(dataset))
        self.pixels = torch.from_numpy(dataset.pixels(self.indices)).to(subject.device)
        self.labels = torch.from_numpy(dataset.labels[self.indices]).to(subject.device)
        self.loss = cross_entropy if paper_exact else log_odds_of_error

    def clean(self) -> list[Tensor]:
        return [self._unattacked]

    def corruption(self) -> list[Tensor]:
        columns = []
        for cell in self.cells:
            batch = self._batch(cell)
            pixels = corrupt(cell.condition, batch.pixels, cell.value, batch.keys.tolist(), self.dataset.track.mean)
            columns.append(self._classify(batch.at(pixels)))
        return columns

    def cifar10c(self) -> list[Tensor]:
        variants = torch.from_numpy(cifar10c.load(self.dataset, self.indices)).to(self.subject.device).flatten(1, 2)
        return [self._classify(self._batch(cell).at(variants[:, column] / 255)) for column, cell in enumerate(self.cells)]

    def pgd(self) -> list[Tensor]:
        # A randomised model would be broken by luck at one of 64 iterates, so only its last one is judged.
        any_iterate = not (self.subject.randomised or self.paper_exact)
        columns: list[Tensor] = []
        for cell in self.cells:
            if not any_iterate:
                outcomes = torch.full_like(self.labels, STANDING)
            else:  # radii run upward, and a broken sample stays broken
                outcomes = (columns[-1] if cell.severity > 1 else self._unattacked).clone()
            targets = outcomes == STANDING
            if batch := self._batch(cell)[targets]:
                norm = NORMS[cell.condition]
                proposal = pgd(self.subject, batch, norm, cell.value, self.loss, stop_early=any_iterate)
                outcomes[targets] = judge(self.subject, batch, proposal, norm, cell.value)
            columns.append(outcomes)
        return columns

    def bandits(self) -> list[Tensor]:
        # Each radius is a run of its own, but they share one batch so that it stays full as samples fall.
        any_iterate = not self.subject.randomised
        radii = len(self.cells)
        outcomes = (self._unattacked if any_iterate else torch.full_like(self.labels, STANDING)).repeat(radii)
        keys = torch.cat([self._batch(cell).keys for cell in self.cells])
        targets = outcomes == STANDING
        if batch := Batch(torch.cat([self.pixels] * radii), self.labels.repeat(radii), keys)[targets]:
            epsilon = self.pixels.new_tensor([cell.value for cell in self.cells]).repeat_interleave(len(self.labels))
            # The original's loop leaves before the step that would reach its limit.
            settings = replace(BANDITS_SETTINGS, queries=BANDITS_SETTINGS.queries - 2 * self.paper_exact)
            proposal = bandits(self.subject, batch, epsilon[targets], self.loss, stop_early=any_iterate, settings=settings)
            outcomes[targets] = judge(self.subject, batch, proposal, LINF, epsilon[targets])
        return list(outcomes.chunk(radii))

    @cached_property
    def _unattacked(self) -> Tensor:
        return self._classify(self._batch(FAMILIES["clean"].cells[0]))

    def _batch(self, cell: Cell) -> Batch:
        keys = [draw_key(self.seed, index, cell.family, cell.condition, cell.severity) for index in self.indices.tolist()]
        return Batch(self.pixels, self.labels, torch.tensor(keys, device=self.subject.device))

    def _classify(self, batch: Batch) -> Tensor:
        return torch.where(self.subject.correct(batch), STANDING, 0)
