"""Per-sample outcomes, and the rows and scores that follow from them."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.protocol import AUDIT, BANDITS, PGD, REFERENCE_RADII, VIDEO, Family, families_of
from lcabench.benchmark.protocols.shards import STANDING, Measured, Shard
from lcabench.benchmark.results.document import Result, Row, Scores, Summary
from lcabench.benchmark.results.statistics import Estimate, estimate

OVERALL = "overall"
UNMEASURED = -2

Table = NDArray[np.float64]


@dataclass(frozen=True)
class Measurements:
    """What an evaluation has measured so far."""

    plan: Plan
    labels: NDArray[np.int16]  # (seed, position)
    symptoms: NDArray[np.int16]  # (seed, position)
    outcomes: dict[str, NDArray[np.int16]]  # by family, (seed, position, cell); `video` has other positions

    @classmethod
    def of(cls, plan: Plan, shards: Iterable[Measured]) -> Self:
        labels = np.full((len(plan.seeds), plan.samples), UNMEASURED, np.int16)
        outcomes = {
            family.name: np.full((len(labels), plan.count(family.name), len(family.cells)), UNMEASURED, np.int16)
            for family in plan.families
        }
        symptoms = np.zeros_like(labels)
        for measured in shards:
            symptoms[:, measured.shard.positions] |= measured.symptoms
            if measured.shard.family != VIDEO.name:
                labels[:, measured.shard.positions] = measured.labels
            outcomes[measured.shard.family][:, measured.shard.positions] = measured.outcomes
        return cls(plan, labels, symptoms, outcomes)

    @classmethod
    def unpack(cls, result: Result, part: Plan | None = None) -> Self:
        """The outcomes in a result document, without labels, symptoms or efforts. `part` has fewer families."""
        assert result.plan is not None
        measurements = cls.of(part or result.plan, ())
        for family, table in measurements.outcomes.items():
            if family in result.outcomes:
                try:
                    packed = np.frombuffer(base64.b64decode(result.outcomes[family]), np.uint8)
                except ValueError:
                    packed = np.empty(0, np.uint8)
                if len(packed) != (table.size + 7) // 8:
                    raise InputError(f"The {family} outcomes in the result {result.name!r} do not fit its plan.")
                table[:] = np.where(np.unpackbits(packed, count=table.size), STANDING, 0).reshape(table.shape)
        return measurements

    def packed(self) -> dict[str, str]:
        return {
            family: base64.b64encode(np.packbits(table == STANDING).tobytes()).decode()
            for family, table in self.outcomes.items()
            if self.complete(family)
        }

    def complete(self, family: str) -> bool:
        return family in self.outcomes and bool((self.outcomes[family] != UNMEASURED).all())

    def at_radius(self, family: Family, norm: str, radius: float) -> Table:
        cells = [(cell.condition, cell.value) for cell in self.plan.family(family.name).cells]
        return self.standing[family.name][..., cells.index((norm, radius))]

    def open_to_audit(self, shard: Shard) -> NDArray[np.bool_]:
        """For each (seed, position, cell) of an audit shard, whether every earlier attack there left it standing."""
        cells = self.plan.family(AUDIT.name).cells
        survived = np.ones((len(self.plan.seeds), len(shard), len(cells)), bool)
        for family in map(self.plan.family, (PGD.name, BANDITS.name)):
            radii = {(cell.condition, cell.value) for cell in family.cells} if family.name in self.outcomes else ()
            for column, cell in enumerate(cells):
                if (cell.condition, cell.value) in radii:
                    survived[..., column] &= self.at_radius(family, cell.condition, cell.value)[:, shard.positions] != 0
        return survived

    @cached_property
    def standing(self) -> dict[str, Table]:
        """By family, (seed, position, cell): 1 if the sample stood, 0 if not, NaN if it is not measured yet."""
        return {name: np.where(table == UNMEASURED, np.nan, table == STANDING) for name, table in self.outcomes.items()}

    @cached_property
    def counted(self) -> dict[str, Table]:
        """The cells behind each family's score.

        A required audit takes the place of PGD's cells. The audit's own score is always at RobustBench's radii.
        """
        tables = dict(self.standing)
        if self.plan.audit == "required":
            tables[PGD.name] = self.standing[AUDIT.name]
            norms = [condition.name for condition in self.plan.family(AUDIT.name).conditions]
            tables[AUDIT.name] = np.dstack([self.at_radius(AUDIT, norm, REFERENCE_RADII[norm]) for norm in norms])
        return tables

    @cached_property
    def by_sample(self) -> dict[str, Table]:
        """Each sample's score in each family and, if the plan has every scored family, overall."""
        scores = {name: table.mean(axis=2) for name, table in self.counted.items()}
        scored = [family.name for family in families_of(self.plan.track, self.plan.video) if family.scored]
        if all(name in scores for name in scored):
            scores[OVERALL] = np.mean([scores[name] for name in scored], axis=0)
        return scores

    def rows(self) -> list[Row]:
        rows = []
        for family in self.plan.families:
            standing = self.standing[family.name]
            correct, total = (standing == 1).sum(axis=1).tolist(), (standing >= 0).sum(axis=1).tolist()
            rows += [
                Row(**cell._asdict(), seed=seed, correct=correct[line][column], total=total[line][column])
                for column, cell in enumerate(family.cells)
                for line, seed in enumerate(self.plan.seeds)
                if total[line][column]
            ]
        return rows

    def summary(self) -> Summary:
        families = {name: score for name, table in self.by_sample.items() if (score := self.estimate(table, name))}
        return Summary(overall=families.pop(OVERALL, None), families=families)

    def scores(self) -> Scores:
        scores = Scores(**dict(self.summary()))
        for family in self.plan.families:
            for column, cell in enumerate(family.cells):
                if point := self.estimate(self.standing[family.name][:, :, column], family.name):
                    scores.curves.setdefault(family.name, {}).setdefault(cell.condition, []).append(point)
        return scores

    def by_class(self) -> dict[str, dict[str, Estimate]]:
        """The scores of each class that has a measured sample."""
        classes, by_clip = {}, {name: table for name, table in self.by_sample.items() if name != VIDEO.name}
        for label in np.unique(self.labels[self.labels != UNMEASURED]).tolist():
            tables = {family: np.where(self.labels == label, table, np.nan) for family, table in by_clip.items()}
            if scores := {family: score for family, table in tables.items() if (score := self.estimate(table))}:
                classes[self.plan.about.classes[label]] = scores
        return classes

    def estimate(self, scores: Table, family: str | None = None) -> Estimate | None:
        """The mean of one score for each (seed, position)."""
        units = self.plan.units(family) if family == VIDEO.name else self._units
        return estimate(scores, units, self.plan.seeds, grouped=self.plan.video)

    @cached_property
    def _units(self) -> NDArray[np.int64]:
        return self.plan.units()
