"""Random changes to a training batch. They act on its last two axes, so all frames of a clip move together."""

import torch
import torch.nn.functional as F
from torch import Tensor

REACH = 1 / 8  # of the side: 4 pixels of CIFAR-10's 32


def shifted(batch: Tensor) -> Tensor:
    """Each sample moved by whole cells, with zeros where it uncovers the map: a random crop after padding."""
    height, width = batch.shape[-2:]
    reach = int(REACH * min(height, width))
    corners = torch.randint(2 * reach + 1, (len(batch), 2)).tolist()
    padded = zip(F.pad(batch, [reach] * 4), corners, strict=True)
    return torch.stack([sample[..., top : top + height, left : left + width] for sample, (top, left) in padded])


def mirrored(batch: Tensor) -> Tensor:
    """About half of the samples, turned left to right."""
    turn = torch.rand(len(batch), *[1] * (batch.ndim - 1)) < 0.5
    return torch.where(turn.to(batch.device), batch.flip(-1), batch)
