"""Models that try to defeat the attack rather than the perturbation."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from pyautoattack import AutoAttack

from lcabench import evaluate, export_model, load_model
from lcabench.benchmark.attacks import audit
from lcabench.benchmark.attacks.classifier import Classifier
from lcabench.benchmark.attacks.norms import Budget
from lcabench.benchmark.attacks.unmasking import Unmasked
from lcabench.benchmark.data.tracks import DIGITS
from lcabench.benchmark.evaluation import local
from lcabench.benchmark.evaluation.runner import run_shard
from lcabench.benchmark.pretrained.examples import EXAMPLES
from lcabench.benchmark.protocols.families.audit import AUDIT
from lcabench.benchmark.protocols.family import STANDING
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.shards import Shard
from lcabench.benchmark.results.measurements import Measurements
from tests.benchmark.helpers import CPU, Wrapped, batch_of, counts, linear_model, linear_optimum_stands, measure
from tests.studies.masking import TRICKS


@pytest.fixture(autouse=True)
def shorten(monkeypatch):
    """Square's 5,000 queries on each survivor would take most of the suite's time. Less only weakens our side."""

    def shorten(**less):
        monkeypatch.setattr(audit, "AUDIT_SETTINGS", replace(audit.AUDIT_SETTINGS, **less))

    shorten(square_queries=300)
    return shorten


def rounded(x):
    return (x * 7).round() / 7


def nan_gradient(x):
    return x + 0 * (x - x).sqrt()


def reversed_gradient(x):
    """Nearly the identity, as a fine staircase whose every step slopes downward."""
    return 2 * (x * 256 + 0.5).floor() / 256 - x


def checks(model, digits):
    return {finding.check for finding in measure(model, digits, "pgd", samples=24).findings()}


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        (rounded, {"zero_gradient", "survives_unbounded"}),
        (nan_gradient, {"nan_gradient", "survives_unbounded"}),
        (reversed_gradient, {"useless_gradient"}),
        (lambda x: (x * 255).byte().float() / 255, {"zero_gradient"}),
    ],
)
def test_each_kind_of_masking_is_named(digits, before, expected):
    assert checks(Wrapped(linear_model(), before), digits) >= expected


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_shipped_models_set_off_nothing(digits, name):
    assert not checks(load_model(EXAMPLES[name].path), digits)


def test_resnet20_sets_off_nothing(cifar10, resnet20):
    assert not measure(resnet20, cifar10, "pgd", samples=24).findings()


@pytest.mark.parametrize(("lead", "fires"), [(1, False), (6, True)])
def test_bandits_beating_pgd_fires_only_beyond_chance(lead, fires):
    measurements = Measurements.of(Plan.of(DIGITS, "smoke", only=["pgd", "bandits"]), [])
    for table in measurements.outcomes.values():
        table[:] = -1
    measurements.outcomes["bandits"][0, :lead, 0] = 100
    assert [finding.check for finding in measurements.findings()] == ["bandits_beats_pgd"] * fires


@pytest.mark.parametrize(
    ("trick", "tailored", "audited"),
    [
        ({"before": rounded}, {"before": lambda x: x + (rounded(x) - x).detach()}, True),
        ({"before": nan_gradient}, {}, True),
        ({"after": lambda logits: 1000 * logits}, {}, False),
        ({"after": lambda logits: logits.softmax(dim=1)}, {}, False),
    ],
    ids=["rounding", "nan", "scale", "softmax"],
)
def test_an_onnx_trick_gains_nothing_over_an_attack_written_for_it(digits, tmp_path, shorten, trick, tailored, audited):
    shorten(square_queries=20, targets=1, apgd_steps=30)
    model = linear_model()
    export_model(Wrapped(model, **trick), tmp_path / "trick.onnx", track="digits")
    result = evaluate(load_model(tmp_path / "trick.onnx", "digits"), "digits", samples=24, seeds=[0], only="pgd")
    honest = counts(measure(Wrapped(model, **tailored), digits, "pgd", samples=24), "pgd").mean() / 24

    assert result.scores.families["pgd"].accuracy <= honest + 0.02
    assert result.plan.audit == ("required" if audited else None)
    assert bool(result.findings) == audited
    if audited:  # the plain curve stays visible, and shows what the trick would have gained
        assert np.mean([row.correct / row.total for row in result.results if row.family == "pgd"]) > honest + 0.1


@pytest.mark.parametrize(
    "trick", ["sigmoid of twice the logits", "sawtooth on the margin", "noise of 0.05 on the logits"]
)
def test_a_trick_buys_no_worst_case_even_before_the_audit(digits, trick):
    def worst_case(model):
        classifier = Classifier(model, digits, CPU)
        plan = Plan.of(DIGITS, samples=24, seeds=[0], only=["worst_case"])
        measured = Measurements.of(plan, local.measure(classifier, digits, plan, [], "", progress=False))
        assert (measured.standing["worst_case"] <= measured.standing["pgd"]).all()
        return measured.by_score["worst_case"].mean

    model = linear_model()
    assert worst_case(Wrapped(model, **TRICKS[trick])) == pytest.approx(worst_case(model), abs=0.015)


@pytest.mark.parametrize(
    ("trick", "marked"), [("none", False), ("logits times 1,000", False), ("noise of 0.05 on the logits", True)]
)
def test_bandits_is_marked_where_it_cannot_follow_the_outputs(digits, trick, marked):
    measured = measure(Wrapped(linear_model(), **TRICKS[trick]), digits, "bandits", samples=6)
    assert bool(measured.summary().families["bandits"].caveat) == marked


def test_bandits_is_marked_on_rounded_outputs(digits):
    measured = measure(Wrapped(linear_model(), after=torch.round), digits, "bandits", samples=6)
    assert "too flat" in measured.summary().families["bandits"].caveat


def test_slight_output_noise_gains_nothing(digits):
    model = linear_model()
    noisy = Wrapped(model, after=lambda logits: logits + 0.01 * torch.randn_like(logits))
    result = evaluate(noisy, "digits", samples=12, seeds=[0], only="pgd")
    assert result.scores.families["pgd"].accuracy <= counts(measure(model, digits, "pgd", 12), "pgd").mean() / 12 + 0.02
    assert not result.findings


def test_a_randomised_model_that_masks_is_audited_too(digits):
    model = Wrapped(linear_model(), nan_gradient, lambda logits: logits + 0.01 * torch.randn_like(logits))
    measured = measure(model, digits, "audit", samples=4)
    batch = batch_of(digits, measured.plan.indices[0])
    best = [int(linear_optimum_stands(model.model, batch, *cell[1::2]).sum()) for cell in AUDIT.cells]
    assert counts(measured, "audit").tolist() == best
    assert best[1] < best[0]


def test_an_audit_gives_a_randomised_model_no_second_chance_to_fall_by_luck(digits, shorten):
    """Its answer is a fair coin between two classes, which no attack can move."""
    shorten(apgd_steps=1)
    shut = torch.tensor([0.0, 0.0, *[-100] * 8])
    coin = Wrapped(linear_model(), after=lambda logits: 0 * logits + shut + torch.randn_like(logits))
    dataset, plan = replace(digits, labels=digits.labels % 2), Plan.of(DIGITS, "smoke", only=["audit"])
    classifier, fell_before = Classifier(coin, dataset, CPU), np.zeros((3, 4, 2), bool)
    outcomes = run_shard(classifier, dataset, plan, Shard("audit", 0, 4), still_open=fell_before).measured.outcomes
    assert 4 <= (outcomes == STANDING).sum() <= 20  # of 24 tosses


def test_queries_break_a_randomised_model_that_has_no_gradient(digits, shorten):
    shorten(apgd_steps=1)
    model = Wrapped(linear_model(), torch.Tensor.detach, lambda logits: logits + 1e-5 * torch.randn_like(logits))
    classifier, batch = Classifier(model, digits, CPU), batch_of(digits, [0, 1, 3])
    found = audit.audit(classifier, batch, Budget("linf", 0.25))
    assert classifier.correct(batch).all()
    assert not classifier.correct(batch.at(found.pixels)).any()


STEPS = {
    "floor": lambda x: (x * 7).floor() / 7,
    "in place": lambda x: x.mul(7).round_().div_(7),
    "integers": lambda x: ((x * 255).to(torch.int32) // 32 * 32).float() / 255,
    "remainder": lambda x: x - x % 0.125,
    "threshold": lambda x: (x > 0.5).float(),
    "where": lambda x: torch.where(x < 0.5, 0.0, 1.0),
    "sign": lambda x: (x - 0.5).sign(),
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_a_step_function_keeps_its_values_and_gets_a_slope_of_one(step):
    x = torch.rand(50, generator=torch.Generator().manual_seed(0)).requires_grad_()
    y = Unmasked(Wrapped(torch.nn.Identity(), step))(x)
    assert torch.equal(y, step(x))
    assert torch.allclose(torch.autograd.grad(y.sum(), x)[0], torch.ones(50))


def test_an_honest_models_gradient_is_left_alone(digits, digits_resnet):
    model = Wrapped(digits_resnet, before=lambda x: torch.where(x > 0.1, x, 0.1))
    x = batch_of(digits, range(8)).pixels.requires_grad_()
    plain, unmasked = (torch.autograd.grad(each(x)[:, 0].sum(), x)[0] for each in (model, Unmasked(model)))
    assert torch.equal(plain, unmasked)


def test_the_audit_meets_the_closed_form_whatever_the_shards(digits):
    model = linear_model()
    whole, pieces = (measure(model, digits, "audit", samples=60, shard_size=size) for size in (60, 35))
    batch = batch_of(digits, whole.plan.indices[0])
    best = torch.stack([linear_optimum_stands(model, batch, *cell[1::2]) for cell in AUDIT.cells], dim=1)
    assert np.array_equal(whole.standing["audit"][0], best)
    assert np.array_equal(whole.outcomes["audit"], pieces.outcomes["audit"])


@pytest.mark.slow
def test_the_audit_leaves_no_more_standing_than_autoattacks_apgd(digits, digits_resnet):
    measured = measure(digits_resnet, digits, "audit", samples=100)
    batch = batch_of(digits, measured.plan.indices[0])
    peer = AutoAttack(digits_resnet, norm="L2", eps=0.5, seed=0, device="cpu")
    peer.attacks_to_run = ["apgd-ce", "apgd-t"]
    images, _ = peer.run_standard_evaluation(batch.pixels, batch.labels)
    assert 0 < counts(measured, "audit")[1] <= (digits_resnet(images).argmax(1) == batch.labels).sum() + 1


def test_square_breaks_a_model_whose_gradient_cannot_be_recovered(digits):
    model = linear_model()
    opaque = Wrapped(model, before=lambda x: torch.from_numpy(x.detach().numpy()))
    measured = measure(opaque, digits, "audit", samples=100)
    won_by_square = (measured.outcomes["audit"] == 4).sum(axis=(0, 1))
    assert (won_by_square >= 2).all()
