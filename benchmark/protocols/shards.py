"""The shard, the unit of work: one family on a range of positions in every seed's sample order."""

import io
import math
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.protocols import sampling
from lcabench.benchmark.protocols.plan import Plan

SMALL_SECONDS = 2  # small first shards give every cell an early estimate
LARGE_SECONDS = 40  # larger ones keep batches full; a lost worker costs one of them
MAX_SAMPLES = 384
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

    An outcome is STANDING if the sample was classified correctly. Otherwise it is the effort at which an attack
    won, such as its step or its query, or 0 if the family did not have to attack.
    """

    shard: Shard
    labels: NDArray[np.int16]  # (line, position)
    symptoms: NDArray[np.int16]  # (line, position)
    outcomes: NDArray[np.int16]  # (line, position, cell)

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


def split(
    plan: Plan, seconds_per_pass: float, done: Iterable[Shard] = (), workers: int = 0, queued: Iterable[Shard] = ()
) -> list[Shard]:
    """The shards that can run now, in the order in which they should. More may follow once these are done.

    For a service's `workers` the first shards are small. For several, so are the last, so that all finish together.
    """
    finished, waiting = _covered(plan, done), _covered(plan, queued)
    shards = []
    for name in plan.parts:
        family, lines = plan.family(name), plan.lines(name)
        ready = ~finished[name] & ~waiting[name]
        for base in (finished[each.name] for each in family.builds_on if each.name in finished):
            ready[: len(base)] &= base[: len(ready)]
        most = min(MAX_SAMPLES, MAX_VALUES // math.prod(plan.about.shape)) // lines
        seconds = seconds_per_pass * family.passes * lines
        small_first = workers > 0 and not family.audit  # an audit's thousands of steps need full batches
        ranges = _ranges(ready, _profile_ends(plan, name), seconds, most, small_first, workers)
        shards += [Shard(name, *limits) for limits in ranges]
    return sorted(shards, key=lambda shard: shard.start / plan.count(shard.family))


def _covered(plan: Plan, shards: Iterable[Shard]) -> dict[str, NDArray[np.bool_]]:
    covered = {name: np.zeros(plan.count(name), bool) for name in plan.parts}
    for shard in shards:
        covered[shard.family][shard.positions] = True
    return covered


def _profile_ends(plan: Plan, name: str) -> list[int]:
    """No shard straddles the end of a profile, so that one profile's shards can serve another."""
    return [
        sampling.counts_of(profile, plan.families, len(plan.seeds), plan.about.shape).get(name, profile.samples)
        for profile in plan.rules.profiles.values()
    ]


def _ranges(
    ready: NDArray[np.bool_], ends: list[int], seconds_each: float, most: int, small_first: bool, workers: int
) -> Iterator[tuple[int, int]]:
    largest = max(1, min(most, int(LARGE_SECONDS / seconds_each)))
    smallest = min(largest, max(1, int(SMALL_SECONDS / seconds_each)))
    ends = [*ends, *(np.flatnonzero(np.diff(ready)) + 1).tolist(), len(ready)]
    start = 0
    while start < len(ready):
        size = smallest if small_first and not start else largest
        if workers > 1:
            size = min(size, max(smallest, (len(ready) - start) // (2 * workers)))
        stop = min(start + size, *(end for end in ends if end > start))
        if ready[start]:
            yield start, stop
        start = stop
