"""Random changes to a training batch. All frames of a clip move together."""

from collections.abc import Sequence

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


def cropped(batch: Tensor, sides: Sequence[int]) -> Tensor:
    """A random window of each sample, on all axes after the channels."""
    for axis, side in enumerate(map(min, sides, batch.shape[2:]), start=1):
        starts = torch.randint(batch.shape[axis + 1] - side + 1, (len(batch),)).tolist()
        batch = torch.stack([sample.narrow(axis, start, side) for sample, start in zip(batch, starts, strict=True)])
    return batch


def mirrored(batch: Tensor) -> Tensor:
    """About half of the samples, turned left to right."""
    turn = torch.rand(len(batch), *[1] * (batch.ndim - 1)) < 0.5
    return torch.where(turn.to(batch.device), batch.flip(-1), batch)
