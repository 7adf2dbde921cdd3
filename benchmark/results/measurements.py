"""Per-sample outcomes, and the rows and scores that follow from them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.protocols.family import STANDING, UNMEASURED, Cell, Family
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.protocol import OVERALL, Finding
from lcabench.benchmark.protocols.shards import Measured, Shard
from lcabench.benchmark.results.document import Row, Scores, Summary
from lcabench.benchmark.results.statistics import Estimate, Score
from lcabench.benchmark.results.strata import Strata, Survey

Table = NDArray[np.float64]


@dataclass(frozen=True)
class Measurements:
    """What an evaluation has measured so far."""

    plan: Plan
    labels: NDArray[np.int16]  # (seed, position)
    symptoms: NDArray[np.int16]  # (seed, position)
    outcomes: dict[str, NDArray[np.int16]]  # for each of the plan's parts, (line, position, cell)
    _strata: dict[tuple[str, bytes], Strata] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, plan: Plan, shards: Iterable[Measured]) -> Self:
        labels = np.full((len(plan.seeds), plan.positions), UNMEASURED, np.int16)
        symptoms = np.zeros_like(labels)
        outcomes = {
            name: np.full((plan.lines(name), plan.count(name), len(plan.family(name).cells)), UNMEASURED, np.int16)
            for name in plan.parts
        }
        for measured in shards:
            outcomes[measured.shard.family][:, measured.shard.positions] = measured.outcomes
            if plan.family(measured.shard.family).draws == "samples":
                labels[:, measured.shard.positions] = measured.labels
                symptoms[:, measured.shard.positions] |= measured.symptoms
        return cls(plan, labels, symptoms, outcomes)

    def as_shards(self) -> list[Measured]:
        """One for each part that is complete. A symptom goes with the family that noted it."""
        shards = []
        for name in filter(self.complete, self.outcomes):
            family, table = self.plan.family(name), self.outcomes[name]
            labels = symptoms = np.zeros(table.shape[:2], np.int16)
            if family.draws == "samples":
                labels, symptoms = self.labels[:, : table.shape[1]], self.symptoms_of(family)
            shards.append(Measured(Shard(name, 0, table.shape[1]), labels, symptoms, table))
        return shards

    def within(self, plan: Plan) -> Self:
        """Those of a plan that has some of our parts, seeds and positions."""
        lines = [self.plan.seeds.index(seed) for seed in plan.seeds]
        outcomes = {
            name: self.outcomes[name][lines if name in plan.hashes else [0], : plan.count(name)] for name in plan.parts
        }
        return type(self)(plan, self.labels[lines, : plan.positions], self.symptoms[lines, : plan.positions], outcomes)

    def complete(self, name: str) -> bool:
        return name in self.outcomes and bool((self.outcomes[name] != UNMEASURED).all())

    def symptoms_of(self, family: Family) -> NDArray[np.int16]:
        return self.symptoms[:, : self.plan.count(family.name)] & np.int16(family.symptoms)

    def findings(self) -> list[Finding]:
        return checks(self) if (checks := self.plan.rules.checks) else []

    def next_plan(self, audit_requested: bool) -> Plan:
        """The plan, with the audit that its finished families call for, if any."""
        if self.findings() and not self.plan.paper_exact:
            return self.plan.with_audit("required")
        return self.plan.with_audit("requested" if audit_requested else None)

    def still_open(self, shard: Shard) -> NDArray[np.bool_]:
        """For each (seed, position, cell) of a shard, whether the families that it builds on left it standing."""
        family = self.plan.family(shard.family)
        survived = np.ones((len(self.plan.seeds), len(shard), len(family.cells)), bool)
        for column, cell in enumerate(family.cells):
            for base in family.builds_on:
                if (standing := self.standing_like(cell, base.name)) is not None:
                    survived[..., column] &= standing[:, shard.positions] != 0
        return survived

    def standing_like(self, cell: Cell, family: str) -> Table | None:
        """That family's outcomes at the cell's condition and value, if it has any."""
        column = self.plan.family(family).column_like(cell) if family in self.standing else None
        return None if column is None else self.standing[family][..., column]

    @cached_property
    def standing(self) -> dict[str, Table]:
        """By family, (seed, position, cell): 1 if the sample stood, 0 if not, NaN if it is not measured yet."""
        tables = {family.name: self.outcomes[family.name] for family in self.plan.families}
        return {name: np.where(table == UNMEASURED, np.nan, table == STANDING) for name, table in tables.items()}

    @cached_property
    def counted(self) -> dict[str, Table]:
        """The cells behind each score: a family's own, less the wins of any family that tightens it.

        An audit that did not run itself gets its score from the one that did.
        """
        tables = dict(self.standing)
        for family in self.plan.families:
            for other in (each for each in family.tightens if each.name in tables or each.audit):
                columns = [family.column_like(cell) for cell in self.plan.family(other.name).cells]
                tables[other.name] = tables.get(other.name, 1) * self.standing[family.name][..., np.array(columns)]
        return {family.name: tables[family.name] for family in self.plan.rules.families if family.name in tables}

    @cached_property
    def by_score(self) -> dict[str, Score]:
        """Each family's score so far and, if every family that counts has one, the overall score."""
        scores = {name: self.score(table.mean(axis=2), name) for name, table in self.counted.items()}
        if self._survey:
            scores |= {family.name: self._survey.accuracy() for family in self.plan.families if family.survey}
        return self._with_overall(scores)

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
        estimates = {name: score.estimate() for name, score in self.by_score.items()}
        for family in self.plan.families:
            if family.caveat and family.name in estimates:
                measured = ~np.isnan(self.standing[family.name][..., 0])
                estimates[family.name].caveat = family.caveat(self.symptoms_of(family)[measured])
        return Summary(overall=estimates.pop(OVERALL, None), families=estimates)

    def scores(self) -> Scores:
        scores = Scores(**dict(self.summary()))
        for family in self.plan.families:
            for column, cell in enumerate(family.cells):
                if family.conditions:
                    point = self.estimate(self.standing[family.name][..., column], family.name)
                else:
                    point = scores.families.get(family.name)
                if point:
                    scores.curves.setdefault(family.name, {}).setdefault(cell.condition, []).append(point)
        return scores

    def by_class(self) -> dict[str, dict[str, Estimate]]:
        """For each class that has a measured sample, plain means of those samples."""
        plan, classes = self.plan, {}
        tables = {name: table.mean(axis=2) for name, table in self.counted.items()}
        for label in np.unique(self.labels[self.labels != UNMEASURED]).tolist():
            others = np.where(self.labels == label, 0, np.nan)
            scores = {
                name: Score.plain(table + others[:, : table.shape[1]], plan.units(name), plan.seeds)
                for name, table in tables.items()
                if plan.family(name).draws == "samples"
            }
            if found := self._with_overall(scores):
                classes[plan.about.classes[label]] = {name: score.estimate() for name, score in found.items()}
        return classes

    def score(self, table: Table, family: str) -> Score | None:
        """What one value for each of a family's (seed, position) says of the whole test set."""
        measured = ~np.isnan(table)
        if not (self._survey and measured.any() and self.plan.family(family).draws == "samples"):
            return Score.plain(table, self.plan.units(family), self.plan.seeds)
        if (key := (family, measured.tobytes())) not in self._strata:
            self._strata[key] = self._survey.strata(family, measured)
        return self._strata[key].score(table[measured], self.plan.seeds)

    def estimate(self, table: Table, family: str) -> Estimate | None:
        return score.estimate() if (score := self.score(table, family)) else None

    @cached_property
    def _survey(self) -> Survey | None:
        if not ((survey := self.plan.survey) and self.complete(survey.name)):
            return None
        return Survey(self.plan, self.plan.drawn(survey.name)[0], self.outcomes[survey.name][0])

    def _with_overall(self, scores: dict[str, Score | None]) -> dict[str, Score]:
        found = {name: score for name, score in scores.items() if score}
        plan = self.plan
        counting = [family.name for family in plan.rules.overall if family.runs_on(plan.track, plan.video)]
        if all(name in found for name in counting):
            found[OVERALL] = Score.average([found[name] for name in counting])
        return found
