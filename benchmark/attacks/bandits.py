"""The L-infinity Bandits attack with time and data priors (Ilyas, Engstrom and Madry, 2019)."""

from collections.abc import Sequence
from math import prod, sqrt

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lcabench.benchmark.attacks.classifier import Batch, Classifier, Loss
from lcabench.benchmark.attacks.norms import L2, LINF
from lcabench.benchmark.attacks.proposal import Proposal, Search
from lcabench.benchmark.attacks.settings import BANDITS_SETTINGS, BanditsSettings
from lcabench.benchmark.runtime.draws import generator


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
    search = Search(batch, settings.queries)
    size = batch.pixels.shape[1:]
    # A clip's frames share one prior: neighbouring frames have similar gradients, as neighbouring pixels do.
    prior_shape = (size[0], *[1] * len(size[1:-2]), *(min(side, settings.prior_side) for side in size[-2:]))
    each = (-1, *[1] * len(prior_shape))
    epsilon = epsilon.view(each)
    streams = [generator(key) for key in batch.keys.tolist()]
    # The prior is tanh(evidence): adding to the evidence is the exponentiated-gradient update in closed form.
    evidence = batch.pixels.new_zeros((len(batch), *prior_shape))
    for queries in range(2, settings.queries + 1, 2):
        batch, pixels = search.batch, search.pixels
        noise = _noise(streams, prior_shape, pixels.device)
        prior, losses = evidence.tanh(), []
        for side, nudge in enumerate((settings.exploration, -settings.exploration)):
            direction = L2.steepest(_enlarge(prior.add(noise, alpha=nudge), size))
            probe = batch.at(pixels.add(direction, alpha=settings.probe_length), draw=queries + side)
            losses.append(loss(classifier.logits(probe), batch.labels))
        slope = (losses[0] - losses[1]).nan_to_num(0.0, 0.0, 0.0) / settings.probe_length
        evidence.addcmul_(slope.view(each), noise, value=settings.prior_rate)
        stepped = pixels.add(_enlarge(evidence, size).sign(), alpha=settings.image_step)
        search.move_to(LINF.project(stepped, batch.pixels, epsilon))
        if stop_early and (kept := search.settle(classifier.correct(batch.at(search.pixels)), queries)) is not None:
            if not search.batch:
                break
            evidence, epsilon, streams = evidence[kept], epsilon[kept], [streams[row] for row in kept.tolist()]
    return search.proposal()


def _noise(streams: Sequence[np.random.Generator], shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Gaussian, with a squared length of 1 on average. Inverting the distribution is faster than numpy's method."""
    uniform = np.empty((len(streams), *shape), np.float32)
    for stream, row in zip(streams, uniform, strict=True):
        stream.random(dtype=np.float32, out=row)
    centred = torch.from_numpy(uniform).to(device, non_blocking=True).mul_(2).sub_(1 - 2**-24)  # never -1 or 1
    return centred.erfinv_().mul_(sqrt(2 / prod(shape)))


def _enlarge(prior: Tensor, size: torch.Size) -> Tensor:
    return prior if prior.shape[1:] == size else F.interpolate(prior, size=size[1:], mode="nearest")
