"""A protocol as a value: which families run, on which samples, and how they add up to a rank."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from lcabench.benchmark.data.tracks import Track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocols.family import Family, applied

if TYPE_CHECKING:
    from lcabench.benchmark.results.measurements import Measurements

OVERALL = "overall"


class Finding(BaseModel):
    """A sign that the model defeats the attack rather than the perturbation."""

    check: str
    explanation: str


@dataclass(frozen=True)
class Profile:
    """How much is measured. Each profile of a protocol takes all that the one before it takes."""

    samples: int  # for each seed
    more: Mapping[Family, int] = field(default_factory=dict)  # the families that take another number


def shuffled(seed: int, size: int) -> NDArray[np.int64]:
    return np.random.RandomState(seed).permutation(size)


@dataclass(frozen=True, eq=False)
class Protocol:
    name: str
    title: str
    summary: str
    families: tuple[Family, ...]
    overall: tuple[Family, ...]  # the overall score is the mean of those that a track has
    profiles: Mapping[str, Profile]  # smallest first
    default_profile: str
    seeds: tuple[int, ...] = (0, 1, 2)
    order: Callable[[int, int], NDArray[np.int64]] = shuffled  # a seed's order of a test set of this size
    checks: Callable[["Measurements"], list[Finding]] | None = None  # any finding calls in the required audit
    rules: tuple[str, ...] = ()  # for its page, a sentence or two each

    def family(self, name: str) -> Family:
        for family in self.families:
            if family.name == name:
                return family
        raise InputError(f"The {self.name} protocol has no family {name!r}.")

    def families_on(self, track: str, video: bool) -> list[Family]:
        return [applied(family, video) for family in self.families if family.runs_on(track, video)]

    def choose(self, track: Track, only: Iterable[str] | None) -> list[Family]:
        """The families that `only` names, with those that they cannot do without. By default, all but the audits."""
        offered = [each for each in self.families_on(track.name, track.video) if each.digest(track)]
        if only is None:
            return [family for family in offered if not family.audit]
        names = [family.name for family in offered if family.audit != "required"]
        wanted = {name.strip().lower() for name in only}
        if not wanted or wanted - set(names):
            unknown = ", ".join(map(repr, sorted(wanted - set(names)))) or "chosen"
            raise InputError(f"The {track.name} track has no family {unknown}. Choose from {', '.join(names)}.")
        wanted |= {base.name for each in offered if each.name in wanted and not each.audit for base in each.builds_on}
        return [family for family in offered if family.name in wanted]

    def profile_name(self, name: str | None) -> str:
        """As the protocol spells it. With no name, the default."""
        if (profile := (name or self.default_profile).strip().lower()) not in self.profiles:
            raise InputError(f"There is no profile {name!r}. Choose from {', '.join(self.profiles)}.")
        return profile
