import numpy as np
import pytest
from scipy.stats import binomtest

from lcabench.benchmark.results.statistics import Score

SEEDS = (0, 1, 2)


def estimate(scores, units, seeds):
    return Score.plain(scores, units, seeds).estimate()


def paired(changes, units):
    return Score.plain(changes, units, SEEDS).minus(Score.plain(0 * changes, units, SEEDS))


@pytest.mark.parametrize("correct", [0, 1, 17, 48])
def test_independent_trials_get_wilsons_interval(correct):
    scores = (np.arange(48) < correct).astype(float).reshape(3, 16)
    found = estimate(scores, np.arange(48).reshape(3, 16), SEEDS)
    expected = binomtest(correct, 48).proportion_ci(method="wilsoncc")
    assert (found.low, found.high) == pytest.approx((expected.low, expected.high))


def test_seeing_the_same_images_three_times_narrows_nothing():
    scores, images = (np.arange(100) < 70).astype(float)[None], np.arange(100)[None]
    once, thrice = estimate(scores, images, [0]), estimate(scores.repeat(3, 0), images.repeat(3, 0), SEEDS)
    assert (thrice.low, thrice.high) == pytest.approx((once.low, once.high), abs=1e-3)


def simulate(random, truth, cells, samples, population=597):
    """Each image has a hardness of its own, which all its cells and all the seeds that draw it share."""
    chances = random.beta(truth / 2, (1 - truth) / 2, population)
    images = np.stack([random.permutation(population)[:samples] for _ in SEEDS])
    return (random.random((population, cells)) < chances[:, None]).mean(axis=1)[images], images


@pytest.mark.parametrize("samples", [16, 64, 597])
@pytest.mark.parametrize("cells", [1, 9])
@pytest.mark.parametrize("truth", [0.002, 0.01, 0.03, 0.1, 0.5, 0.97, 0.998])
def test_intervals_cover_the_truth(truth, cells, samples):
    random = np.random.default_rng(0)
    intervals = [estimate(*simulate(random, truth, cells, samples), SEEDS) for _ in range(600)]
    assert np.mean([each.low <= truth <= each.high for each in intervals]) >= 0.93


@pytest.mark.parametrize("samples", [16, 200])
@pytest.mark.parametrize(("gain", "loss"), [(0.01, 0), (0.05, 0.05), (0.3, 0.1)])
def test_paired_intervals_cover_the_truth(gain, loss, samples):
    random, covered = np.random.default_rng(0), []
    for _ in range(600):
        changes = random.choice([1.0, -1.0, 0.0], 597, p=[gain, loss, 1 - gain - loss])
        images = np.stack([random.permutation(597)[:samples] for _ in SEEDS])
        found = paired(changes[images], images)
        covered.append(found.low <= gain - loss <= found.high)
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize("recordings", [3, 10, 40, 300])
@pytest.mark.parametrize("truth", [0.5, 0.98])
def test_intervals_over_recordings_cover_the_truth(truth, recordings):
    """Recordings differ in length, and a model tends to get all of one's clips right or all wrong."""
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        units = np.repeat(np.arange(recordings), np.ceil(random.lognormal(3, 0.7, recordings)).astype(int))
        drawn = np.stack([random.permutation(len(units))[:1500] for _ in SEEDS])
        right = random.random(len(units)) < random.beta(truth / 2, (1 - truth) / 2, recordings)[units]
        changes = random.choice([1.0, -1.0, 0.0], recordings, p=[0.1, 0.02, 0.88])[units]
        score = estimate(right[drawn].astype(float), units[drawn], SEEDS)
        gain = paired(changes[drawn], units[drawn])
        covered.append((score.low <= truth <= score.high, gain.low <= 0.08 <= gain.high))
    assert np.mean(covered, axis=0).min() >= 0.93
