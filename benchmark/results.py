"""The result document, and how per-sample outcomes become its rows and scores."""

from collections.abc import Iterable
from enum import StrEnum

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat

from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.models.description import ModelCard
from lcabench.benchmark.plan import Plan, sample_order
from lcabench.benchmark.protocol import FAMILIES, families_of
from lcabench.benchmark.shards import STANDING, Outcomes, Shard
from lcabench.benchmark.statistics import Estimate, estimate

_CELL_ORDER = {
    cell[:3]: index for index, cell in enumerate(cell for family in FAMILIES.values() for cell in family.cells)
}


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def active(self) -> bool:
        return self in (Status.QUEUED, Status.RUNNING)


class Row(BaseModel):
    """The count for one cell under one seed."""

    family: str
    condition: str
    severity: int = Field(description="Counts from 1; 0 for clean.")
    value: float = Field(description="The sigma, area or epsilon; for CIFAR-10-C, the severity.")
    seed: int
    correct: int
    total: int

    def position(self) -> tuple[int, int]:
        """Sorts rows into the protocol's order."""
        return _CELL_ORDER[self.family, self.condition, self.severity], self.seed


class Scores(BaseModel):
    overall: Estimate | None = Field(None, description="The mean of every family but clean; null if one is missing.")
    families: dict[str, Estimate] = {}
    curves: dict[str, dict[str, list[Estimate]]] = Field({}, description="By family and condition, mildest first.")


class OwnModel(BaseModel):
    """A module that the caller built. Any normalisation is inside it."""

    architecture: str
    mean: None = None
    std: None = None


class Inspection(BaseModel):
    """What reading a checkpoint and running it on a few samples reveal."""

    card: ModelCard
    randomised: bool
    seconds_per_pass: PositiveFloat


class Result(BaseModel):
    id: str
    name: str
    status: Status
    track: str
    profile: str | None = Field(description="Null when the number of samples was chosen freely.")
    model: ModelCard | OwnModel | None = Field(description="Null until the file has been read.")
    plan: Plan | None
    results: list[Row]
    scores: Scores
    warnings: list[str]
    devices: list[str]


class Measurements:
    """The outcomes that an evaluation has so far."""

    def __init__(self, plan: Plan, shards: Iterable[tuple[Shard, Outcomes]]) -> None:
        self.plan = plan
        # By family, (seed, position, cell): 1 if the sample stood, 0 if not, NaN if it is not measured yet.
        self._standing = {
            family.name: np.full((len(plan.seeds), plan.samples, len(family.cells)), np.nan) for family in plan.families
        }
        for shard, outcomes in shards:
            self._standing[shard.family][plan.seeds.index(shard.seed), shard.start : shard.stop] = outcomes == STANDING

    def rows(self) -> list[Row]:
        rows = []
        for family in self.plan.families:
            standing = self._standing[family.name]
            correct, total = (standing == 1).sum(axis=1), (standing >= 0).sum(axis=1)
            rows += [
                Row(**cell._asdict(), seed=seed, correct=correct[line, column], total=total[line, column])
                for column, cell in enumerate(family.cells)
                for line, seed in enumerate(self.plan.seeds)
                if total[line, column]
            ]
        return rows

    def scores(self) -> Scores:
        plan, scores = self.plan, Scores()
        images = np.stack([sample_order(seed, plan.test_size)[: plan.samples] for seed in plan.seeds])
        by_sample = {name: standing.mean(axis=2) for name, standing in self._standing.items()}
        for family in plan.families:
            if score := estimate(by_sample[family.name], images, plan.seeds):
                scores.families[family.name] = score
            for column, cell in enumerate(family.cells):
                if point := estimate(self._standing[family.name][:, :, column], images, plan.seeds):
                    scores.curves.setdefault(family.name, {}).setdefault(cell.condition, []).append(point)
        scored = [family.name for family in families_of(get_track(plan.track)) if family.scored]
        if all(name in by_sample for name in scored):
            scores.overall = estimate(np.mean([by_sample[name] for name in scored], axis=0), images, plan.seeds)
        return scores


def warnings_of(card: ModelCard | None, plan: Plan | None, randomised: bool) -> list[str]:
    """What a reader should know about how the figures were made."""
    warnings = list(card.warnings) if card else []
    if plan and plan.cifar10c == "regenerated":
        warnings.append("CIFAR-10-C is regenerated from the test images, so its noise differs from the official files'.")
    if plan and plan.paper_exact:
        warnings.append("The attacks follow the paper's original rules, which are weaker than the leaderboard's.")
    if randomised:
        warnings.append("The model is randomised: gradients are averaged, and each verdict is one fresh pass.")
    return warnings
