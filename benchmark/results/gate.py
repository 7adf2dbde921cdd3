"""Decides whether a model may ship: no score below its floor, and none too far below a baseline's."""

from collections.abc import Mapping
from contextlib import suppress
from enum import StrEnum
from fractions import Fraction
from math import isclose

from pydantic import BaseModel, Field

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocols.family import Cell
from lcabench.benchmark.protocols.protocol import OVERALL
from lcabench.benchmark.results.measurements import Measurements
from lcabench.benchmark.results.pairing import Pairing, pair
from lcabench.benchmark.results.statistics import TAIL, Score

WRONG_SIDE = 0.05  # the chance of putting one drop on the wrong side of the margin
FALSE_ALARMS = 0.04  # for an equally good model, over all checks; under the 5% promised, as intervals are approximate
LAST_LOOK = 0.7  # its share of both, when the gate may look at several profiles


class Verdict(StrEnum):
    PASSED = "passed"
    UNDECIDED = "undecided"
    FAILED = "failed"


class Check(BaseModel):
    """Figures are in points: percent of the samples."""

    score: str = Field(description="A family, `overall`, or a cell such as `pgd:linf:8/255`.")
    rule: str
    verdict: Verdict
    value: float = Field(description="The score, or its change from the baseline.")
    is_change: bool = Field(False, exclude=True)
    low: float
    high: float
    caveat: str | None = Field(None, description="Why not to trust one of the two scores.")
    dropped_cells: dict[str, float] = Field({}, description="For a failed family, the cells that fell, worst first.")


class Decision(BaseModel):
    verdict: Verdict
    checks: list[Check]


def risk_shares(looks: int) -> list[float]:
    """Each look at a growing sample is another chance to err, so the looks share the risk. Larger ones take more."""
    earlier = [2.0**look for look in range(looks - 1)]
    return [*((1 - LAST_LOOK) * each / sum(earlier) for each in earlier), LAST_LOOK if earlier else 1]


def decide(
    model: Measurements,
    baseline: Measurements | None,
    max_drop: float,
    floors: Mapping[str, float],
    risk_share: float = 1,
) -> Decision:
    checks = [_floor_check(model, name, floor, risk_share) for name, floor in floors.items()]
    if baseline:
        pairing = _complete_pairing(model, baseline)
        families = [model.plan.family(name) for name in pairing.names if name != OVERALL]
        families = [family for family in families if not family.tightens]  # those are checked through the others
        names = [name for each in families for name in (each.name, *map(each.name_of, each.headline_cells))]
        # Passing needs every check, so only failing, for which any one will do, has to share the false alarms out.
        tails = risk_share * WRONG_SIDE, risk_share * FALSE_ALARMS / len(names)
        checks += [_drop_check(pairing, name, max_drop, *tails) for name in names]
    if not checks:
        raise InputError("There is nothing to check. Give --baseline, --min or both.")
    return Decision(verdict=max((check.verdict for check in checks), key=list(Verdict).index), checks=checks)


def _verdict(low: float, high: float, least: float) -> Verdict:
    if low >= least or isclose(low, least):  # an exact score may sit on its limit
        return Verdict.PASSED
    return Verdict.FAILED if high < least else Verdict.UNDECIDED


def _floor_check(model: Measurements, name: str, floor: float, risk_share: float) -> Check:
    score = _score(model, name).estimate(risk_share * TAIL)
    value, low, high = 100 * score.accuracy, 100 * score.low, 100 * score.high
    return Check(
        score=name, rule=f"at least {floor:g}", verdict=_verdict(low, high, floor), value=value, low=low, high=high
    )


def _complete_pairing(model: Measurements, baseline: Measurements) -> Pairing:
    """An unchecked family could hide the very drop that the gate is there to stop."""
    pairing = pair(model, baseline)
    if unpaired := [each.name for each in baseline.plan.families if each.name not in pairing.names and not each.audit]:
        raise InputError(
            f"The baseline's {', '.join(unpaired)} results have no counterpart: the model lacks them, or they come "
            "from other data or attack rules. Evaluate both models in the same way, with the same release."
        )
    if not pairing.names:
        raise InputError("The two results have no family in common. Evaluate both models in the same way.")
    return pairing


def _drop_check(pairing: Pairing, name: str, max_drop: float, tail: float, alarm_tail: float) -> Check:
    ours, theirs = _score(pairing.model, name), _score(pairing.baseline, name)
    change, cautious = ours.minus(theirs, tail), ours.minus(theirs, alarm_tail)
    # To fail, a drop must exceed the margin, and must also be beyond chance among so many checks.
    value, low, high = 100 * change.mean, 100 * change.low, max(100 * change.high, 100 * cautious.high - max_drop)
    if pairing.identical:  # they are the same model, as far as any number of samples can tell
        value = low = high = 0
    verdict = _verdict(low, high, -max_drop)
    rule = f"drops at most {max_drop:g}"
    check = Check(score=name, rule=rule, verdict=verdict, value=value, is_change=True, low=low, high=high)
    if verdict == Verdict.FAILED and name in pairing.names:
        family = pairing.model.plan.family(name)
        scores = {
            cell: [_cell_score(each, cell) for each in (pairing.model, pairing.baseline)] for cell in family.cells
        }
        changes = {family.title_of(cell): 100 * (new.mean - old.mean) for cell, (new, old) in scores.items()}
        check.dropped_cells = {
            cell: changes[cell] for cell in sorted(changes, key=changes.__getitem__) if changes[cell] < -max_drop
        }
    return check


def _score(model: Measurements, name: str) -> Score:
    if name in model.by_score:
        return model.by_score[name]
    family_name, _, level = name.partition(":")
    if family_name not in model.counted.keys() & model.by_score.keys():
        raise InputError(f"The result has no {family_name} score. It has {', '.join(model.by_score)}.")
    family, (condition, _, number) = model.plan.family(family_name), level.partition(":")
    with suppress(ValueError, ZeroDivisionError, OverflowError):
        value = float(Fraction(number)) if "/" in number else float(number)
        for cell in family.cells:
            if cell.condition == condition and isclose(cell.value, value):
                return _cell_score(model, cell)
    raise InputError(f"There is no cell {name}. Choose from {', '.join(map(family.name_of, family.cells))}.")


def _cell_score(model: Measurements, cell: Cell) -> Score:
    family = model.plan.family(cell.family)
    if not family.conditions:
        return model.by_score[family.name]
    score = model.score(model.counted[family.name][..., family.cells.index(cell)], family.name)
    assert score is not None
    return score
