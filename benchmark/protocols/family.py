"""A family is a set of conditions that one function measures. It declares all that the rest of lcabench asks of it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.attacks.settings import Symptom
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import Track

if TYPE_CHECKING:
    from torch import Tensor

    from lcabench.benchmark.evaluation.runner import ShardRun

STANDING = -1  # the outcome of a sample that was classified correctly
UNMEASURED = -2

Audit = Literal["requested", "required"]


@dataclass(frozen=True)
class Condition:
    name: str
    title: str
    parameter: str  # what the levels measure
    levels: tuple[float, ...]
    denominator: int = 1  # L-infinity radii are stated in 255ths
    headline: float | None = None  # the level that papers report, which the gate checks on its own
    on_video: bool = True

    def label(self, severity: int) -> str:
        level = f"{self.levels[severity - 1]:g}"
        return level if self.denominator == 1 else f"{level}/{self.denominator}"


class Cell(NamedTuple):
    """One condition at one level. Severity counts from 1, and is 0 in a family that has no conditions."""

    family: str
    condition: str
    severity: int
    value: float


@dataclass(frozen=True, eq=False)
class Family:
    """The server reads families too, so `measure` imports torch only when it is called."""

    name: str
    title: str
    summary: str
    measure: Callable[["ShardRun"], list["Tensor"]]  # gives one column of outcomes for each cell
    passes: int  # a typical cost for one sample, in forward passes; only sizes shards and progress bars
    conditions: tuple[Condition, ...] = ()
    attack: tuple[Any, ...] = ()  # an attack's settings, as dataclasses; they are part of the hash
    revision: int = 1  # raise it when a change to the code changes outcomes: stored results then run again

    # What it runs on, and when
    draws: Literal["samples", "videos", "test set"] = "samples"
    only_track: str | None = None
    audit: Audit | None = None  # it runs only as this kind of audit
    digest: Callable[[Track], str | None] = datasets.digest  # identifies its data; None if that is not installed
    source: Callable[[], str] | None = None  # says whether its data is official or regenerated
    prepare: Callable[[NDArray[np.int64]], None] | None = None  # writes these samples' files, as a confined run cannot
    survey: "Family | None" = None  # its pass over the whole test set

    # How it relates to other families
    builds_on: tuple["Family", ...] = ()  # it runs after these, and leaves out what they broke at the same radius
    shares_noise_with: "Family | None" = None  # a randomised model is judged under that family's draws
    tightens: tuple["Family", ...] = ()  # its wins count against their scores too

    # How it is read
    symptoms: Symptom | int = 0  # those that it notes
    caveat: Callable[[NDArray[np.int16]], str | None] | None = None  # from the symptoms, a warning about its score
    chaotic: bool = False  # rounding on another machine can send its search another way
    queries: int | None = None  # if a win's effort counts queries, the most that it makes
    on_board: bool = True
    levels_are_ours: bool = False  # this project chose them, as the protocol's source does not print them

    @cached_property
    def cells(self) -> tuple[Cell, ...]:
        if not self.conditions:
            return (Cell(self.name, self.name, 0, 0.0),)
        return tuple(
            Cell(self.name, condition.name, severity, level / condition.denominator)
            for condition in self.conditions
            for severity, level in enumerate(condition.levels, start=1)
        )

    @property
    def headline_cells(self) -> list[Cell]:
        pairs = ((cell, self.condition_of(cell)) for cell in self.cells)
        return [cell for cell, its in pairs if its and its.levels[cell.severity - 1] == its.headline]

    @property
    def attack_settings(self) -> dict[str, Any] | None:
        if not self.attack:
            return None
        main, *others = self.attack
        return asdict(main) | {type(each).__name__: asdict(each) for each in others}

    @property
    def only_video(self) -> bool:
        return self.draws == "videos"

    def runs_on(self, track: str, video: bool) -> bool:
        return self.only_track in (None, track) and (video or not self.only_video)

    def condition_of(self, cell: Cell) -> Condition | None:
        return next((each for each in self.conditions if each.name == cell.condition), None)

    def column_like(self, cell: Cell) -> int | None:
        """The place of its own cell that has the condition and the value of another family's."""
        alike = (place for place, own in enumerate(self.cells) if _setting(own) == _setting(cell))
        return next(alike, None)

    def title_of(self, cell: Cell) -> str:
        condition = self.condition_of(cell)
        return f"{condition.title}, {condition.parameter} {condition.label(cell.severity)}" if condition else self.title

    def name_of(self, cell: Cell) -> str:
        """As the gate spells it, such as `pgd:linf:8/255`."""
        condition = self.condition_of(cell)
        return f"{self.name}:{condition.name}:{condition.label(cell.severity)}" if condition else self.name


@cache
def applied(family: Family, video: bool) -> Family:
    """The family as a track of images or of video runs it."""
    kept = tuple(condition for condition in family.conditions if condition.on_video or not video)
    if kept == family.conditions:
        return family
    return replace(family, conditions=kept, passes=family.passes * len(kept) // len(family.conditions))


def _setting(cell: Cell) -> tuple[str, float]:
    return cell.condition, cell.value
