import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcabench.benchmark.data.tracks import CIFAR10
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.shards import split

costs = st.floats(-6, 0).map(lambda power: 10**power)


@given(samples=st.integers(1, 300), first_cost=costs, second_cost=costs, workers=st.integers(0, 9), random=st.randoms())
def test_shards_cover_what_is_left_exactly_once(samples, first_cost, second_cost, workers, random):
    plan = Plan.of(CIFAR10, "full", samples=samples)
    done = [shard for shard in split(plan, first_cost) if random.random() < 0.5]
    covered = {family.name: np.zeros(samples, int) for family in plan.families}
    for shard in [*done, *split(plan, second_cost, done, workers)]:
        covered[shard.family][shard.positions] += 1
        assert not any(shard.start < end < shard.stop for end in (16, 64))
    assert all((times == 1).all() for times in covered.values())


def test_every_family_has_a_small_first_shard():
    plan = Plan.of(CIFAR10, "full")
    first = split(plan, 4e-4, workers=1)[: len(plan.families)]
    assert {shard.family for shard in first} == set(plan.hashes)
    assert sum(len(shard) * 3 * plan.family(shard.family).passes * 4e-4 for shard in first) < 10


@pytest.mark.parametrize("workers", [2, 4])
def test_several_workers_finish_together(workers):
    plan, loads = Plan.of(CIFAR10, "quick"), np.zeros(workers)
    for shard in split(plan, 4e-4, workers=workers):
        loads[loads.argmin()] += len(shard) * plan.family(shard.family).passes
    assert loads.max() < 1.05 * loads.mean()
