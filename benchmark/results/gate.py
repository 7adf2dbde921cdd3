"""Decides whether a model may ship: no score below its floor, and none too far below a baseline's."""

from collections.abc import Mapping
from enum import StrEnum

import numpy as np
from pydantic import BaseModel, Field

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocols.protocol import AUDIT, FAMILIES
from lcabench.benchmark.results.measurements import OVERALL, Measurements
from lcabench.benchmark.results.pairing import Pairing, pair

FALSE_PASSES = 0.05
FALSE_ALARMS = 0.025  # over all families together; half of the 5% promised, as the intervals are approximate


class Verdict(StrEnum):
    PASSED = "passed"
    UNDECIDED = "undecided"
    FAILED = "failed"


class Check(BaseModel):
    """Figures are in points: percent of the samples."""

    score: str
    rule: str
    verdict: Verdict
    value: float = Field(description="The score, or its change from the baseline.")
    is_change: bool = Field(False, exclude=True)
    low: float
    high: float
    dropped_cells: dict[str, float] = Field({}, description="For a failed family, the cells that fell, worst first.")


class Decision(BaseModel):
    verdict: Verdict
    checks: list[Check]


def decide(
    model: Measurements, baseline: Measurements | None, max_drop: float, floors: Mapping[str, float]
) -> Decision:
    checks = [_floor_check(model, name, floor) for name, floor in floors.items()]
    if baseline:
        pairing = _complete_pairing(model, baseline)
        families = [name for name in pairing.gains if name != OVERALL]
        checks += [_drop_check(pairing, name, max_drop, tail=FALSE_ALARMS / len(families)) for name in families]
    if not checks:
        raise InputError("There is nothing to check. Give --baseline, --min or both.")
    return Decision(verdict=max((check.verdict for check in checks), key=list(Verdict).index), checks=checks)


def _verdict(low: float, high: float, least: float) -> Verdict:
    return Verdict.PASSED if low >= least else Verdict.FAILED if high < least else Verdict.UNDECIDED


def _floor_check(model: Measurements, name: str, floor: float) -> Check:
    if name not in model.by_sample or not (score := model.estimate(model.by_sample[name], name)):
        raise InputError(f"The result has no {name} score. It has {', '.join(model.by_sample)}.")
    value, low, high = 100 * score.accuracy, 100 * score.low, 100 * score.high
    return Check(
        score=name, rule=f"at least {floor:g}", verdict=_verdict(low, high, floor), value=value, low=low, high=high
    )


def _complete_pairing(model: Measurements, baseline: Measurements) -> Pairing:
    """An unchecked family could hide the very drop that the gate is there to stop."""
    pairing = pair(model, baseline)
    if unpaired := [name for name in baseline.plan.hashes if name not in (*pairing.gains, AUDIT.name)]:
        raise InputError(
            f"The baseline's {', '.join(unpaired)} results have no counterpart: the model lacks them, or they come "
            "from other data or attack rules. Evaluate both models in the same way."
        )
    return pairing


def _drop_check(pairing: Pairing, family: str, max_drop: float, tail: float) -> Check:
    # Passing needs every family, so only failing, for which any one will do, has to share the false alarms out.
    to_pass, to_fail = (pairing.difference(family, each) for each in (FALSE_PASSES, tail))
    # Models that agree on every sample of every cell are the same model, as far as any sample size can tell.
    value, low, high = (0, 0, 0) if pairing.identical else (100 * to_pass.mean, 100 * to_pass.low, 100 * to_fail.high)
    verdict = _verdict(low, high, -max_drop)
    rule = f"drops at most {max_drop:g}"
    check = Check(score=family, rule=rule, verdict=verdict, value=value, is_change=True, low=low, high=high)
    if verdict == Verdict.FAILED:
        changes = {
            FAMILIES[family].title_of(cell): 100 * float(np.nanmean(pairing.cell_gains[cell]))
            for cell in FAMILIES[family].cells
            if cell in pairing.cell_gains
        }
        check.dropped_cells = {
            cell: changes[cell] for cell in sorted(changes, key=changes.__getitem__) if changes[cell] < -max_drop
        }
    return check
