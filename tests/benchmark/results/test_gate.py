import numpy as np
import pytest

from lcabench.benchmark.data.tracks import CIFAR10, DIGITS
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.results.gate import Verdict, decide
from lcabench.benchmark.results.measurements import Measurements


def simulated(plan, hardness, random, drop=0.0):
    """A model whose skill on an image is half the image's hardness and half its own, with cells that go together."""
    measurements = Measurements.of(plan, [])
    for family, table in measurements.outcomes.items():
        own = np.where(random.random(plan.test_size) < 0.3, random.random(plan.test_size), hardness)
        levels = np.linspace(0.9, 0.2, table.shape[2]) - (drop if family == "pgd" else 0)
        table[:] = np.where(own[plan.indices, None] < levels, -1, 0)
    return measurements


def verdicts(profile, trials, max_drop, drop=0.0):
    random, plan, found = np.random.default_rng(0), Plan.of(CIFAR10, profile), []
    for _ in range(trials):
        hardness = random.random(plan.test_size)
        model, baseline = simulated(plan, hardness, random, drop), simulated(plan, hardness, random)
        found.append(decide(model, baseline, max_drop, {}).verdict)
    return np.array(found)


@pytest.mark.parametrize(("profile", "trials"), [("smoke", 300), ("quick", 300), ("full", 100)])
def test_an_equally_good_model_is_seldom_failed_even_with_no_margin(profile, trials):
    assert (verdicts(profile, trials, max_drop=0) == Verdict.FAILED).mean() <= 0.05


@pytest.mark.parametrize(("profile", "drop"), [("smoke", 0.25), ("quick", 0.13), ("full", 0.05)])
def test_each_profile_detects_the_drop_that_the_docs_state(profile, drop):
    assert (verdicts(profile, 100, max_drop=2, drop=drop) == Verdict.FAILED).mean() >= 0.9


def test_a_small_sample_is_undecided_where_a_large_one_passes():
    assert (verdicts("smoke", 20, max_drop=2) == Verdict.UNDECIDED).mean() >= 0.9
    assert (verdicts("full", 20, max_drop=2) == Verdict.PASSED).mean() >= 0.8


@pytest.fixture
def model():
    random = np.random.default_rng(1)
    return simulated(Plan.of(DIGITS, "quick"), random.random(597), random)


def test_a_model_passes_against_itself(model):
    assert decide(model, model, 0, {}).verdict == Verdict.PASSED


@pytest.mark.parametrize(("floor", "verdict"), [(30, Verdict.PASSED), (55, Verdict.UNDECIDED), (80, Verdict.FAILED)])
def test_floors(model, floor, verdict):
    assert decide(model, None, 2, {"pgd": floor}).verdict == verdict


def test_a_family_cannot_escape_by_being_left_out(model):
    partial = Measurements.of(Plan.of(DIGITS, "quick", only=["clean"]), [])
    partial.outcomes["clean"][:] = -1
    with pytest.raises(InputError, match="corruption, pgd, bandits results have no counterpart"):
        decide(partial, model, 2, {})
