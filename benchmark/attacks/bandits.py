"""The L-infinity Bandits attack with time and data priors (Ilyas, Engstrom and Madry, 2019)."""

from collections.abc import Sequence
from itertools import compress
from math import prod, sqrt

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lcabench.benchmark.attacks.norms import L2, LINF
from lcabench.benchmark.attacks.proposal import Proposal
from lcabench.benchmark.draws import generator
from lcabench.benchmark.protocol import BANDITS_SETTINGS, BanditsSettings
from lcabench.benchmark.subject import Batch, Loss, Subject


def bandits(
    subject: Subject,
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
    proposal, pixels = Proposal(batch), batch.pixels
    size = pixels.shape[-2:]
    prior_shape = (*pixels.shape[1:-2], *(min(side, settings.prior_side) for side in size))
    each = (-1, *[1] * (pixels.ndim - 1))
    epsilon = epsilon.view(each)
    streams = [generator(key) for key in batch.keys.tolist()]
    # The prior is tanh(evidence): adding to the evidence is the exponentiated-gradient update in closed form.
    evidence = pixels.new_zeros((len(batch), *prior_shape))
    for queries in range(2, settings.queries + 1, 2):
        noise = _normal(streams, prior_shape).to(pixels.device) / sqrt(prod(prior_shape))
        prior, losses = evidence.tanh(), []
        for side, nudge in enumerate((settings.exploration, -settings.exploration)):
            probe = pixels + settings.probe_length * L2.steepest(_enlarge(prior + nudge * noise, size))
            losses.append(loss(subject.logits(batch.at(probe, draw=queries + side)), batch.labels))
        slope = (losses[0] - losses[1]).nan_to_num(0.0, 0.0, 0.0) / settings.probe_length
        evidence += settings.prior_rate * slope.view(each) * noise
        pixels = LINF.project(pixels + settings.image_step * _enlarge(evidence, size).sign(), batch.pixels, epsilon)
        if stop_early and not (standing := subject.correct(batch.at(pixels))).all():
            proposal.settle(pixels, queries, ~standing)
            batch, pixels, evidence, epsilon = batch[standing], pixels[standing], evidence[standing], epsilon[standing]
            streams = list(compress(streams, standing.tolist()))
            if not batch:
                return proposal
    proposal.settle(pixels, settings.queries)
    return proposal


def _normal(streams: Sequence[np.random.Generator], shape: tuple[int, ...]) -> Tensor:
    noise = np.empty((len(streams), *shape), np.float32)
    for stream, row in zip(streams, noise, strict=True):
        stream.standard_normal(dtype=np.float32, out=row)
    return torch.from_numpy(noise)


def _enlarge(prior: Tensor, size: torch.Size) -> Tensor:
    if prior.shape[-2:] == size:
        return prior
    return F.interpolate(prior.flatten(1, -3), size=size, mode="nearest").view(*prior.shape[:-2], *size)
