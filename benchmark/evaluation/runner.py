"""Runs one shard. `lcabench evaluate` and the workers both come here."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lcabench.benchmark.attacks.bandits import bandits
from lcabench.benchmark.attacks.classifier import Batch, Classifier, is_correct
from lcabench.benchmark.attacks.losses import cross_entropy, log_odds_of_error, rescaled_log_odds
from lcabench.benchmark.attacks.norms import NORMS, Budget
from lcabench.benchmark.attacks.pgd import pgd
from lcabench.benchmark.attacks.proposal import Proposal
from lcabench.benchmark.attacks.settings import BANDITS_SETTINGS
from lcabench.benchmark.attacks.symptoms import gradient_symptoms, unbounded_symptoms
from lcabench.benchmark.corruptions.paper import corrupt
from lcabench.benchmark.data import cifar10c, datasets
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.errors import MissingDataError
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.protocol import CLEAN, VIDEO, Cell
from lcabench.benchmark.protocols.shards import STANDING, Measured, Shard
from lcabench.benchmark.results.kept_images import PER_ATTACK_CELL, KeptImage, pack_pixels
from lcabench.benchmark.runtime.draws import draw_key
from lcabench.benchmark.runtime.precision import full_precision

BUDGET_SLACK = 1e-4  # relative: float32 cannot hold a pixel plus the smallest radius more exactly
CLEAR_MARGIN = 1e-4  # of the largest logit
CLIPS_AT_ONCE = 32  # a long video would not fit in memory


class ShardResult(NamedTuple):
    measured: Measured
    kept_images: list[KeptImage]


def run_shard(
    classifier: Classifier, dataset: Dataset, plan: Plan, shard: Shard, still_open: NDArray[np.bool_] | None = None
) -> ShardResult:
    """An audit shard attacks only what `still_open` marks, by (seed, position, cell); without it, everything."""
    if plan.dataset and plan.dataset.digest != datasets.digest(dataset.track):
        raise MissingDataError(f"The data of the {plan.track} track was replaced while the model was being evaluated.")
    with full_precision(classifier.device):
        run = _ShardRun(classifier, dataset, plan, shard)
        measure: dict[str, Callable[[], list[Tensor]]] = {
            "clean": run.clean,
            "video": run.video,
            "corruption": run.corruption,
            "cifar10c": run.cifar10c,
            "cifar10c_other": run.cifar10c,
            "pgd": run.pgd,
            "bandits": run.bandits,
            "audit": lambda: run.audit(still_open),
        }
        columns = measure[shard.family]()
    table = torch.stack([run.labels, run.symptoms, *columns], dim=1).unflatten(0, (len(plan.seeds), -1))
    return ShardResult(Measured.of(shard, table.cpu().numpy().astype(np.int16)), run.kept_images)


def _key(seed: int, index: int, cell: Cell) -> int:
    return draw_key(seed, index, cell.family, cell.condition, cell.severity)


class _ShardRun:
    """Each family's method returns one column of outcomes for each of its cells, with every seed's samples in it."""

    def __init__(self, classifier: Classifier, dataset: Dataset, plan: Plan, shard: Shard) -> None:
        self.classifier, self.dataset, self.shard, self.paper_exact = classifier, dataset, shard, plan.paper_exact
        self.family = plan.family(shard.family)
        self.cells = self.family.cells
        self.indices = plan.drawn(shard.family)[:, shard.positions].ravel()
        if shard.family == VIDEO.name:  # a video's first clip stands for it
            self.indices = self._video_starts[self.indices]
        self.seeds = np.repeat(plan.seeds, len(shard))
        self.pixels = torch.from_numpy(dataset.pixels(self.indices)).to(classifier.device)
        self.labels = torch.from_numpy(dataset.labels[self.indices]).to(classifier.device)
        self.symptoms = torch.zeros_like(self.labels)
        self.kept_images: list[KeptImage] = []

    def clean(self) -> list[Tensor]:
        return [self._classify(self.cells[0], self._batch(self.cells[0]))]

    def video(self) -> list[Tensor]:
        stops = self._video_starts[np.searchsorted(self._video_starts, self.indices) + 1]
        videos = zip(self.seeds.tolist(), self.indices.tolist(), stops.tolist(), strict=True)
        votes = torch.stack([self._votes(seed, range(start, stop)) for seed, start, stop in videos])
        return [torch.where(is_correct(votes, self.labels), STANDING, 0)]

    def corruption(self) -> list[Tensor]:
        columns = []
        for cell in self.cells:
            batch = self._batch(cell)
            pixels = corrupt(cell.condition, batch.pixels, cell.value, batch.keys.tolist(), self.dataset.track.mean)
            columns.append(self._classify(cell, batch.at(pixels)))
        return columns

    def cifar10c(self) -> list[Tensor]:
        stored = cifar10c.load(self.dataset, self.indices, [condition.name for condition in self.family.conditions])
        variants = torch.from_numpy(stored).to(self.classifier.device).flatten(1, 2)
        pairs = zip(self.cells, variants.unbind(1), strict=True)
        return [self._classify(cell, self._batch(cell).at(images / 255)) for cell, images in pairs]

    def pgd(self) -> list[Tensor]:
        # A randomised model would be broken by luck at one of 64 iterates, so only its last one is judged.
        ladder = not (self.classifier.randomised or self.paper_exact)
        loss = cross_entropy if self.paper_exact else rescaled_log_odds

        def attack(batch: Batch, cell: Cell) -> Proposal:
            return pgd(self.classifier, batch, NORMS[cell.condition], cell.value, loss, stop_early=ladder)

        columns = self._at_each_radius(attack, ladder)
        self._note_symptoms(survived=columns[len(self.family.conditions[0].levels) - 1] == STANDING)
        return columns

    def bandits(self) -> list[Tensor]:
        any_iterate = not self.classifier.randomised
        loss = cross_entropy if self.paper_exact else log_odds_of_error
        before = self._starting_outcomes(any_iterate)
        rows = (before == STANDING).nonzero().squeeze(1)
        if not len(rows):
            return [before] * len(self.cells)
        # Each radius is a run of its own, but they share one batch so that it stays full as samples fall.
        batch = Batch.join([self._batch(cell)[rows] for cell in self.cells])
        epsilon = self.pixels.new_tensor([cell.value for cell in self.cells]).repeat_interleave(len(rows))
        # The original's loop leaves before the step that would reach its limit.
        settings = replace(BANDITS_SETTINGS, queries=BANDITS_SETTINGS.queries - 2 * self.paper_exact)
        found = bandits(self.classifier, batch, epsilon, loss, stop_early=any_iterate, settings=settings)
        proposals = map(Proposal, found.pixels.split(len(rows)), found.effort.split(len(rows)))
        pairs = zip(self.cells, proposals, strict=True)
        return [before.index_put((rows,), self._judge(cell, rows, proposal)) for cell, proposal in pairs]

    def audit(self, still_open: NDArray[np.bool_] | None) -> list[Tensor]:
        from lcabench.benchmark.attacks.audit import audit  # most evaluations never need its library

        # Having to survive the earlier verdicts as well as this one would break a randomised model by luck.
        ladder = not self.classifier.randomised
        return self._at_each_radius(
            lambda batch, cell: audit(self.classifier, batch, Budget(cell.condition, cell.value)),
            ladder,
            still_open if ladder else None,
        )

    @cached_property
    def _video_starts(self) -> NDArray[np.int64]:
        """Each video's first clip, and then the end of the last."""
        assert self.dataset.videos is not None
        return np.flatnonzero(np.diff(self.dataset.videos, prepend=-1, append=-1))

    def _votes(self, seed: int, clips: range) -> Tensor:
        """The sum of the clips' probabilities. A randomised model draws the noise that it does in the clean family."""
        sums = []
        for part in (clips[start : start + CLIPS_AT_ONCE] for start in range(0, len(clips), CLIPS_AT_ONCE)):
            pixels = torch.from_numpy(self.dataset.pixels(part)).to(self.classifier.device)
            keys = torch.tensor([_key(seed, clip, CLEAN.cells[0]) for clip in part])
            logits = self.classifier.logits(Batch(pixels, torch.from_numpy(self.dataset.labels[part]), keys))
            sums.append(logits.softmax(dim=1).sum(dim=0))
        return torch.stack(sums).sum(dim=0)

    def _at_each_radius(
        self, attack: Callable[[Batch, Cell], Proposal], ladder: bool, still_open: NDArray[np.bool_] | None = None
    ) -> list[Tensor]:
        """On a ladder the radii run upward, and a broken sample stays broken."""
        columns: list[Tensor] = []
        for column, cell in enumerate(self.cells):
            outcomes = (columns[-1] if ladder and cell.severity > 1 else self._starting_outcomes(ladder)).clone()
            if still_open is not None:
                outcomes[torch.from_numpy(~still_open[..., column].ravel())] = 0
            rows = (outcomes == STANDING).nonzero().squeeze(1)
            if batch := self._batch(cell)[rows]:
                outcomes[rows] = self._judge(cell, rows, attack(batch, cell))
            columns.append(outcomes)
        return columns

    def _note_symptoms(self, survived: Tensor) -> None:
        """Masking matters only where there is something to hide: on correct samples, and on those that `survived`."""
        batch = self._batch(CLEAN.cells[0])
        for rows, examine in ((self._clean_outcomes == STANDING, gradient_symptoms), (survived, unbounded_symptoms)):
            if rows.any():
                self.symptoms[rows] |= examine(self.classifier, batch[rows])

    def _starting_outcomes(self, clean_errors_count: bool) -> Tensor:
        return self._clean_outcomes if clean_errors_count else torch.full_like(self.labels, STANDING)

    @cached_property
    def _clean_outcomes(self) -> Tensor:
        return torch.where(self.classifier.correct(self._batch(CLEAN.cells[0])), STANDING, 0)

    def _batch(self, cell: Cell) -> Batch:
        samples = zip(self.seeds.tolist(), self.indices.tolist(), strict=True)
        return Batch(self.pixels, self.labels, torch.tensor([_key(seed, index, cell) for seed, index in samples]))

    def _classify(self, cell: Cell, batch: Batch) -> Tensor:
        logits = self.classifier.logits(batch)
        if self.shard.start == 0:
            self._keep(cell, self.indices[0], batch[:1], logits[0])
        return torch.where(is_correct(logits, batch.labels), STANDING, 0)

    def _judge(self, cell: Cell, rows: Tensor, proposal: Proposal) -> Tensor:
        """The outcomes of these rows, from a pass of our own: a faulty attack cannot claim success."""
        batch = self._batch(cell)[rows].at(proposal.pixels)
        length = NORMS[cell.condition].length(batch.pixels - self.pixels[rows])
        if not ((length <= cell.value * (1 + BUDGET_SLACK)).all() and batch.pixels.clamp(0, 1).equal(batch.pixels)):
            raise RuntimeError("An attack proposed an image outside its budget or the pixel range.")
        logits = self.classifier.logits(batch)
        standing = is_correct(logits, batch.labels)
        # The clearest wins are kept, so that rounding on another machine does not undo them.
        margins = (logits.amax(dim=1) - logits.gather(1, batch.labels[:, None]).squeeze(1)) / logits.abs().amax(dim=1)
        clearest = (
            margins.nan_to_num(0).mul(self._clean_outcomes[rows] == STANDING).topk(min(PER_ATTACK_CELL, len(rows)))
        )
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
