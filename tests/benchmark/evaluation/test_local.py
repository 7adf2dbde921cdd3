import copy
from functools import partial

import numpy as np
import pytest
import torch

from lcabench import evaluate
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.results.document import Result
from lcabench.benchmark.results.measurements import Measurements
from tests.benchmark.helpers import linear_model


def test_resnet20_gets_its_published_accuracy(resnet20):
    (row,) = evaluate(resnet20, samples=10_000, seeds=[0], only="clean", progress=False).results
    assert (row.correct, row.total) == (9173, 10_000)


def test_a_result_holds_every_cell_and_the_scores_follow_from_them(digits):
    model = linear_model()
    result = evaluate(model, "digits", "smoke", progress=False)
    assert len(result.results) == 3 * (1 + 9 + 9 + 3)
    assert {row.total for row in result.results} == {16}

    for row in result.results[:3]:
        chosen = np.random.RandomState(row.seed).permutation(597)[:16]
        answers = model(torch.from_numpy(digits.pixels(chosen))).argmax(1).numpy()
        assert (row.family, row.severity, row.correct) == ("clean", 0, (answers == digits.labels[chosen]).sum())
    means = {
        family: np.mean([row.correct / row.total for row in result.results if row.family == family])
        for family in ("corruption", "pgd", "bandits")
    }
    assert {family: result.scores.families[family].accuracy for family in means} == pytest.approx(means)
    assert result.scores.overall.accuracy == pytest.approx(np.mean(list(means.values())))
    assert Measurements.unpack(Result.model_validate_json(result.model_dump_json())).rows() == result.results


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
