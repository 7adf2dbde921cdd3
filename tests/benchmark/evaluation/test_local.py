import copy
from functools import partial

import numpy as np
import pytest
import torch

from lcabench import InputError, evaluate
from lcabench.benchmark.data.tracks import CIFAR10
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.results.document import Result
from lcabench.benchmark.results.packing import unpack
from tests.benchmark.helpers import Wrapped, linear_model


def test_resnet20_gets_its_published_accuracy(resnet20):
    (row,) = evaluate(resnet20, samples=10_000, seeds=[0], only="clean", progress=False).results
    assert (row.correct, row.total) == (9173, 10_000)


def test_a_result_holds_every_cell_and_the_scores_follow_from_them(digits):
    model = linear_model()
    result = evaluate(model, "digits", "smoke", progress=False)
    assert len(result.results) == 3 * (1 + 9 + 9 + 9 + 3)
    assert {row.total for row in result.results} == {16}

    for row in result.results[:3]:
        chosen = np.random.RandomState(row.seed).permutation(597)[:16]
        answers = model(torch.from_numpy(digits.pixels(chosen))).argmax(1).numpy()
        assert (row.family, row.severity, row.correct) == ("clean", 0, (answers == digits.labels[chosen]).sum())
    scores = {name: score.accuracy for name, score in result.scores.families.items()}
    assert result.scores.overall.accuracy == pytest.approx((scores["corruption"] + scores["worst_case"]) / 2)
    answers, clean = (
        model(torch.from_numpy(digits.pixels(slice(None)))).argmax(1).numpy(),
        result.scores.families["clean"],
    )
    assert clean.low == clean.accuracy == clean.high == (answers == digits.labels).mean()
    assert unpack(Result.model_validate_json(result.model_dump_json())).rows() == result.results


def test_without_the_clean_family_a_score_is_the_mean_of_its_rows():
    result = evaluate(linear_model(), "digits", "smoke", only="corruption,worst_case", progress=False)
    assert (result.survey, list(result.plan.hashes)) == (None, ["corruption", "worst_case", "pgd"])
    for name, score in result.scores.families.items():
        rows = [row.correct / row.total for row in result.results if row.family == name]
        assert score.accuracy == pytest.approx(np.mean(rows))


def test_a_few_samples_of_ones_own_choice_are_not_followed_by_a_pass_over_everything():
    assert Plan.of(CIFAR10, samples=1000, only=["clean"]).survey is None
    assert Plan.of(CIFAR10, samples=2).count("survey") < 1000
    assert Plan.of(CIFAR10, samples=64).count("survey") == Plan.of(CIFAR10, "quick").count("survey") == 10_000


def test_a_model_with_no_gradient_is_still_measured_without_attacks():
    model = linear_model()
    opaque = Wrapped(model, before=lambda pixels: torch.from_numpy(pixels.numpy()))
    ours, plain = (
        evaluate(each, "digits", "smoke", only="clean,corruption", progress=False) for each in (opaque, model)
    )
    assert (ours.results, ours.scores.families["clean"]) == (plain.results, plain.scores.families["clean"])


def test_a_module_that_orders_its_classes_otherwise_gets_a_hint():
    model = Wrapped(linear_model(), after=lambda logits: logits.roll(1, dims=1))
    with pytest.warns(UserWarning, match="another order of the classes"):
        result = evaluate(model, "digits", samples=2, only="clean", progress=False)
    assert "another order of the classes" in result.warnings[0]


def test_a_loaded_model_is_evaluated_on_its_own_track(digits_resnet):
    for model in (digits_resnet, Wrapped(digits_resnet)):
        assert evaluate(model, samples=1, only="clean", progress=False).track == "digits"


def test_inference_mode_changes_no_outcome(digits_resnet):
    def outcomes(model):
        return evaluate(model, "digits", samples=4, only="clean,worst_case", progress=False).outcomes

    expected = outcomes(digits_resnet)
    with torch.inference_mode():
        assert outcomes(digits_resnet) == outcomes(copy.deepcopy(digits_resnet)) == expected


def test_a_bfloat16_module_is_judged_in_float32_and_left_as_it_was():
    narrow = linear_model().bfloat16()
    ours, widened = (
        evaluate(model, "digits", samples=8, only="clean,pgd", progress=False).outcomes
        for model in (narrow, copy.deepcopy(narrow).float())
    )
    assert ours == widened
    assert narrow[1].weight.dtype == torch.bfloat16


def test_the_callers_choice_of_precision_changes_no_outcome_and_is_left_as_it_was(request):
    model = linear_model()

    def outcomes():
        return evaluate(model, "digits", "smoke", only="pgd,bandits", progress=False).outcomes

    expected, backends = outcomes(), torch.backends
    choices = {backends.cudnn.conv: "ieee", backends.mkldnn.conv: "bf16", backends.mkldnn.matmul: "bf16"}
    for operation, precision in choices.items():
        request.addfinalizer(partial(setattr, operation, "fp32_precision", operation.fp32_precision))
        operation.fp32_precision = precision
    with torch.autocast("cpu"):
        assert outcomes() == expected
    assert {operation: operation.fp32_precision for operation in choices} == choices


def test_the_callers_module_is_left_as_it_was(digits_resnet):
    model = copy.deepcopy(digits_resnet).train().requires_grad_()
    before = copy.deepcopy(model.state_dict())
    result = evaluate(model, "digits", samples=4, only=["clean", "pgd"], progress=False)
    assert result.scores.families["clean"].accuracy > 0.8
    assert all(module.training for module in model.modules())
    assert all(parameter.requires_grad and parameter.grad is None for parameter in model.parameters())
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.state_dict().items())


def test_a_small_test_set_is_used_whole_and_a_partial_plan_has_no_overall_score():
    result = evaluate(linear_model(), "digits", "full", only="clean", progress=False)
    assert {row.total for row in result.results} == {597}
    assert result.scores.overall is None


def test_the_papers_rules_have_their_own_hashes_and_are_no_stronger():
    ours, papers = (
        evaluate(linear_model(), "digits", samples=30, only="clean,pgd", paper_exact=exact, progress=False)
        for exact in (False, True)
    )
    assert ours.plan.hashes["clean"] == papers.plan.hashes["clean"]
    assert ours.plan.hashes["pgd"] != papers.plan.hashes["pgd"]
    assert ours.scores.families["pgd"].accuracy <= papers.scores.families["pgd"].accuracy


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"track": "mnist"}, "no track 'mnist'"),
        ({"profile": "huge"}, "no profile 'huge'"),
        ({"only": "cifar10c"}, "no family 'cifar10c'"),
        ({"samples": 0}, "at least 1"),
        ({"seeds": []}, "at least one seed"),
        ({"device": "tpu"}, "no device 'tpu'"),
    ],
)
def test_bad_options_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        evaluate(linear_model(), **{"track": "digits", **arguments})
