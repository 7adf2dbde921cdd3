"""The shipped models, their outcomes, and the page that is computed from them."""

import numpy as np
import pytest

from lcabench import load_model
from lcabench.benchmark.data.tracks import CIFAR10
from lcabench.benchmark.evaluation.verification import verify
from lcabench.benchmark.pretrained import references
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.results import result_files
from lcabench.benchmark.results.statistics import Difference
from lcabench.benchmark.training.recipes import get_recipe
from tests.studies import claims

SHIPPED = references.available()


def test_all_twelve_are_shipped_in_20_megabytes():
    assert SHIPPED.keys() == set(claims.MODELS)
    assert sum(each.weights.stat().st_size + each.result.stat().st_size for each in SHIPPED.values()) <= 20e6


@pytest.mark.parametrize("name", claims.MODELS)
def test_a_reference_is_its_recipes_model_and_every_result_is_of_its_weights(name):
    result, card = result_files.read(SHIPPED[name].result), load_model(SHIPPED[name].weights).card
    digests = {claims.result_of(name, run).model.weights_sha256 for run in ("quick", *claims.RUNS)}
    assert card.description == result.model.description == get_recipe(name, "small").model
    assert digests == {card.weights_sha256}
    assert result_files.measurements_of(result).plan == Plan.of(CIFAR10, "quick")  # no family's hash has changed since
    assert not result.findings
    assert result.record.randomised == (name == "vonenet")
    clean, overall = result.scores.families["clean"], result.scores.overall
    assert (overall.high - overall.low) / 2 <= (0.02 if result.record.randomised else 0.012)
    assert (clean.low == clean.high) == (not result.record.randomised) == (not result.scores.families["bandits"].caveat)
    assert clean.accuracy == pytest.approx(claims.CLEAN.of(name).mean, abs=3e-4)
    # Two separate runs, of which one is a prefix of the other.
    quick, longer = (claims.measurements(name, run).standing["cifar10c"] for run in ("quick", "cifar10c"))
    assert np.mean(quick[:, :64] != longer[:, :64]) < 1e-3


@pytest.mark.parametrize("name", ["resnet18-at-0.5", "lcanet-1.0", "krotov", "vonenet"])
def test_the_outcomes_are_what_the_weights_give(name, cifar10):
    result = result_files.read(SHIPPED[name].result)
    report = verify(result, SHIPPED[name].weights, samples=2, only=["clean", "corruption", "cifar10c"], progress=False)
    assert report.confirmed


def test_the_claims_page_follows_from_the_outcomes():
    assert claims.page() == claims.PAGE.read_text("utf-8")


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(-4, 4, claims.HOLDS), (-6, 4, claims.UNDECIDED), (4, 6, claims.UNDECIDED), (6, 9, claims.FAILS)],
)
def test_a_verdict_needs_the_whole_interval(low, high, verdict):
    difference = Difference(mean=(low + high) / 200, low=low / 100, high=high / 100)
    assert claims.Check("", difference, least=-5, most=5).verdict == verdict
