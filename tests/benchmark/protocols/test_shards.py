from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcabench.benchmark.data.tracks import CIFAR10
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.shards import Shard, split

costs = st.floats(-6, 0).map(lambda power: 10**power)


def rounds(plan, cost, done=(), workers=0):
    """Each round's shards, as they become ready."""
    done = list(done)
    while shards := split(plan, cost, done, workers):
        yield shards
        done += shards


@given(samples=st.integers(1, 300), first_cost=costs, second_cost=costs, workers=st.integers(0, 9), random=st.randoms())
def test_shards_cover_what_is_left_exactly_once(samples, first_cost, second_cost, workers, random):
    plan = Plan.of(CIFAR10, "full", samples=samples)
    done = [shard for shard in split(plan, first_cost) if random.random() < 0.5]
    covered = {name: np.zeros(plan.count(name), int) for name in plan.parts}
    for shard in chain(done, *rounds(plan, second_cost, done, workers)):
        covered[shard.family][shard.positions] += 1
        if shard.family == "worst_case":
            assert covered["pgd"][shard.positions].all()
        if shard.family in ("worst_case", "pgd", "bandits"):
            assert not any(shard.start < end < shard.stop for end in (16, 64))
    assert all((times == 1).all() for times in covered.values())


def test_a_family_follows_the_one_that_it_builds_on_shard_by_shard():
    plan = Plan.of(CIFAR10, "quick")
    queued = split(plan, 4e-4)
    first = next(shard for shard in queued if shard.family == "pgd")
    assert split(plan, 4e-4, [first], queued=queued) == [Shard("worst_case", first.start, first.stop)]


def test_every_family_has_a_small_first_shard():
    plan = Plan.of(CIFAR10, "full")
    first = split(plan, 4e-4, workers=1)[: len(plan.parts) - 1]
    assert {shard.family for shard in first} == set(plan.parts) - {"worst_case"}
    assert sum(len(shard) * plan.lines(shard.family) * plan.family(shard.family).passes * 4e-4 for shard in first) < 12


@pytest.mark.parametrize("workers", [2, 4])
def test_several_workers_finish_together(workers):
    plan, loads = Plan.of(CIFAR10, "quick"), np.zeros(workers)
    for shard in chain(*rounds(plan, 4e-4, workers=workers)):
        loads[loads.argmin()] += len(shard) * plan.lines(shard.family) * plan.family(shard.family).passes
    assert loads.max() < 1.05 * loads.mean()
