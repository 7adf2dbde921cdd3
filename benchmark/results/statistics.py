"""Accuracies and their differences, with intervals over independent units: images, or a video's recordings."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

TAIL = 0.025  # the chance that the truth lies beyond one end of an interval
IMAGINARY_SHARE = 0.25

Vector = NDArray[np.float64]


class Estimate(BaseModel):
    """An accuracy from 0 to 1, with its 95% interval."""

    accuracy: float
    low: float
    high: float
    seeds: dict[int, float] = Field(description="The accuracy under each seed.")
    caveat: str | None = Field(None, description="Why not to trust it.", exclude_if=lambda caveat: caveat is None)


class Difference(BaseModel):
    """One model's accuracy minus another's on the same samples, with its interval."""

    mean: float
    low: float
    high: float

    @property
    def significant(self) -> bool:
        return self.low > 0 or self.high < 0


@dataclass(frozen=True)
class Score:
    """An estimated accuracy, with each independent unit's part in it. Scores can be averaged and compared."""

    mean: float
    seeds: dict[int, float]
    errors: Vector  # by unit, how far it has pulled the mean; their squares add up to the variance
    weights: Vector  # by unit, its share of the samples; all zero if the mean is exact
    assisted: bool = False  # a predictor has explained part of the variance

    @classmethod
    def plain(cls, table: Vector, units: NDArray[np.int64], seeds: Sequence[int]) -> Self | None:
        """The mean of `table`, which has a row for each seed and NaN where nothing is measured yet.

        `units` names the image behind each value. Seeds draw some images twice, and those are not independent.
        """
        measured = ~np.isnan(table)
        if not (count := int(measured.sum())):
            return None
        mean = float(table[measured].mean())
        rows = zip(seeds, table, measured, strict=True)
        by_seed = {seed: float(row[seen].mean()) for seed, row, seen in rows if seen.any()}
        errors = np.bincount(units[measured], table[measured] - mean) / count
        return cls(mean, by_seed, errors, np.bincount(units[measured]) / count)

    @classmethod
    def average(cls, scores: Sequence[Self]) -> Self:
        seeds = [seed for seed in scores[0].seeds if all(seed in score.seeds for score in scores)]
        return cls(
            mean=float(np.mean([score.mean for score in scores])),
            seeds={seed: float(np.mean([score.seeds[seed] for score in scores])) for seed in seeds},
            errors=aligned(*(score.errors for score in scores)).mean(axis=0),
            weights=aligned(*(score.weights for score in scores)).mean(axis=0),
            assisted=any(score.assisted for score in scores),
        )

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """Enough of a score to compare it with another."""
        numbers = np.frombuffer(packed, "<f4").astype(float)
        return cls(float(numbers[0]), {}, *numbers[1:].reshape(2, -1))

    def pack(self) -> bytes:
        return np.append(self.mean, aligned(self.errors, self.weights)).astype("<f4").tobytes()

    def estimate(self, tail: float = TAIL) -> Estimate:
        if self.assisted:
            below, above = _reach(self.errors, self.weights, tail)
            low, high = max(self.mean - below, 0), min(self.mean + above, 1)
        else:
            low, high = _wilson(self.mean, self._effective_size(), tail)
        return Estimate(accuracy=self.mean, low=low, high=high, seeds=self.seeds)

    def minus(self, other: Self, tail: float = TAIL) -> Difference:
        """The truth lies beyond each end of the interval with chance `tail`."""
        ours, theirs = aligned(self.errors, other.errors)
        below, above = _reach(ours - theirs, aligned(self.weights, other.weights).max(axis=0), tail)
        mean = self.mean - other.mean
        return Difference(mean=mean, low=max(mean - below, -1), high=min(mean + above, 1))

    def _effective_size(self) -> float:
        """How many independent right-or-wrong trials would estimate the mean as precisely."""
        repeats = float(self.weights @ self.weights)
        worst = repeats * self.mean * (1 - self.mean)  # the variance, if each unit were wholly right or wholly wrong
        # One imaginary unit at the worst case keeps the ratio defined, and cautious, near 0% and 100%.
        imaginary = _typical(self.weights) ** 2
        return (worst + imaginary) / (float(self.errors @ self.errors) + imaginary) / repeats


def aligned(*vectors: Vector) -> Vector:
    """As rows of one length. A unit past the end of a vector has no part in it."""
    rows = np.zeros((len(vectors), max(map(len, vectors))))
    for row, vector in zip(rows, vectors, strict=True):
        row[: len(vector)] = vector
    return rows


def _typical(weights: Vector) -> float:
    """The weight of an average sample's unit."""
    return float(weights @ weights / weights.sum())


def _reach(errors: Vector, weights: Vector, tail: float) -> tuple[float, float]:
    """How far the truth may lie below a mean, and how far above.

    It is a score interval: where large errors are rare and one-sided, a truth further that way would also vary more.
    """
    from scipy.special import stdtrit  # slow to import

    if (units := np.count_nonzero(weights)) < 2:
        return (2, 2) if units else (0, 0)  # one unit shows no spread, and an exact mean has none
    squares, cubes = float(errors @ errors), float(np.square(errors) @ errors)
    critical, weight = float(stdtrit(units - 1, 1 - tail)), _typical(weights)

    def reach(direction: int) -> float:
        # Part of an imaginary unit that is wholly on that side keeps a small sample from certainty.
        jump = max(0, (direction * cubes + IMAGINARY_SHARE * weight**3) / (squares + IMAGINARY_SHARE * weight**2))
        shift = critical**2 * jump / 2
        return shift + sqrt(critical**2 * squares * units / (units - 1) + shift**2)

    return reach(-1), reach(1)


def _wilson(accuracy: float, size: float, tail: float) -> tuple[float, float]:
    """With the continuity correction: without it, coverage falls to 84% just inside 0% and 100%."""
    z = NormalDist().inv_cdf(1 - tail)

    def end(direction: int) -> float:
        share = accuracy + direction / (2 * size)
        if not 0 < share < 1:
            return max(direction, 0)
        spread = z * sqrt(share * (1 - share) / size + z**2 / (4 * size**2))
        return (share + z**2 / (2 * size) + direction * spread) / (1 + z**2 / size)

    return end(-1), end(1)
