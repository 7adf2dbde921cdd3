"""The L-infinity Bandits attack with time and data priors (Ilyas, Engstrom and Madry, 2019)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod, sqrt

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lcabench.benchmark.attacks.classifier import Batch, Classifier, Loss
from lcabench.benchmark.attacks.losses import margin
from lcabench.benchmark.attacks.norms import L2, LINF
from lcabench.benchmark.attacks.proposal import Proposal, Search
from lcabench.benchmark.attacks.settings import BANDITS_SETTINGS, SCALE_FREE_SETTINGS, BanditsSettings, Symptom
from lcabench.benchmark.runtime.draws import generator

BLIND_SHARE = 0.5  # of the steps


@dataclass(frozen=True)
class BanditsProposal(Proposal):
    symptoms: Tensor  # FLAT_OUTPUTS or 0, for each sample


def bandits(
    classifier: Classifier,
    batch: Batch,
    epsilon: Tensor,
    loss: Loss,
    *,
    stop_early: bool,
    settings: BanditsSettings = BANDITS_SETTINGS,
) -> Proposal:
    """Propose each sample's last iterate or, with `stop_early`, its first misclassified one.

    `epsilon` holds a radius for each sample. A step costs two queries; as in the original, checking it is free.
    """
    search, prior = Search(batch, settings.queries), _Prior(batch, settings)
    epsilon = epsilon.view(prior.each)
    for queries in range(2, settings.queries + 1, 2):
        ahead, behind = (loss(classifier.logits(probe), probe.labels) for probe in prior.probes(search, queries))
        prior.learn((ahead - behind).nan_to_num(0.0, 0.0, 0.0) / settings.probe_length, settings.prior_rate)
        search.move_to(prior.step(search, epsilon))
        if stop_early:
            kept = search.settle(classifier.correct(search.batch.at(search.pixels)), queries)
            if not search.batch:
                break
            if kept is not None:
                epsilon = epsilon[kept]
                prior.keep(kept)
    return search.proposal()


def scale_free_bandits(
    classifier: Classifier,
    batch: Batch,
    epsilon: Tensor,
    *,
    stop_early: bool,
    settings: BanditsSettings = BANDITS_SETTINGS,
) -> BanditsProposal:
    """Bandits on the margin, with each slope measured against the sample's recent ones, so that no scale matters."""
    search, prior = Search(batch, settings.queries), _Prior(batch, settings)
    epsilon, memory, grade = epsilon.view(prior.each), SCALE_FREE_SETTINGS.memory, SCALE_FREE_SETTINGS.grade
    rows = torch.arange(len(batch), device=batch.labels.device)
    recent, flat_steps, steps = batch.pixels.new_zeros(len(batch)), torch.zeros_like(rows), settings.queries // 2
    for step in range(1, steps + 1):
        ahead, behind = (margin(classifier.logits(probe), probe.labels) for probe in prior.probes(search, 2 * step))
        gain = (behind - ahead).nan_to_num(0.0, 0.0, 0.0)
        flat_steps[rows] += gain == 0
        recent = recent.lerp(gain.abs(), 1 - memory)
        slope = (gain / recent * (1 - memory**step)).nan_to_num(0.0)
        # In whole grades, or the last bits of the logits would send the search another way.
        prior.learn((slope / grade).round() * grade, SCALE_FREE_SETTINGS.prior_rate)
        if stop_early:
            standing = _still_correct(classifier, search, evidently=(ahead > 0) & (behind > 0))
            kept = search.settle(standing, max(1, 2 * (step - 1)))
            if not search.batch:
                break
            if kept is not None:
                rows, epsilon, recent = rows[kept], epsilon[kept], recent[kept]
                prior.keep(kept)
        search.move_to(prior.step(search, epsilon))
    found = search.proposal()
    blinded = (flat_steps > BLIND_SHARE * steps) & (found.effort == settings.queries)
    return BanditsProposal(found.pixels, found.effort, blinded * Symptom.FLAT_OUTPUTS)


def _still_correct(classifier: Classifier, search: Search, evidently: Tensor) -> Tensor:
    """The probes lie beside or ahead of the iterate, so it needs no pass of its own while both are correct."""
    iterates = search.batch.at(search.pixels)
    if iterates.pixels.is_cuda:  # picking rows would make the host wait
        return evidently | classifier.correct(iterates)
    if evidently.all():
        return evidently
    return evidently.index_put((~evidently,), classifier.correct(iterates[~evidently]))


class _Prior:
    """The estimate of each sample's gradient: tanh(evidence).

    Adding to the evidence is the exponentiated-gradient update in closed form.
    """

    def __init__(self, batch: Batch, settings: BanditsSettings) -> None:
        self._settings, self._size = settings, (size := batch.pixels.shape[1:])
        # A clip's frames share one prior: neighbouring frames have similar gradients, as neighbouring pixels do.
        self._shape = (size[0], *[1] * len(size[1:-2]), *(min(side, settings.prior_side) for side in size[-2:]))
        self.each = (-1, *[1] * len(size))
        self._streams = [generator(key) for key in batch.keys.tolist()]
        self._evidence = self._noise = batch.pixels.new_zeros((len(batch), *self._shape))

    def probes(self, search: Search, draw: int) -> Iterator[Batch]:
        """Two images near each iterate: along the prior, with fresh noise added and taken away."""
        self._noise, prior = _noise(self._streams, self._shape, search.pixels.device), self._evidence.tanh()
        for side, nudge in enumerate((self._settings.exploration, -self._settings.exploration)):
            direction = L2.steepest(_enlarge(prior.add(self._noise, alpha=nudge), self._size))
            yield search.batch.at(search.pixels.add(direction, alpha=self._settings.probe_length), draw=draw + side)

    def learn(self, slope: Tensor, rate: float) -> None:
        self._evidence.addcmul_(slope.view(self.each), self._noise, value=rate)

    def step(self, search: Search, epsilon: Tensor) -> Tensor:
        stepped = search.pixels.add(_enlarge(self._evidence, self._size).sign(), alpha=self._settings.image_step)
        return LINF.project(stepped, search.batch.pixels, epsilon)

    def keep(self, rows: Tensor) -> None:
        self._evidence, self._streams = self._evidence[rows], [self._streams[row] for row in rows.tolist()]


def _noise(streams: Sequence[np.random.Generator], shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Gaussian, with a squared length of 1 on average. Inverting the distribution is faster than numpy's method."""
    uniform = np.empty((len(streams), *shape), np.float32)
    for stream, row in zip(streams, uniform, strict=True):
        stream.random(dtype=np.float32, out=row)
    centred = torch.from_numpy(uniform).to(device, non_blocking=True).mul_(2).sub_(1 - 2**-24)  # never -1 or 1
    return centred.erfinv_().mul_(sqrt(2 / prod(shape)))


def _enlarge(prior: Tensor, size: torch.Size) -> Tensor:
    return prior if prior.shape[1:] == size else F.interpolate(prior, size=size[1:], mode="nearest")
