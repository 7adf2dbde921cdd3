"""The shard, the unit of work: one family on a range of one seed's sample order."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.plan import Plan, sample_order
from lcabench.benchmark.protocol import FAMILIES, PROFILES

# One row a sample and one column a cell. An entry is STANDING if the sample was classified correctly; otherwise it
# is the step (PGD) or query (Bandits) at which the attack won, or 0 if no attack was needed.
Outcomes = NDArray[np.int16]
STANDING = -1

FIRST_SECONDS = 2  # small first shards give every cell an early estimate
LATER_SECONDS = 40  # larger ones keep batches full; a lost worker costs one of them
MAX_SAMPLES = 256  # bounds a shard's memory


@dataclass(frozen=True)
class Shard:
    family: str
    seed: int
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def work(self) -> int:
        """A typical cost, in forward passes."""
        return len(self) * FAMILIES[self.family].passes

    def indices(self, test_size: int) -> NDArray[np.int64]:
        """The samples' positions in the test set."""
        return sample_order(self.seed, test_size)[self.start : self.stop]


def split(plan: Plan, seconds_per_pass: float, done: Iterable[Shard] = (), early_estimates: bool = True) -> list[Shard]:
    """The shards that cover what `done` leaves of the plan, in the order in which they should run."""
    missing = {(family.name, seed): np.ones(plan.samples, bool) for seed in plan.seeds for family in plan.families}
    for shard in done:
        missing[shard.family, shard.seed][shard.start : shard.stop] = False
    shards = [
        Shard(family, seed, start, stop)
        for (family, seed), positions in missing.items()
        for start, stop in _ranges(positions, seconds_per_pass * FAMILIES[family].passes, early_estimates)
    ]
    return sorted(shards, key=lambda shard: shard.start)


def _ranges(missing: NDArray[np.bool_], seconds_per_sample: float, small_first: bool) -> Iterator[tuple[int, int]]:
    largest = min(MAX_SAMPLES, max(1, int(LATER_SECONDS / seconds_per_sample)))
    smallest = max(1, int(FIRST_SECONDS / seconds_per_sample)) if small_first else largest
    # No shard straddles the end of a profile, so that one profile's shards can serve another.
    ends = [*PROFILES.values(), *(np.flatnonzero(np.diff(missing)) + 1).tolist(), len(missing)]
    start = 0
    while start < len(missing):
        size = min(max(smallest, 3 * start), largest)
        stop = min(start + size, *(end for end in ends if end > start))
        if missing[start]:
            yield start, stop
        start = stop


def pack(outcomes: Outcomes) -> bytes:
    return zlib.compress(outcomes.astype("<i2").tobytes())


def unpack(shard: Shard, packed: bytes) -> Outcomes:
    return np.frombuffer(zlib.decompress(packed), "<i2").reshape(len(shard), -1)
