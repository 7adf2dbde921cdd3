"""Estimating the whole test set from a few samples, by post-stratification.

The survey sorts the test set by each image's distance to the decision boundary, and that order is cut into bands. A
band's accuracy is the mean of the samples that fell in it, and a score is the bands' mean, weighted by their sizes.
Whatever the distances are, the samples in a band are a fair draw from it, so a useless or misleading distance only
widens the interval. No weight is negative, so what holds for every sample, such as an order of attacks, holds for the
scores too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.protocols.families.survey import MIDDLE, Column
from lcabench.benchmark.protocols.family import STANDING
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.results.statistics import Score, Vector, aligned

SAMPLES_PER_BAND = 12  # on average; with fewer, their uneven weights would cost more than narrow bands gain
LEAST_PER_BAND = 3
MOST_BANDS = 32  # on each side of the boundary

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Survey:
    """A finished pass over the test set, or over a fair draw from it."""

    plan: Plan
    images: Indices
    table: NDArray[np.int16]  # (image, column)

    @cached_property
    def levels(self) -> Indices:
        return self.table[:, Column.LEVEL].astype(np.int64)

    @cached_property
    def units(self) -> Indices | None:
        """None if it leaves nothing unseen. On video the units are recordings, which could have been others."""
        if self.plan.video:
            return self.table[:, Column.RECORDING].astype(np.int64)
        after_the_samples = len(self.plan.seeds) * self.plan.positions
        return after_the_samples + np.arange(len(self.images)) if len(self.images) < self.plan.test_size else None

    def accuracy(self) -> Score:
        correct = (self.table[:, Column.OUTCOME] == STANDING).astype(float)
        mean = float(correct.mean())
        by_seed = dict.fromkeys(self.plan.seeds, mean)
        if self.units is None and not self.table[:, Column.RANDOMISED].any():
            return Score(mean, by_seed, errors=np.zeros(1), weights=np.zeros(1), assisted=True)
        units = self.images if self.units is None else self.units
        return Score(mean, by_seed, np.bincount(units, correct - mean) / len(units), np.bincount(units) / len(units))

    def strata(self, family: str, measured: NDArray[np.bool_]) -> "Strata":
        """For the samples of this family that are `measured`, by (seed, position)."""
        lines, positions = np.nonzero(measured)
        level_of = np.zeros(self.plan.test_size, np.int64)
        level_of[self.images] = self.levels
        sampled = level_of[self.plan.drawn(family)[measured]]
        # The seeds draw from the test set independently, so an image that is drawn twice counts twice.
        units = self.plan.units(family)[measured] if self.plan.video else positions * len(measured) + lines
        return Strata.of(self, sampled, units, lines)


@dataclass(frozen=True)
class Strata:
    survey: Survey
    surveyed_bands: Indices
    bands: Indices  # and the next two are by sample
    units: Indices
    lines: Indices

    @classmethod
    def of(cls, survey: Survey, sampled: Indices, units: Indices, lines: Indices) -> Self:
        levels, share = np.sort(survey.levels), len(sampled) / len(survey.levels)
        wrong, right = (_edges(levels[side(levels)], sampled[side(sampled)], share) for side in (_wrong, _right))
        edges = np.concatenate([wrong, [MIDDLE], right])
        return cls(survey, np.searchsorted(edges, survey.levels), np.searchsorted(edges, sampled), units, lines)

    @cached_property
    def _shares(self) -> Vector:
        return np.bincount(self.surveyed_bands) / len(self.surveyed_bands)

    def score(self, values: Vector, seeds: Sequence[int]) -> Score:
        """If no sample fell on one side of the boundary, the few images there count as broken."""
        sizes = np.bincount(self.bands, minlength=len(self._shares))
        means = np.bincount(self.bands, values, len(sizes)) / np.maximum(sizes, 1)
        mean, weights = float(np.clip(self._shares @ means, 0, 1)), self._shares[self.bands] / sizes[self.bands]
        pulls = weights * (values - means[self.bands])
        by_line = mean + len(seeds) * np.bincount(self.lines, pulls)
        by_seed = {seeds[line]: float(by_line[line].clip(0, 1)) for line in np.unique(self.lines)}
        # A sample has drawn its own band's mean toward itself, which hides part of its error.
        errors = _sums(self.units, pulls * np.sqrt(sizes / np.maximum(sizes - 1, 1))[self.bands])
        if (surveyed := self.survey.units) is not None:
            errors = aligned(errors, np.bincount(surveyed, means[self.surveyed_bands] - mean) / len(surveyed)).sum(0)
        return Score(mean, by_seed, errors, _sums(self.units, weights), assisted=True)


def _sums(units: Indices, values: Vector) -> Vector:
    return np.bincount(units, values).astype(float)


def _wrong(levels: Indices) -> NDArray[np.bool_]:
    return levels <= MIDDLE


def _right(levels: Indices) -> NDArray[np.bool_]:
    return levels > MIDDLE


def _edges(levels: Indices, sampled: Indices, sampled_share: float) -> Indices:
    """The highest level of each band but the last, for sorted `levels`: bands of equal size, with samples in each."""
    bands = min(MOST_BANDS, int(len(levels) * sampled_share / SAMPLES_PER_BAND))
    while bands > 1:
        quantiles = levels[len(levels) * np.arange(1, bands) // bands]
        edges = np.unique(quantiles[quantiles < levels[-1]]).astype(np.int64)
        if np.bincount(np.searchsorted(edges, sampled), minlength=len(edges) + 1).min() >= LEAST_PER_BAND:
            return edges
        bands -= 1
    return np.empty(0, np.int64)
