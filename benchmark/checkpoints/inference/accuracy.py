"""Clean accuracy on a few images, as a check on a loaded network."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lcabench.benchmark.checkpoints.inference.images import is_large
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.errors import InputError

Model = Callable[[Tensor], Tensor]

BATCH, LARGE_BATCH = 16, 4
LOOKS = (128, 256, 512, 1000)  # the images after which a claim may be settled
DEVIATIONS = 3.5  # a true claim fails about once in a thousand times
ALLOWANCE = 0.01  # for rounding, and for figures from a validation set
CLOSE = 0.02  # an estimate this near to the claim ends the check early


class Answers:
    """A model's logits for one fixed shuffle of the test set, computed as far as they are asked for."""

    def __init__(self, model: Model, dataset: Dataset, device: torch.device) -> None:
        self.model, self.dataset, self.device = model, dataset, device
        self._rows = torch.randperm(len(dataset), generator=torch.Generator().manual_seed(0)).numpy()
        self._logits = torch.empty(0)

    @torch.no_grad()
    def logits(self, count: int) -> Tensor:
        batch = LARGE_BATCH if is_large(self.dataset.track) else BATCH
        for start in range(len(self._logits), min(count, len(self._rows)), batch):
            pixels = torch.from_numpy(self.dataset.pixels(self._rows[start : start + batch]))
            self._logits = torch.cat([self._logits, self.model(pixels.to(self.device)).float().cpu()])
        return self._logits[:count]

    def labels(self, count: int) -> NDArray[np.int64]:
        return self.dataset.labels.take(self._rows[:count])

    def classes(self, count: int) -> NDArray[np.int64]:
        return np.asarray(self.logits(count).argmax(dim=1))

    def right(self, count: int) -> NDArray[np.bool]:
        return np.equal(self.classes(count), self.labels(count))

    def score(self, count: int) -> str:
        right = self.right(count)
        return f"{right.sum()} of {len(right)} test images right"

    def chance(self, count: int) -> float:
        """Where classes are uneven, always naming a large one is still chance."""
        coincidence = float((self.classes(count)[:, None] == self.labels(count)).mean())
        return max(1 / len(self.dataset.track.classes), coincidence)


def check_claim(answers: Answers, percent: float) -> None:
    claim = percent / 100
    for count in LOOKS:
        right = answers.right(count)
        gap = abs(right.mean() - claim)
        if gap > ALLOWANCE + DEVIATIONS * deviation(claim, len(right)):
            advice = "Give it in percent. " if percent <= 1 else ""
            raise InputError(
                f"The claimed accuracy is {percent:g}%, but the model as loaded gets {answers.score(count)} "
                f"({right.mean():.1%}). {advice}Check mean, std and the other settings with `lcabench inspect`, and "
                "that the figure belongs to these weights."
            )
        if gap < CLOSE:
            return


def is_well_above_chance(answers: Answers) -> bool:
    right, chance = answers.right(LOOKS[0]), answers.chance(LOOKS[0])
    return bool(right.mean() > chance + 2 * DEVIATIONS * deviation(chance, len(right)))


def deviation(rate: float, total: int) -> float:
    return math.sqrt(max(rate * (1 - rate), 1 / total) / total)
