"""Runs one shard. `lcabench evaluate` and the workers both come here."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lcabench.benchmark.attacks.classifier import Batch, Classifier, is_correct
from lcabench.benchmark.attacks.norms import NORMS
from lcabench.benchmark.attacks.proposal import Proposal
from lcabench.benchmark.data import datasets, decoded
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.errors import MissingDataError
from lcabench.benchmark.protocols.families.clean import CLEAN
from lcabench.benchmark.protocols.family import STANDING, Cell
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.shards import Measured, Shard
from lcabench.benchmark.results.kept_images import PER_ATTACK_CELL, KeptImage, pack_pixels
from lcabench.benchmark.runtime.draws import draw_key
from lcabench.benchmark.runtime.precision import full_precision

BUDGET_SLACK = 1e-4  # relative: float32 cannot hold a pixel plus the smallest radius more exactly
CLEAR_MARGIN = 1e-4  # of the largest logit


class ShardResult(NamedTuple):
    measured: Measured
    kept_images: list[KeptImage]


def run_shard(
    classifier: Classifier, dataset: Dataset, plan: Plan, shard: Shard, still_open: NDArray[np.bool_] | None = None
) -> ShardResult:
    """`still_open` is what `prepare_shard` gave."""
    if plan.dataset and plan.dataset.digest != datasets.digest(dataset.track):
        raise MissingDataError(f"The data of the {plan.track} track was replaced while the model was being evaluated.")
    with full_precision(classifier.device):
        run = ShardRun(classifier, dataset, plan, shard, still_open)
        columns = run.family.measure(run)
    table = torch.stack([run.labels, run.symptoms, *columns], dim=1).unflatten(0, (-1, len(shard)))
    return ShardResult(Measured.of(shard, table.cpu().numpy().astype(np.int16)), run.kept_images)


def _keys(seeds: Iterable[int], indices: Iterable[int], cell: Cell) -> Tensor:
    samples = zip(seeds, indices, strict=True)
    return torch.tensor([draw_key(seed, index, cell.family, cell.condition, cell.severity) for seed, index in samples])


class ShardRun:
    """What a family's `measure` works with. Each tensor has a row for each sample, with one seed's after another's."""

    def __init__(
        self, classifier: Classifier, dataset: Dataset, plan: Plan, shard: Shard, still_open: NDArray[np.bool_] | None
    ) -> None:
        self.classifier, self.dataset, self.shard, self.paper_exact = classifier, dataset, shard, plan.paper_exact
        self.family = plan.family(shard.family)
        self.cells = self.family.cells
        self.indices = plan.drawn(shard.family)[:, shard.positions].ravel()
        if self.family.draws == "videos":  # a video's first clip stands for it
            self.indices = self.video_starts[self.indices]
        self.seeds = np.repeat(plan.seeds[: plan.lines(shard.family)], len(shard))
        self.pixels = torch.from_numpy(dataset.pixels(self.indices)).to(classifier.device)
        self.labels = torch.from_numpy(dataset.labels[self.indices]).to(classifier.device)
        self.symptoms = torch.zeros_like(self.labels)
        self.kept_images: list[KeptImage] = []
        # By (row, cell): whether the families that this one builds on left the sample standing.
        self.still_open = self.labels.new_ones((len(self.labels), len(self.cells)), dtype=torch.bool)
        if still_open is not None:
            self.still_open.copy_(torch.from_numpy(still_open).flatten(0, 1))

    def batch(self, cell: Cell) -> Batch:
        """The clean samples, with the keys of this cell's random draws."""
        if (other := self.family.shares_noise_with) and (column := other.column_like(cell)) is not None:
            cell = other.cells[column]
        return Batch(self.pixels, self.labels, _keys(self.seeds.tolist(), self.indices.tolist(), cell))

    @cached_property
    def clean_batch(self) -> Batch:
        return self.batch(CLEAN.cells[0])

    def clean_batch_of(self, seed: int, indices: range) -> Batch:
        """Any samples of the test set. A randomised model draws the noise that it does in the clean family."""
        pixels, labels = self.dataset.pixels(indices), self.dataset.labels[indices]
        keys = _keys([seed] * len(indices), indices, CLEAN.cells[0])
        return Batch(torch.from_numpy(pixels).to(self.pixels), torch.from_numpy(labels).to(self.labels), keys)

    @cached_property
    def correct(self) -> Tensor:
        return self.classifier.correct(self.clean_batch)

    @property
    def clean_outcomes(self) -> Tensor:
        return torch.where(self.correct, STANDING, 0)

    def starting_outcomes(self, clean_errors_count: bool) -> Tensor:
        return self.clean_outcomes if clean_errors_count else torch.full_like(self.labels, STANDING)

    @cached_property
    def video_starts(self) -> NDArray[np.int64]:
        """Each video's first clip, and then the end of the last."""
        assert self.dataset.videos is not None
        return np.flatnonzero(np.diff(self.dataset.videos, prepend=-1, append=-1))

    @property
    def recordings(self) -> NDArray[np.int64]:
        """The recording that each clip is from, or zeros for images."""
        if self.dataset.videos is None:
            return np.zeros_like(self.indices)
        units: NDArray[np.int64] = decoded.index(self.dataset.track)["unit"][self.dataset.videos[self.indices]]
        return units

    def outcomes_of(self, logits: Tensor) -> Tensor:
        return torch.where(is_correct(logits, self.labels), STANDING, 0)

    def classify(self, cell: Cell, batch: Batch) -> Tensor:
        """The outcomes of one pass. The first sample is kept, to show what the model saw."""
        logits = self.classifier.logits(batch)
        if self.shard.start == 0:
            self._keep(cell, self.indices[0], batch[:1], logits[0])
        return self.outcomes_of(logits)

    def at_each_radius(self, attack: Callable[[Batch, Cell], Proposal], ladder: bool) -> list[Tensor]:
        """On a ladder the radii run upward, and a broken sample stays broken. Otherwise each is a run of its own."""
        columns: list[Tensor] = []
        for cell, still_open in zip(self.cells, self.still_open.T, strict=True):
            outcomes = (columns[-1] if ladder and cell.severity > 1 else self.starting_outcomes(ladder)).clone()
            if ladder:
                outcomes[~still_open] = 0
            rows = (outcomes == STANDING).nonzero().squeeze(1)
            if batch := self.batch(cell)[rows]:
                outcomes[rows] = self.judge(cell, rows, attack(batch, cell))
            columns.append(outcomes)
        return columns

    def judge(self, cell: Cell, rows: Tensor, proposal: Proposal) -> Tensor:
        """The outcomes of these rows, from a pass of our own: a faulty attack cannot claim success."""
        batch = self.batch(cell)[rows].at(proposal.pixels)
        length = NORMS[cell.condition].length(batch.pixels - self.pixels[rows])
        if not ((length <= cell.value * (1 + BUDGET_SLACK)).all() and batch.pixels.clamp(0, 1).equal(batch.pixels)):
            raise RuntimeError("An attack proposed an image outside its budget or the pixel range.")
        logits = self.classifier.logits(batch)
        standing = is_correct(logits, batch.labels)
        # The clearest wins are kept, so that rounding on another machine does not undo them.
        margins = (logits.amax(dim=1) - logits.gather(1, batch.labels[:, None]).squeeze(1)) / logits.abs().amax(dim=1)
        clearest = margins.nan_to_num(0).mul(self.correct[rows]).topk(min(PER_ATTACK_CELL, len(rows)))
        for row in clearest.indices[clearest.values > CLEAR_MARGIN].tolist():
            self._keep(cell, self.indices[int(rows[row])], batch[row : row + 1], logits[row])
        return torch.where(standing, STANDING, proposal.effort)

    def _keep(self, cell: Cell, index: np.int64, sample: Batch, logits: Tensor) -> None:
        image = KeptImage(
            family=cell.family,
            condition=cell.condition,
            severity=cell.severity,
            sample=int(index),
            label=int(sample.labels),
            answer=int(logits.argmax()),
            noise_seed=int(sample.keys),
            packed=pack_pixels(sample.pixels.cpu().numpy()),
        )
        self.kept_images.append(image)
