"""The fixed evaluation protocol. The runner, the pages and the API all read this one definition."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from lcabench.benchmark.attacks.settings import (
    AUDIT_SETTINGS,
    BANDITS_SETTINGS,
    PGD_SETTINGS,
    AuditSettings,
    BanditsSettings,
    PGDSettings,
)
from lcabench.benchmark.data.cifar10c import CORRUPTIONS, OTHERS
from lcabench.benchmark.errors import InputError

SEEDS = (0, 1, 2)
PROFILES = {"smoke": 16, "quick": 64, "full": 1500}  # samples a seed; each is a prefix of the next
DEFAULT_PROFILE = "quick"


@dataclass(frozen=True)
class Condition:
    name: str
    title: str
    parameter: str  # what the levels measure
    levels: tuple[float, ...]
    denominator: int = 1  # L-infinity radii are stated in 255ths

    def label(self, severity: int) -> str:
        level = f"{self.levels[severity - 1]:g}"
        return level if self.denominator == 1 else f"{level}/{self.denominator}"


class Cell(NamedTuple):
    """One condition at one level. Severity counts from 1, and is 0 for clean."""

    family: str
    condition: str
    severity: int
    value: float


@dataclass(frozen=True)
class Family:
    name: str
    title: str
    summary: str
    conditions: tuple[Condition, ...]
    passes: int  # a typical cost for one sample, in forward passes; only sizes shards and progress bars
    attack: PGDSettings | BanditsSettings | AuditSettings | None = None
    scored: bool = True  # whether it counts toward the overall score
    only_track: str | None = None
    only_video: bool = False
    revision: int = 1  # raise it when a change to the code changes outcomes: stored results then run again

    @property
    def cells(self) -> tuple[Cell, ...]:
        if not self.conditions:
            return (Cell(self.name, self.name, 0, 0.0),)
        return tuple(
            Cell(self.name, condition.name, severity, level / condition.denominator)
            for condition in self.conditions
            for severity, level in enumerate(condition.levels, start=1)
        )

    def title_of(self, cell: Cell) -> str:
        condition = next((each for each in self.conditions if each.name == cell.condition), None)
        return f"{condition.title}, {condition.parameter} {condition.label(cell.severity)}" if condition else self.title


def _by_severity(names: Iterable[str]) -> tuple[Condition, ...]:
    return tuple(Condition(name, name.replace("_", " ").capitalize(), "severity", (1, 2, 3, 4, 5)) for name in names)


CLEAN = Family("clean", "Clean", "The test images, unchanged.", conditions=(), passes=1, scored=False)
VIDEO = Family(
    "video",
    "Clean, by video",
    "Whole test videos, unchanged: the answer is the class with the highest mean probability over a video's clips.",
    conditions=(),
    passes=16,
    scored=False,
    only_video=True,
)
CORRUPTION = Family(
    "corruption",
    "Corruptions",
    "Clipped Gaussian noise, Gaussian blur with a kernel of 5, and one rectangle filled with the dataset's mean.",
    conditions=(
        Condition("gaussian_noise", "Gaussian noise", "sigma", (0.05, 0.1, 0.2)),
        Condition("gaussian_blur", "Gaussian blur", "sigma", (0.5, 1, 2)),
        Condition("erasure", "Erasure", "area", (0.1, 0.25, 0.5)),
    ),
    passes=9,
)
CIFAR10C = Family(
    "cifar10c",
    "CIFAR-10-C",
    "The 11 corruptions of CIFAR-10-C that the paper uses.",
    conditions=_by_severity(CORRUPTIONS),
    passes=70,
    only_track="cifar10",
)
CIFAR10C_OTHER = Family(
    "cifar10c_other",
    "CIFAR-10-C, the other eight",
    "The corruptions that the paper leaves out. They are measured when the official files are installed.",
    conditions=_by_severity(OTHERS),
    passes=40,
    scored=False,
    only_track="cifar10",
)
PGD = Family(
    "pgd",
    "PGD",
    f"White-box: {PGD_SETTINGS.steps} gradient steps of 1/{1 / PGD_SETTINGS.step_fraction:g} of the radius, "
    "with no random start.",
    conditions=(
        Condition("linf", "PGD, L∞", "radius", (0.5, 1, 2, 4, 8), denominator=255),
        Condition("l2", "PGD, L2", "radius", (0.125, 0.25, 0.5, 1)),
    ),
    passes=600,
    attack=PGD_SETTINGS,
)
BANDITS = Family(
    "bandits",
    "Bandits",
    f"Black-box: {BANDITS_SETTINGS.queries} queries of the model's output, with the attack's original settings.",
    conditions=(Condition("linf", "Bandits, L∞", "radius", (8, 13, 26), denominator=255),),
    passes=1000,
    attack=BANDITS_SETTINGS,
)
AUDIT = Family(
    "audit",
    "Audit",
    "PGD with straight-through gradients, APGD, targeted APGD and Square, on the samples still standing. "
    "An owner may ask for it at RobustBench's radii. When a check fires it runs by itself, at each of PGD's radii.",
    conditions=(
        Condition("linf", "Audit, L∞", "radius", (8,), denominator=255),
        Condition("l2", "Audit, L2", "radius", (0.5,)),
    ),
    passes=2500,
    attack=AUDIT_SETTINGS,
    scored=False,
)
REQUIRED_AUDIT = replace(
    AUDIT,
    conditions=tuple(
        replace(ours, levels=its.levels) for ours, its in zip(AUDIT.conditions, PGD.conditions, strict=True)
    ),
    passes=6000,
)
REFERENCE_RADII = {cell.condition: cell.value for cell in AUDIT.cells}
FAMILIES = {family.name: family for family in (CLEAN, VIDEO, CORRUPTION, CIFAR10C, CIFAR10C_OTHER, PGD, BANDITS, AUDIT)}


def families_of(track: str, video: bool) -> list[Family]:
    return [
        applied(family, video)
        for family in FAMILIES.values()
        if family.only_track in (None, track) and (video or not family.only_video)
    ]


@cache
def applied(family: Family, video: bool) -> Family:
    """The family as a track runs it. The paper attacks video in L-infinity only."""
    kept = tuple(condition for condition in family.conditions if not (video and condition.name == "l2"))
    if kept == family.conditions:
        return family
    return replace(family, conditions=kept, passes=family.passes * len(kept) // len(family.conditions))


def get_profile(name: str) -> str:
    """The profile's name as the protocol spells it."""
    if (profile := name.strip().lower()) not in PROFILES:
        raise InputError(f"There is no profile {name!r}. Choose from {', '.join(PROFILES)}.")
    return profile


def score_title(name: str, cifar10c_source: str | None = None) -> str:
    """The heading for a family's score, or the overall one."""
    title = FAMILIES[name].title if name in FAMILIES else name.capitalize()
    return f"{title} (regenerated)" if name == CIFAR10C.name and cifar10c_source == "regenerated" else title
