"""The error rates rest on two models' outcomes on the whole test set. Their study runs more trials."""

import numpy as np
import pytest

from lcabench import InputError
from lcabench.benchmark.pretrained import references
from lcabench.benchmark.protocols.family import STANDING
from lcabench.benchmark.results import packing, result_files
from lcabench.benchmark.results.gate import Verdict, decide, risk_shares
from lcabench.benchmark.results.measurements import Measurements
from tests.studies.whole_test_set import MODELS, SIZE, Truth, gate


@pytest.fixture(scope="module")
def truth():
    return Truth.of(next(iter(MODELS)))


@pytest.fixture
def model(truth):
    return truth.evaluate("quick", np.arange(SIZE))


def share(verdict, model, baseline, max_drop=2):
    random = np.random.default_rng(0)
    return np.mean([gate(model, baseline, random, max_drop)[0] == verdict for _ in range(40)])


def test_an_equally_good_model_passes_and_is_seldom_failed_even_with_no_margin(truth):
    assert share(Verdict.PASSED, truth, truth) >= 0.9
    assert share(Verdict.FAILED, truth, truth, max_drop=0) <= 0.05


@pytest.mark.parametrize(
    ("family", "columns"), [("corruption", slice(None)), ("worst_case", slice(None)), ("worst_case", slice(4, 5))]
)
def test_a_drop_of_four_points_fails(truth, family, columns):
    assert share(Verdict.FAILED, truth.weakened(family, 0.04, columns), truth) >= 0.9


def test_a_drop_just_past_the_margin_seldom_passes(truth):
    assert share(Verdict.PASSED, truth.weakened("corruption", 0.021), truth) <= 0.05


def test_a_drop_at_a_headline_radius_cannot_hide_in_the_mean():
    weaker, stronger = (
        packing.unpack(result_files.read(references.available()[f"resnet18-at-{radius}"].result))
        for radius in ("0.25", "1.0")
    )
    verdicts = {check.score: check.verdict for check in decide(weaker, stronger, 10, {}).checks}
    assert (verdicts["pgd"], verdicts["pgd:linf:8/255"]) == (Verdict.PASSED, Verdict.FAILED)


@pytest.mark.parametrize("looks", [1, 2, 4])
def test_the_looks_spend_the_whole_risk_and_no_more(looks):
    assert (len(risk_shares(looks)), sum(risk_shares(looks))) == (looks, pytest.approx(1))


def test_a_model_passes_against_itself(model):
    assert decide(model, model, 0, {}).verdict == Verdict.PASSED


@pytest.mark.parametrize("name", ["pgd", "overall", "pgd:linf:2/255", "pgd:l2:.250", "cifar10c:fog:5"])
def test_floors(model, name):
    value = decide(model, None, 2, {name: 0}).checks[0].value
    verdicts = [decide(model, None, 2, {name: value + change}).verdict for change in (-9, 0, 9)]
    assert verdicts == [Verdict.PASSED, Verdict.UNDECIDED, Verdict.FAILED]


def test_a_cells_floor_is_about_that_cell(model):
    (check,) = decide(model, None, 2, {"cifar10c:fog:5": 0}).checks
    assert check.value == pytest.approx(100 * model.scores().curves["cifar10c"]["fog"][4].accuracy)


def test_an_exact_score_on_its_floor_passes(truth, model):
    assert decide(model, None, 2, {"clean": round(100 * truth.accuracy("clean"), 2)}).verdict == Verdict.PASSED


@pytest.mark.parametrize("name", ["pgd:linf:8", "pgd:linf:1/0", "pgd:l1:0.5", "pgd:"])
def test_an_unknown_cell_is_refused_with_the_choices(model, name):
    with pytest.raises(InputError, match=r"Choose from pgd:linf:0\.5/255"):
        decide(model, None, 2, {name: 10})


def test_a_family_cannot_escape_by_being_left_out(model):
    with pytest.raises(InputError, match="corruption, cifar10c, worst_case, pgd, bandits results have no counterpart"):
        decide(model.within(model.plan.keeping(["clean"])), model, 2, {})


def audited(model, audit, stands):
    measured = Measurements.of(model.plan.with_audit(audit), model.as_shards())
    for family in measured.plan.families:
        if family.audit:
            measured.outcomes[family.name][:] = STANDING if stands else 0
    return measured


@pytest.mark.parametrize("baseline_audit", [None, "requested", "required"])
def test_a_required_audits_wins_count_whatever_audit_the_baseline_had(model, baseline_audit):
    decision = decide(audited(model, "required", False), audited(model, baseline_audit, True), 2, {})
    failed = {check.score for check in decision.checks if check.verdict == Verdict.FAILED}
    assert {"worst_case", "pgd"} <= failed
    assert "corruption" not in failed
