"""Against two models' outcomes on the whole test set. The study that these come from runs more trials."""

import numpy as np
import pytest

from lcabench.benchmark.protocols.family import UNMEASURED
from lcabench.benchmark.results.pairing import pair
from lcabench.benchmark.results.statistics import Score
from tests.studies.whole_test_set import MODELS, SIZE, Truth, coverage

ROBUST = next(iter(MODELS))


def pooled(found):
    return np.mean([share for name, (share, _) in found.items() if name not in ("clean", "cells")])


@pytest.mark.parametrize("model", MODELS)
def test_quick_gives_the_exact_clean_accuracy_and_the_overall_score_to_a_point(model):
    found = coverage(Truth.of(model), "quick", 60, np.random.default_rng(0))
    assert found["clean"].tolist() == [1, 0]
    assert found["overall"][1] <= 0.012
    assert min(pooled(found), found["cells"][0]) >= 0.93


@pytest.mark.parametrize(
    ("profile", "change"),
    [
        ("smoke", lambda truth, _: truth),
        ("quick", Truth.useless),
        ("quick", Truth.misleading),
        ("quick", lambda truth, random: truth.extreme(random, 0.005)),
        ("quick", lambda truth, random: truth.extreme(random, 0.98)),
    ],
    ids=["smoke", "useless", "misleading", "near 0", "near 100"],
)
def test_intervals_cover_the_truth_whatever_the_predictor(profile, change):
    random = np.random.default_rng(0)
    found = coverage(change(Truth.of(ROBUST), random), profile, 60, random)
    assert found["cells"][0] >= 0.93


@pytest.mark.parametrize("seed", range(5))
def test_what_holds_for_every_sample_holds_for_the_scores(seed):
    scores = Truth.of(ROBUST).evaluate("quick", np.random.default_rng(seed).permutation(SIZE)).scores()
    accuracy = {name: score.accuracy for name, score in scores.families.items()}
    assert accuracy["worst_case"] <= accuracy["pgd"] <= accuracy["clean"]
    for family, curves in scores.curves.items():
        points = [point.accuracy for curve in curves.values() for point in curve]
        assert np.mean(points) == pytest.approx(accuracy[family])
    assert np.diff([point.accuracy for point in scores.curves["worst_case"]["linf"]]).max() <= 0
    assert np.mean(list(scores.overall.seeds.values())) == pytest.approx(scores.overall.accuracy)


def test_a_running_evaluation_is_compared_on_the_samples_that_it_has():
    done, running = (Truth.of(ROBUST).evaluate(profile, np.arange(SIZE)) for profile in ("quick", "full"))
    running.outcomes["pgd"][:, 20:] = running.outcomes["bandits"][:] = UNMEASURED
    differences = pair(running, done).differences()
    assert {name: each.mean for name, each in differences.items()} == dict.fromkeys(set(done.by_score) - {"bandits"}, 0)
    assert done.complete("pgd")


def test_a_packed_score_compares_as_the_whole_one_does():
    first, second = (Truth.of(model).evaluate("smoke", np.arange(SIZE)).by_score["overall"] for model in MODELS)
    packed = Score.unpack(first.pack()).minus(Score.unpack(second.pack()))
    assert dict(packed) == pytest.approx(dict(first.minus(second)), abs=1e-6)
