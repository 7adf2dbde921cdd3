"""Learning a dictionary without labels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.lca.dense import correlate, synthesise
from lcabench.benchmark.lca.layers import LCAConv, unit_norm
from lcabench.benchmark.runtime.precision import full_precision


@torch.no_grad()
def update_dictionary(layer: LCAConv, images: Tensor, rate: float) -> float:
    """One step of lcapt's rule: move each feature towards the residual patches where it is active, then normalise.

    Returns half the squared reconstruction error per sample, from before the step.
    """
    canvas = layer.canvas(images)
    if len(images) == 0 or not canvas.isfinite().all():
        raise InputError("A dictionary update needs at least one image, and no NaN or infinite pixels.")
    code, weight = layer.encode(canvas), layer.weight.to(canvas.dtype)
    inside = torch.ones_like(images[:1, :1])
    with full_precision(canvas.device):
        residual = (canvas - synthesise(code, weight, layer.stride)) * F.pad(inside, layer.edges(images.shape[2:]))
        pull = correlate(residual, code, weight, layer.stride)
    uses = code.transpose(0, 1).flatten(1).count_nonzero(dim=1).view(-1, *[1] * (weight.ndim - 1))
    layer.weight.copy_(unit_norm(weight + rate * pull / (1 + uses)))
    return float(residual.square().sum()) / (2 * len(images))
