"""Accuracies and paired differences, with intervals whose independent units are distinct images or recordings.

Where a recording gives many samples, they are `grouped`: the imaginary image that keeps an interval cautious then
weighs as much as a recording does.
"""

from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

Z = NormalDist().inv_cdf(0.975)
IMAGINARY_SHARE = 0.25


class Estimate(BaseModel):
    """An accuracy from 0 to 1, with its 95% interval."""

    accuracy: float
    low: float
    high: float
    seeds: dict[int, float] = Field(description="The accuracy under each seed.")


class Difference(BaseModel):
    """One model's accuracy minus another's on the same samples, with its interval."""

    mean: float
    low: float
    high: float

    @property
    def significant(self) -> bool:
        return self.low > 0 or self.high < 0


def estimate(
    scores: NDArray[np.float64], units: NDArray[np.int64], seeds: Sequence[int], *, grouped: bool = False
) -> Estimate | None:
    """The mean of `scores`, which has a row for each seed and NaN where nothing is measured yet.

    `units` names the image behind each score. Seeds draw some images twice, and those scores are not independent.
    """
    measured = ~np.isnan(scores)
    if not measured.any():
        return None
    accuracy = float(scores[measured].mean())
    low, high = wilson(accuracy, effective_size(scores[measured], units[measured], grouped))
    by_seed = {
        seed: float(row[seen].mean()) for seed, row, seen in zip(seeds, scores, measured, strict=True) if seen.any()
    }
    return Estimate(accuracy=accuracy, low=low, high=high, seeds=by_seed)


def paired(
    differences: NDArray[np.float64], units: NDArray[np.int64], tail: float = 0.025, *, grouped: bool = False
) -> Difference:
    """The mean of per-sample differences. The truth lies beyond each end of the interval with chance `tail`.

    It is a score interval: where differences are rare and one-sided, a larger truth would also vary more.
    """
    mean, images = float(differences.mean()), int(np.count_nonzero(np.bincount(units.ravel())))
    if images < 2:
        return Difference(mean=mean, low=-1, high=1)
    residuals = np.bincount(units.ravel(), weights=differences.ravel() - mean)
    squares, cubes = float(residuals @ residuals), float(np.square(residuals) @ residuals)
    critical, weight = _student(1 - tail, images - 1), _unit_weight(units, grouped)

    def reach(direction: int) -> float:
        # A quarter of an imaginary image on which the models wholly disagree keeps a small sample from certainty.
        jump = max(0, (direction * cubes + IMAGINARY_SHARE * weight**3) / (squares + IMAGINARY_SHARE * weight**2))
        shift = critical**2 * jump / 2
        return (shift + sqrt(critical**2 * squares * images / (images - 1) + shift**2)) / differences.size

    return Difference(mean=mean, low=max(mean - reach(-1), -1), high=min(mean + reach(1), 1))


def _unit_weight(units: NDArray[np.int64], grouped: bool) -> float:
    """The number of samples in the unit of an average sample."""
    return float(np.square(np.bincount(units.ravel())).sum() / units.size) if grouped else 1


def _student(probability: float, degrees: int) -> float:
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(degrees, probability))


def effective_size(scores: NDArray[np.float64], units: NDArray[np.int64], grouped: bool) -> float:
    """How many independent right-or-wrong trials would estimate the mean as precisely as these scores do."""
    mean = scores.mean()
    repeats = np.square(np.bincount(units)).sum()
    observed = np.square(np.bincount(units, weights=scores - mean)).sum()
    worst = repeats * mean * (1 - mean)  # if each image were wholly right or wholly wrong
    # One imaginary image at the worst case keeps the ratio defined, and cautious, near 0% and 100%.
    imaginary = _unit_weight(units, grouped) ** 2
    variance_share = (observed + imaginary) / (worst + imaginary)
    return float(len(scores) ** 2 / repeats / variance_share)


def wilson(accuracy: float, size: float) -> tuple[float, float]:
    """With the continuity correction: without it, coverage falls to 84% just inside 0% and 100%."""

    def end(direction: int) -> float:
        share = accuracy + direction / (2 * size)
        if not 0 < share < 1:
            return max(direction, 0)
        spread = Z * sqrt(share * (1 - share) / size + Z**2 / (4 * size**2))
        return (share + Z**2 / (2 * size) + direction * spread) / (1 + Z**2 / size)

    return end(-1), end(1)
