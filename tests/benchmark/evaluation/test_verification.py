from dataclasses import replace

import numpy as np
import pytest
import torch

from lcabench import evaluate, export_model, load_model
from lcabench.benchmark.attacks import audit
from lcabench.benchmark.attacks.settings import Symptom
from lcabench.benchmark.data.tracks import DIGITS
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.evaluation.verification import verify
from lcabench.benchmark.models.description import VOneFrontend
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.models.presets import describe_resnet
from lcabench.benchmark.protocols.families.bandits import BANDITS
from lcabench.benchmark.protocols.families.survey import Column
from lcabench.benchmark.protocols.family import STANDING
from lcabench.benchmark.results import packing, result_files
from lcabench.benchmark.results.confirmation import Tolerance, compare
from lcabench.benchmark.results.measurements import Measurements


@pytest.fixture
def result(exported):
    return result_files.read(exported)


@pytest.fixture
def weights(exported):
    return exported.with_suffix(".safetensors")


def forged(result, measured):
    """A result that agrees with itself in everything, so that only a rerun can expose it."""
    measured = Measurements(measured.plan, measured.labels, measured.symptoms, measured.outcomes)
    record = packing.record_of(measured, False, 1, None)
    return result.model_copy(update=packing.figures_of(measured) | {"record": record})


def failed(report):
    return [family.family for family in report.families if not family.confirmed]


@pytest.mark.parametrize("exported_with_record", [True, False])
def test_an_honest_result_is_confirmed(result, weights, exported_with_record):
    result.record = result.record if exported_with_record else None
    report = verify(result, weights, samples=3, progress=False)
    assert report.confirmed
    counts = {each.family: (each.agreeing, each.outcomes) for each in report.families}
    sizes = {"clean": 9, "survey": 9, "corruption": 81, "worst_case": 81, "pgd": 81, "bandits": 27}
    assert counts == {name: (size, size) for name, size in sizes.items()}


@pytest.mark.parametrize("family", ["corruption", "worst_case", "pgd", "bandits"])
def test_doctored_outcomes_are_caught_in_a_short_prefix(result, weights, family):
    measured = result_files.measurements_of(result)
    measured.outcomes[family][..., -3:] = STANDING
    report = verify(forged(result, measured), weights, samples=4, only=["clean", family], progress=False)
    assert (report.confirmed, failed(report)) == (False, [family])


def test_a_doctored_survey_is_caught(result, weights):
    measured = result_files.measurements_of(result)
    measured.outcomes["survey"][..., Column.LEVEL] += 40
    assert failed(verify(forged(result, measured), weights, samples=4, only=["clean"], progress=False)) == ["survey"]


def test_doctored_figures_are_caught_without_a_rerun(result, weights):
    result.scores.families["pgd"].accuracy += 0.01
    report = verify(result, weights, progress=False)
    assert (report.confirmed, report.families) == (False, [])
    assert "scores do not follow" in report.problems[0]


def test_swapped_weights_are_caught_even_under_their_own_digest(result, weights, tmp_path):
    model = load_model(weights)
    model.backbone.head.linear.weight[:3] = 0
    swapped = export_model(model, tmp_path / "swapped.safetensors")
    assert "weights are not those" in verify(result, swapped, progress=False).problems[0]
    result.model = load_model(swapped).card
    assert failed(verify(result, swapped, samples=4, only=["corruption"], progress=False)) == ["corruption"]


def test_a_family_with_another_hash_is_not_taken_on_trust(result, weights):
    result.plan.hashes["pgd"] = "0" * 16
    report = verify(result, weights, only=["clean", "pgd"], progress=False)
    assert (report.confirmed, failed(report)) == (False, [])
    assert "hash of pgd" in report.problems[0]
    assert verify(result, weights, only=["clean"], progress=False).confirmed
    with pytest.raises(InputError, match="no family 'audit'"):
        verify(result, weights, only=["audit"])


@pytest.fixture
def short_audit(monkeypatch):
    shorter = replace(audit.AUDIT_SETTINGS, square_queries=10, apgd_steps=5, targets=1)
    monkeypatch.setattr(audit, "AUDIT_SETTINGS", shorter)


def test_a_required_audit_is_rerun_and_cannot_be_left_out(digits, digits_resnet, tmp_path, short_audit):
    first_label = digits.labels[np.random.RandomState(0).permutation(len(digits))[0]]
    flat = load_model(export_model(digits_resnet, path := tmp_path / "flat.safetensors"))
    flat.backbone.head.linear.weight.zero_()
    flat.backbone.head.linear.bias.copy_(torch.arange(10) == int(first_label))
    model = load_model(export_model(flat, path))
    result = evaluate(model, "digits", samples=2, only="pgd", progress=False, record=True)
    assert result.plan.audit == "required"
    for only in (None, ["full_audit"]):
        assert verify(result, path, samples=1, only=only, progress=False).confirmed

    measured = result_files.measurements_of(result)
    assert (measured.symptoms & Symptom.ZERO_GRADIENT).any()
    hidden = Measurements(
        result.plan.with_audit(None), measured.labels, 0 * measured.symptoms, {"pgd": measured.outcomes["pgd"]}
    )
    assert "lacks the audit" in verify(forged(result, hidden), path, samples=1, progress=False).problems[0]


def test_a_randomised_model_meets_the_same_noise_again(digits, tmp_path):
    torch.manual_seed(0)
    network = Network(describe_resnet(DIGITS, (8,), (1,), VOneFrontend(simple=4, complex=4, kernel=3, stride=1)))
    torch.nn.init.normal_(next(network.frontend.parameters()))
    network.backbone.head.linear.bias.data.zero_()
    model = load_model(path := export_model(network, tmp_path / "noisy.safetensors"))
    result = evaluate(model, "digits", samples=16, only="clean,corruption", progress=False, record=True)
    report = verify(result, path, samples=8, progress=False)
    assert result.record.randomised
    assert report.confirmed
    assert all(each.agreeing == each.outcomes for each in report.families)


def searches(random, size=(3, 64, 3)):
    return np.where(random.random(size) < 0.4, STANDING, 2 * random.integers(1, 200, size)).astype(np.int16)


def test_searches_may_wander_but_not_one_way():
    random, alarms, catches = np.random.default_rng(0), 0, 0
    for _ in range(300):
        recorded = searches(random)
        rerun = np.where(random.random(recorded.shape) < 0.15, searches(random), recorded)
        alarms += not compare(BANDITS, recorded, rerun).confirmed
        raised = np.where(random.random(recorded.shape) < 0.15, STANDING, recorded)
        catches += not compare(BANDITS, raised, rerun).confirmed
    assert alarms <= 3
    assert catches >= 295
    assert not compare(BANDITS, searches(random), searches(random)).confirmed
    assert compare(BANDITS, searches(random), searches(random), other_noise=True).confirmed


def test_the_same_arithmetic_excuses_only_near_ties():
    rerun = searches(np.random.default_rng(0))
    fallen = np.argwhere(rerun[..., 0] != STANDING)
    for raised, confirmed in ((2, True), (3, False)):
        recorded = rerun.copy()
        recorded[(*fallen[:raised].T, 0)] = STANDING
        agreement = compare(BANDITS, recorded, rerun)
        assert (agreement.tolerance, agreement.fell, agreement.confirmed) == (Tolerance.NEAR_TIES, raised, confirmed)
