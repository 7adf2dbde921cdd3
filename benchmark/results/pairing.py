"""Two models on the same samples and the same noise."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocols.protocol import FAMILIES, Cell
from lcabench.benchmark.results.measurements import OVERALL, Measurements, Table
from lcabench.benchmark.results.statistics import Difference, paired


@dataclass(frozen=True)
class Pairing:
    """A model against a baseline, on the seeds, samples and families that both have measured alike."""

    units: dict[str, NDArray[np.int64]]  # by score, (seed, position)
    grouped: bool
    gains: dict[str, Table]  # by score, (seed, position)
    cell_gains: dict[Cell, Table]

    @property
    def identical(self) -> bool:
        return not any(np.nan_to_num(gains).any() for gains in self.cell_gains.values())

    def difference(self, score: str, tail: float = 0.025) -> Difference:
        measured = np.nonzero(~np.isnan(self.gains[score]))
        return paired(self.gains[score][measured], self.units[score][measured], tail, grouped=self.grouped)

    def differences(self) -> dict[str, Difference]:
        return {name: self.difference(name) for name in self.gains}


def pair(model: Measurements, baseline: Measurements) -> Pairing:
    ours, theirs = model.plan, baseline.plan
    if ours.track != theirs.track:
        raise InputError(f"A result on {ours.track} cannot be compared with one on {theirs.track}.")
    if ours.dataset and theirs.dataset and ours.dataset.digest != theirs.dataset.digest:
        raise InputError(
            f"The two results come from different files, {ours.dataset.label} and {theirs.dataset.label}. "
            "Evaluate both models on one copy of the data."
        )
    seeds, samples = sorted({*ours.seeds} & {*theirs.seeds}), min(ours.samples, theirs.samples)
    if not seeds:
        raise InputError("The two results share no seed, so they saw different samples.")
    our_part, their_part = (([plan.seeds.index(seed) for seed in seeds], slice(samples)) for plan in (ours, theirs))
    alike = [name for name, digest in ours.hashes.items() if theirs.hashes.get(name) == digest]
    scores = [*alike, OVERALL] if ours.protocol_hash == theirs.protocol_hash else alike

    gains = {
        name: model.by_sample[name][our_part] - baseline.by_sample[name][their_part]
        for name in model.by_sample
        if name in scores
    }
    gains = {name: table for name, table in gains.items() if not np.isnan(table).all()}
    cell_gains: dict[Cell, Table] = {}
    for name in gains.keys() & FAMILIES.keys():
        table = model.counted[name][our_part] - baseline.counted[name][their_part]
        cell_gains |= dict(zip(ours.family(name).cells, np.moveaxis(table, 2, 0), strict=True))
    return Pairing({name: ours.units(name)[our_part] for name in gains}, ours.video, gains, cell_gains)
