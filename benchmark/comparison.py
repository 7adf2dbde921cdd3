"""Two models on the same samples and the same noise."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.measurements import OVERALL, Measurements, Table
from lcabench.benchmark.protocol import FAMILIES, Cell
from lcabench.benchmark.statistics import Difference, paired


@dataclass(frozen=True)
class Pairing:
    """A model against a baseline, on the seeds, samples and families that both have measured alike."""

    images: NDArray[np.int64]  # (seed, position)
    gains: dict[str, Table]  # by score, (seed, position)
    cell_gains: dict[Cell, Table]

    @property
    def identical(self) -> bool:
        return not any(gains.any() for gains in self.cell_gains.values())

    def difference(self, gains: Table, tail: float = 0.025) -> Difference:
        measured = ~np.isnan(gains)
        return paired(gains[measured], self.images[measured], tail)

    def differences(self) -> dict[str, Difference]:
        return {name: self.difference(gains) for name, gains in self.gains.items()}


def pair(model: Measurements, baseline: Measurements) -> Pairing:
    ours, theirs = model.plan, baseline.plan
    if ours.track != theirs.track:
        raise InputError(f"A result on {ours.track} cannot be compared with one on {theirs.track}.")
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
        cell_gains |= dict(zip(FAMILIES[name].cells, np.moveaxis(table, 2, 0), strict=True))
    return Pairing(ours.indices[our_part], gains, cell_gains)
