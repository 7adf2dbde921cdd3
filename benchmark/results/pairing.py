"""Two models on the same samples and the same noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocols.family import UNMEASURED
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.results.measurements import Measurements
from lcabench.benchmark.results.statistics import Difference


@dataclass(frozen=True)
class Pairing:
    """A model and a baseline, each cut to the seeds, samples and families that both have measured alike."""

    model: Measurements
    baseline: Measurements

    @property
    def names(self) -> list[str]:
        """The scores that both have."""
        return [name for name in self.model.by_score if name in self.baseline.by_score]

    @cached_property
    def identical(self) -> bool:
        ours, theirs = self.model, self.baseline
        shared = [name for name in self.names if name in ours.counted]
        same_cells = all(np.array_equal(ours.counted[name], theirs.counted[name], equal_nan=True) for name in shared)
        return same_cells and all(ours.by_score[name].mean == theirs.by_score[name].mean for name in shared)

    def differences(self) -> dict[str, Difference]:
        return {name: self.model.by_score[name].minus(self.baseline.by_score[name]) for name in self.names}


def pair(model: Measurements, baseline: Measurements) -> Pairing:
    _require_comparable(model.plan, baseline.plan)
    ours, theirs = model.within(_shared(model, baseline)), baseline.within(_shared(baseline, model))
    # An evaluation that is still running has gaps, and the other's samples there have no partner.
    for name in ours.outcomes.keys() & theirs.outcomes.keys():
        gaps = (ours.outcomes[name] == UNMEASURED) | (theirs.outcomes[name] == UNMEASURED)
        ours.outcomes[name][gaps] = theirs.outcomes[name][gaps] = UNMEASURED
    return Pairing(ours, theirs)


def _require_comparable(ours: Plan, theirs: Plan) -> None:
    if ours.track != theirs.track:
        raise InputError(f"A result on {ours.track} cannot be compared with one on {theirs.track}.")
    if ours.protocol != theirs.protocol:
        raise InputError(f"A result under {ours.protocol} cannot be compared with one under {theirs.protocol}.")
    if ours.dataset and theirs.dataset and ours.dataset.digest != theirs.dataset.digest:
        raise InputError(
            f"The two results come from different files, {ours.dataset.label} and {theirs.dataset.label}. "
            "Evaluate both models on one copy of the data."
        )
    if not {*ours.seeds} & {*theirs.seeds}:
        raise InputError("The two results share no seed, so they saw different samples.")


def _shared(one: Measurements, other: Measurements) -> Plan:
    """The part of one's plan that the other has too. An audit that only one of them needed still lowers its scores."""
    ours, theirs = one.plan, other.plan
    seeds = tuple(seed for seed in ours.seeds if seed in theirs.seeds)
    alike = [name for name, digest in ours.parts.items() if theirs.parts.get(name) == digest]
    if ours.seeds != theirs.seeds:  # which sets the survey's order
        alike = [name for name in alike if name in ours.hashes]
    audits = [family.name for family in ours.families if family.audit and family.name not in theirs.hashes]
    counts = {name: min(ours.count(name), theirs.count(name)) for name in alike}
    cut = {"seeds": seeds, "samples": min(ours.samples, theirs.samples), "counts": counts}
    if facts := ours.dataset if ours.video else None:
        units = {kind: getattr(facts, kind) for kind in ("clip_units", "video_units")}
        kept = {kind: tuple(rows[ours.seeds.index(seed)] for seed in seeds) for kind, rows in units.items()}
        cut["dataset"] = facts.model_copy(update=kept)
    return ours.keeping([*alike, *audits]).model_copy(update=cut)
