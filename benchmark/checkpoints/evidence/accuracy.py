"""Clean accuracy on a few images, as a check on a loaded network."""

import math
from collections.abc import Iterator

import torch
from torch import nn

from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.errors import InputError

BATCH = 32
LOOKS = (128, 256, 512, 1000)  # the images after which a claim may be settled
DEVIATIONS = 3.5  # a true claim fails about once in a thousand times
ALLOWANCE = 0.01  # for rounding, and for figures from a validation set
CLOSE = 0.02  # an estimate this near to the claim ends the check early


def check_claim(network: nn.Module, dataset: Dataset, device: torch.device, percent: float) -> None:
    claim = percent / 100
    for correct, total in _counts(network, dataset, device):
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
    correct, total = next(_counts(network, dataset, device))
    chance = 1 / len(dataset.track.classes)
    return correct / total > chance + 2 * DEVIATIONS * _deviation(chance, total)


def _deviation(rate: float, total: int) -> float:
    return math.sqrt(max(rate * (1 - rate), 1 / total) / total)


@torch.no_grad()
def _counts(network: nn.Module, dataset: Dataset, device: torch.device) -> Iterator[tuple[int, int]]:
    order = torch.randperm(len(dataset), generator=torch.Generator().manual_seed(0))[: LOOKS[-1]]
    network, correct, total = network.to(device), 0, 0
    for rows in order.split(BATCH):
        answers = network(torch.from_numpy(dataset.pixels(rows.numpy())).to(device)).argmax(dim=1)
        correct += int((answers.cpu().numpy() == dataset.labels[rows.numpy()]).sum())
        total += len(rows)
        if total in LOOKS or total == len(order):
            yield correct, total
