"""A white-box attack of AutoAttack's strength that spends its steps only where a break is near.

It descends the margin toward each likely rival class for a few steps, and goes on with the pairs of a sample and a
rival that came close. Every decision and every draw concerns one sample, so batches and shards change nothing.
"""

from math import cos, pi

import numpy as np
import torch
from torch import Tensor

from lcabench.benchmark.attacks.classifier import Batch, Classifier, is_correct
from lcabench.benchmark.attacks.losses import margin, margin_over_rival
from lcabench.benchmark.attacks.norms import NORMS, Budget
from lcabench.benchmark.attacks.proposal import Proposal
from lcabench.benchmark.attacks.settings import WORST_CASE_SETTINGS, Stage, WorstCaseSettings
from lcabench.benchmark.attacks.views import View, views_of
from lcabench.benchmark.runtime.draws import draw_key, generator

GROUP_VALUES = 8_000_000  # of the samples attacked together, each of which keeps an image for every rival
CLEAR_WIN = 1e-4  # of the logits' range: rounding on another machine may undo a narrower one
USELESS = 0.1  # of the fall in the margin that the first gradient promised
TRIAL_DRAW = draw_key("trial")


def worst_case(
    classifier: Classifier,
    batch: Batch,
    budget: Budget,
    settings: WorstCaseSettings = WORST_CASE_SETTINGS,
    *,
    clear_win: float = CLEAR_WIN,
) -> Proposal:
    """Propose a misclassified image for each sample, or else the nearest miss. The effort counts gradient steps.

    A win that is narrower than `clear_win` is kept while the search goes on for a wider one.
    """
    proposal = Proposal(batch.pixels.clone(), torch.ones_like(batch.labels))
    if not batch or budget.radius == 0:
        return proposal
    group = max(1, GROUP_VALUES // batch.pixels[0].numel())
    for rows in torch.arange(len(batch), device=batch.labels.device).split(group):
        for view in views_of(classifier):
            if len(rows):
                hunt = _Hunt(view, batch[rows], budget, settings, clear_win)
                hunt.run()
                proposal.pixels[rows], proposal.effort[rows] = hunt.best_images(), hunt.steps.clamp_min(1)
                rows = rows[~hunt.fooled]
    return proposal


class _Hunt:
    """The attack on one group of samples. Its tables have a row for each sample and a column for each rival."""

    def __init__(self, view: View, batch: Batch, budget: Budget, settings: WorstCaseSettings, clear_win: float) -> None:
        self.view, self.batch, self.budget, self.settings = view, batch, budget, settings
        self.norm, self.clear_win, self.runs = NORMS[budget.norm], clear_win, 0
        self.steps = torch.zeros_like(batch.labels)
        self.winners, self.widths = batch.pixels.clone(), batch.pixels.new_full([len(batch)], -1)
        logits, self.fooled = self._judge(batch)
        self.open = ~self.fooled

        true = batch.labels[:, None]
        self.rivals = logits.scatter(1, true, -torch.inf).sort(dim=1, descending=True, stable=True).indices
        self.rivals = self.rivals[:, : min(settings.rivals, logits.shape[1] - 1)]
        self.clean = logits.gather(1, true) - logits.gather(1, self.rivals)
        self.lowest, self.promised = self.clean.clone(), torch.zeros_like(self.clean)
        self.images = batch.pixels[:, None].repeat_interleave(self.rivals.shape[1], dim=1)

    @property
    def lost(self) -> Tensor:
        return (self.clean - self.lowest).nan_to_num(0)  # a class may be shut out with a logit of minus infinity

    def run(self) -> None:
        self._screen()
        stuck = ~(self.lost[:, 0] > USELESS * self.promised[:, 0])
        self._descend(self._closest(self.settings.rescue.rivals) & stuck[:, None], self.settings.rescue)
        for stage in self.settings.randomised_stages if self.view.randomised else self.settings.stages:
            close = self.lowest < stage.closeness * self.lost
            self._descend(close & self._closest(stage.rivals), stage)

    def best_images(self) -> Tensor:
        nearest = self.images[torch.arange(len(self.batch)), self.lowest.argmin(dim=1)]
        nearest[self.fooled] = self.winners[self.fooled]
        return nearest

    def _screen(self) -> None:
        """A few steps toward each rival in turn, as long as it may be within reach."""
        for column in range(self.rivals.shape[1]):
            most_lost = self.lost.amax(dim=1)
            pairs = torch.zeros_like(self.clean, dtype=torch.bool)
            pairs[:, column] = self.clean[:, column] <= self.settings.reach * most_lost if column >= 2 else True
            steps = self.settings.other_steps if column else self.settings.first_steps
            self._descend(pairs, Stage(closeness=0, rivals=1, steps=steps, stride=1))

    def _closest(self, count: int) -> Tensor:
        """Marks so many of each sample's rivals: those with the least share of their margin left."""
        order = (self.lowest / self.clean.abs()).nan_to_num(0).argsort(dim=1, stable=True)
        return torch.zeros_like(self.clean, dtype=torch.bool).scatter(1, order[:, :count], True)

    def _descend(self, pairs: Tensor, stage: Stage) -> None:
        """One run for each marked pair, with steps that shorten along a cosine."""
        self.runs += 1
        rows, columns = (pairs & self.open[:, None]).nonzero().unbind(dim=1)
        if not len(rows):
            return
        samples = self.batch[rows]
        aimed = Batch(samples.pixels, torch.stack([samples.labels, self.rivals[rows, columns]], dim=1), samples.keys)
        pixels = self._random_start(aimed) if stage.restart else self.images[rows, columns]
        for step in range(stage.steps):
            iterates = aimed.at(pixels, draw=draw_key("step", self.runs, step))
            answer, gradient = self.view.gradient(iterates, margin_over_rival, self.settings.gradient_passes)
            self.steps.index_add_(0, rows, torch.ones_like(rows))
            if not self.view.randomised:  # whose every pass may be a lucky one
                self._note(rows, columns, pixels, answer.logits, ~is_correct(answer.output, aimed.labels[:, 0]))
            stride = stage.stride * (1 + cos(pi * step / stage.steps)) / 2
            before, pixels = pixels, self._step(pixels, gradient, aimed.pixels, stride)
            if step == 0:
                self.promised[rows, columns] = ((before - pixels) * gradient).flatten(1).sum(dim=1)
            if not (going := self.open[rows]).all():
                rows, columns, aimed, pixels = rows[going], columns[going], aimed[going], pixels[going]
                if not aimed:
                    return
        self._note(rows, columns, pixels, *self._judge(self.batch[rows].at(pixels)))

    def _step(self, pixels: Tensor, gradient: Tensor, original: Tensor, stride: float) -> Tensor:
        if self.budget.norm == "l2":  # none of the step's length goes to pixels that cannot move
            gradient = gradient * torch.where(gradient > 0, pixels > 0, pixels < 1)
        stepped = pixels.sub(self.norm.steepest(gradient), alpha=stride * self.budget.radius)
        return self.norm.project(stepped, original, self.budget.radius)

    def _random_start(self, aimed: Batch) -> Tensor:
        pairs = zip(aimed.keys.tolist(), aimed.labels[:, 1].tolist(), strict=True)
        streams = [generator(draw_key(key, "start", rival, self.runs)) for key, rival in pairs]
        noise = torch.from_numpy(np.stack([each.uniform(-1, 1, aimed.pixels.shape[1:]) for each in streams]))
        noise = noise.to(aimed.pixels)
        start = aimed.pixels + self.budget.radius * noise / self.norm.length(noise)
        return self.norm.project(start, aimed.pixels, self.budget.radius)

    def _judge(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The logits, and whether the model is fooled. A randomised one must be so in every trial.

        All of a sample's images meet the same trials, whose noise is not that of the verdict.
        """
        if not self.view.randomised:
            logits, output = self.view.answer(batch)
            return logits, ~is_correct(output, batch.labels)
        logits, outputs = self.view.trials(batch.at(batch.pixels, TRIAL_DRAW), self.settings.trial_passes)
        correct = torch.stack([is_correct(output, batch.labels) for output in outputs.unbind(dim=1)])
        return logits.mean(dim=1), ~correct.any(dim=0)

    def _note(self, rows: Tensor, columns: Tensor, pixels: Tensor, logits: Tensor, fooled: Tensor) -> None:
        """Keep each pair's lowest margin and its image, and close the samples that have clearly fallen."""
        labels = self.batch.labels[rows]
        margins = margin_over_rival(logits, torch.stack([labels, self.rivals[rows, columns]], dim=1))
        lower = (margins < self.lowest[rows, columns]).nonzero().squeeze(1)
        pairs = rows[lower], columns[lower]
        self.lowest[pairs], self.images[pairs] = margins[lower], pixels[lower]
        if not fooled.any():
            return
        spread = logits.amax(dim=1) - logits.nan_to_num(neginf=0).amin(dim=1)
        widths = (margin(logits, labels).abs() / spread).nan_to_num(1).where(fooled, -1)
        self.widths.scatter_reduce_(0, rows, widths, "amax")
        widest = (fooled & (widths == self.widths[rows])).nonzero().squeeze(1)
        widest = widest[rows[widest].diff(prepend=rows.new_full([1], -1)) != 0]  # the first, if a sample has several
        self.winners[rows[widest]], self.fooled[rows[widest]] = pixels[widest], True
        self.open &= self.widths < self.clear_win
