"""Whether a rerun confirms recorded outcomes, given what rounding can change. Imports no torch."""

from enum import StrEnum
from math import ceil, sqrt

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, computed_field

from lcabench.benchmark.protocols.families.survey import Column
from lcabench.benchmark.protocols.family import STANDING, Family

NEAR_TIES = 0.01  # the protocol's share, of a cell and of a family
WANDERING = 0.15  # of a family
STANDARD_DEVIATIONS = 3
LONG_SEARCH = 50  # queries
RETRACED_SEARCHES = 5
NEAR_LEVELS = 8  # of the survey: a quarter of a distance

Outcomes = NDArray[np.int16]  # (seed, position, cell)


class Tolerance(StrEnum):
    NEAR_TIES = "near ties"  # rounding tips a sample now and then
    SEARCH = "search"  # rounding sends a long search another way, which is as likely to win as to lose
    NOISE = "noise"  # the model draws other noise here, so only the totals can agree


class Agreement(BaseModel):
    family: str
    outcomes: int = Field(description="One for each sample and cell.")
    agreeing: int
    fell: int = Field(description="Recorded as standing, but fell here.")
    stood: int = Field(description="Recorded as fallen, but stood here.")
    tolerance: Tolerance
    confirmed: bool


class Verification(BaseModel):
    name: str
    samples: int = Field(description="Rerun for each seed.")
    recorded_samples: int
    families: list[Agreement] = []
    problems: list[str] = Field([], description="What speaks against the result, other than its outcomes.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def confirmed(self) -> bool:
        return bool(self.families) and not self.problems and all(family.confirmed for family in self.families)


def compare(family: Family, recorded: Outcomes, rerun: Outcomes, other_noise: bool = False) -> Agreement:
    gains = ((rerun == STANDING).astype(int) - (recorded == STANDING)).reshape(-1, recorded.shape[2])
    if family.draws == "test set":  # an image that has moved far in the survey's order counts as a changed outcome
        moves = (rerun[..., Column.LEVEL] - recorded[..., Column.LEVEL]).reshape(-1, 1)
        gains = np.sign(gains[:, [Column.OUTCOME]] + np.sign(moves) * (np.abs(moves) > NEAR_LEVELS))
    fell, stood = int((gains < 0).sum()), int((gains > 0).sum())
    differing = fell + stood
    unbiased = abs(fell - stood) <= STANDARD_DEVIATIONS * sqrt(differing)  # the sign test
    if other_noise:
        tolerance, confirmed = Tolerance.NOISE, unbiased
    elif family.chaotic and not _retraced(recorded, rerun, family.queries or 0):
        tolerance, confirmed = Tolerance.SEARCH, unbiased and differing <= ceil(WANDERING * gains.size)
    else:
        cells_hold = bool(np.abs(gains.sum(axis=0)).max() <= ceil(NEAR_TIES * len(gains)))
        tolerance, confirmed = Tolerance.NEAR_TIES, cells_hold and differing <= ceil(NEAR_TIES * gains.size)
    return Agreement(
        family=family.name,
        outcomes=gains.size,
        agreeing=gains.size - differing,
        fell=fell,
        stood=stood,
        tolerance=tolerance,
        confirmed=confirmed,
    )


def _retraced(recorded: Outcomes, rerun: Outcomes, queries: int) -> bool:
    """Long searches end at the very same query only under the same arithmetic, which then excuses no difference."""
    first = np.minimum(recorded, rerun)
    long = (first >= LONG_SEARCH) & (first < queries)  # a randomised model falls only at the last
    return bool(long.sum() >= RETRACED_SEARCHES and (recorded[long] == rerun[long]).all())
