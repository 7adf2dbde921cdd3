"""Clean accuracy on a few images, as a check on a loaded network."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from lcabench.benchmark.checkpoints.inference.images import is_large
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.errors import InputError

Classes = NDArray[np.int64]

BATCH, LARGE_BATCH = 32, 4
LOOKS = (128, 256, 512, 1000)  # the images after which a claim may be settled
DEVIATIONS = 3.5  # a true claim fails about once in a thousand times
ALLOWANCE = 0.01  # for rounding, and for figures from a validation set
CLOSE = 0.02  # an estimate this near to the claim ends the check early


def check_claim(network: nn.Module, dataset: Dataset, device: torch.device, percent: float) -> None:
    claim = percent / 100
    for answers, labels in _looks(network, dataset, device):
        correct, total = int((answers == labels).sum()), len(labels)
        gap = abs(correct / total - claim)
        if gap > ALLOWANCE + DEVIATIONS * _deviation(claim, total):
            advice = "Give it in percent. " if percent <= 1 else ""
            raise InputError(
                f"The claimed accuracy is {percent:g}%, but the model as loaded gets {correct} of {total} test images "
                f"right ({correct / total:.1%}). {advice}Check mean, std and the other settings with "
                "`lcabench inspect`, and that the figure belongs to these weights."
            )
        if gap < CLOSE:
            return


def is_above_chance(network: nn.Module, dataset: Dataset, device: torch.device) -> bool:
    answers, labels = next(_looks(network, dataset, device))
    # Where classes are uneven, always naming a large one is still chance.
    chance = max(1 / len(dataset.track.classes), float((answers[:, None] == labels).mean()))
    return float((answers == labels).mean()) > chance + 2 * DEVIATIONS * _deviation(chance, len(labels))


def _deviation(rate: float, total: int) -> float:
    return math.sqrt(max(rate * (1 - rate), 1 / total) / total)


@torch.no_grad()
def _looks(network: nn.Module, dataset: Dataset, device: torch.device) -> Iterator[tuple[Classes, Classes]]:
    """The answers so far, and their labels."""
    order = torch.randperm(len(dataset), generator=torch.Generator().manual_seed(0))[: LOOKS[-1]]
    network, answers = network.to(device), list[int]()
    for rows in order.split(LARGE_BATCH if is_large(dataset.track) else BATCH):
        answers += network(torch.from_numpy(dataset.pixels(rows.numpy())).to(device)).argmax(dim=1).tolist()
        if len(answers) in (*LOOKS, len(order)):
            yield np.array(answers), dataset.labels[order[: len(answers)].numpy()]
