"""Whether a model numbers its classes as the track does, or in the order in which Python sorts their folders."""

import math

import numpy as np
import torch
from torch import nn

from lcabench.benchmark.checkpoints.classes import ASCII, TRACK
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.errors import InputError

SAMPLES, BATCH = 96, 8
CLEAR = 2.5  # standard errors of a sign test: seven answers to none, or ten to one


def likelier_order(network: nn.Module, dataset: Dataset, device: torch.device) -> tuple[str | None, bool]:
    """The order under which the network, taken as it stands, is right more often, and whether its lead is clear.

    Only samples of the classes that the two orders number differently count.
    """
    classes = dataset.track.classes
    numbers = {TRACK: dataset.labels, ASCII: np.argsort(np.argsort(classes))[dataset.labels]}
    rows = np.random.default_rng(0).permutation(np.flatnonzero(numbers[TRACK] != numbers[ASCII]))[:SAMPLES]
    network, right = network.to(device), dict.fromkeys(numbers, 0)
    for start in range(0, len(rows), BATCH):
        batch = rows[start : start + BATCH]
        with torch.no_grad():
            answers = network(torch.from_numpy(dataset.pixels(batch)).to(device)).argmax(dim=1).cpu().numpy()
        right = {order: count + int((answers == numbers[order][batch]).sum()) for order, count in right.items()}
        if abs(lead := right[ASCII] - right[TRACK]) > CLEAR * math.sqrt(sum(right.values())):
            return ASCII if lead > 0 else TRACK, True
    return ASCII if right[ASCII] > right[TRACK] else None, False


def ask_for_order(dataset: Dataset) -> InputError:
    return InputError(
        f"The file does not record the order of its classes. Its answers lean to the sorted names, which is not "
        f"{dataset.track.title}'s order, but not clearly. Set classes={ASCII} or classes={TRACK}."
    )
