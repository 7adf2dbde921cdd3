"""Which samples an evaluation draws, and how many."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.protocols.family import Family
from lcabench.benchmark.protocols.protocol import Profile, Protocol

LARGE_SAMPLE = 3 * 128 * 128  # values; a survey of larger samples takes fewer, in proportion
SURVEY_SHARE = 1 / 8  # of the families' work, where the number of samples is chosen freely


def counts_of(profile: Profile, families: Sequence[Family], seeds: int, shape: tuple[int, ...]) -> dict[str, int]:
    """By name, the families and surveys that take another number than the profile's samples."""
    chosen = {family.name for family in families}
    counts = {family.name: count for family, count in profile.more.items() if family.name in chosen}
    drawn = seeds * max([profile.samples, *counts.values()])
    for survey in (family.survey for family in families if family.survey in profile.more):
        assert survey is not None
        counts[survey.name] = max(drawn, int(profile.more[survey] * min(1, LARGE_SAMPLE / math.prod(shape))))
    return counts


def free_profile(samples: int, families: Sequence[Family], seeds: int) -> Profile:
    """Every family takes these samples. A survey runs only if its share of the work reaches beyond them."""
    budget = SURVEY_SHARE * samples * seeds * sum(family.passes for family in families)
    affordable = {family.survey: int(budget / family.survey.passes) for family in families if family.survey}
    return Profile(samples, {survey: count for survey, count in affordable.items() if count > samples * seeds})


@lru_cache(maxsize=64)
def orders(protocol: Protocol, seeds: tuple[int, ...], size: int) -> NDArray[np.int64]:
    """Places in the test set, as (seed, position). A family takes a prefix of each seed's."""
    return np.stack([protocol.order(seed, size) for seed in seeds])


@lru_cache(maxsize=64)
def survey_order(protocol: Protocol, seeds: tuple[int, ...], size: int) -> NDArray[np.int64]:
    """Each sample once, as the seeds first reach it, so that a short survey holds all that the families draw."""
    reached = orders(protocol, seeds, size).T.ravel()
    first: NDArray[np.int64] = reached[np.sort(np.unique(reached, return_index=True)[1])]
    return first
