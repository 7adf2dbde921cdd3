"""The shard, the unit of work: one family on a range of positions in every seed's sample order."""

import io
import math
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.protocol import AUDIT, PROFILES

STANDING = -1

SMALL_SECONDS = 2  # small first shards give every cell an early estimate
LARGE_SECONDS = 40  # larger ones keep batches full; a lost worker costs one of them
MAX_POSITIONS = 128
MAX_VALUES = 5_000_000  # of all its samples together, which bounds a shard's memory


@dataclass(frozen=True)
class Shard:
    family: str
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def positions(self) -> slice:
        return slice(self.start, self.stop)


@dataclass(frozen=True)
class Measured:
    """A finished shard.

    An outcome is STANDING if the sample was classified correctly. Otherwise it is the step (PGD), query (Bandits)
    or attack (audit) that won, or 0 if none was needed.
    """

    shard: Shard
    labels: NDArray[np.int16]  # (seed, position)
    symptoms: NDArray[np.int16]  # (seed, position)
    outcomes: NDArray[np.int16]  # (seed, position, cell)

    @classmethod
    def of(cls, shard: Shard, table: NDArray[np.int16]) -> Self:
        """From a table whose columns are the labels, the symptoms, and then the cells."""
        return cls(shard, table[..., 0], table[..., 1], table[..., 2:])

    @classmethod
    def unpack(cls, shard: Shard, packed: bytes) -> Self:
        return cls.of(shard, np.load(io.BytesIO(zlib.decompress(packed))))

    def pack(self) -> bytes:
        np.save(file := io.BytesIO(), np.dstack([self.labels, self.symptoms, self.outcomes]))
        return zlib.compress(file.getvalue())


def split(plan: Plan, seconds_per_pass: float, done: Iterable[Shard] = (), workers: int = 0) -> list[Shard]:
    """The shards that cover what `done` leaves of the plan, in the order in which they should run.

    For a service's `workers` the first shards are small. For several, so are the last, so that all finish together.
    """
    missing = {family.name: np.ones(plan.count(family.name), bool) for family in plan.families}
    for shard in done:
        missing[shard.family][shard.positions] = False
    shards, most = [], min(MAX_POSITIONS, MAX_VALUES // (math.prod(plan.about.shape) * len(plan.seeds)))
    for family, positions in missing.items():
        seconds = seconds_per_pass * plan.family(family).passes * len(plan.seeds)
        small_first = workers > 0 and family != AUDIT.name  # its thousands of steps need full batches
        shards += [Shard(family, *limits) for limits in _ranges(positions, seconds, most, small_first, workers)]
    return sorted(shards, key=lambda shard: shard.start)


def _ranges(
    missing: NDArray[np.bool_], seconds_each: float, most: int, small_first: bool, workers: int
) -> Iterator[tuple[int, int]]:
    largest = max(1, min(most, int(LARGE_SECONDS / seconds_each)))
    smallest = min(largest, max(1, int(SMALL_SECONDS / seconds_each)))
    # No shard straddles the end of a profile, so that one profile's shards can serve another.
    ends = [*PROFILES.values(), *(np.flatnonzero(np.diff(missing)) + 1).tolist(), len(missing)]
    start = 0
    while start < len(missing):
        size = smallest if small_first and not start else largest
        if workers > 1:
            size = min(size, max(smallest, (len(missing) - start) // (2 * workers)))
        stop = min(start + size, *(end for end in ends if end > start))
        if missing[start]:
            yield start, stop
        start = stop
