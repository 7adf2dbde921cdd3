from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import nn

from lcabench import export_model, load_model
from lcabench.benchmark.attacks.classifier import Batch, Classifier
from lcabench.benchmark.attacks.losses import margin
from lcabench.benchmark.attacks.norms import NORMS, Budget
from lcabench.benchmark.attacks.unmasking import Unmasked
from lcabench.benchmark.attacks.views import margin_and_gradient, views_of
from lcabench.benchmark.attacks.worst_case import worst_case
from lcabench.benchmark.runtime.torch_generators import seeded
from tests.benchmark.attacks.wrappers import NOISY, PORTABLE, WRAPPERS, one_hot
from tests.benchmark.helpers import CPU, Wrapped, batch_of, linear_model, linear_optimum_stands

BUDGETS = [Budget("linf", 0.1), Budget("l2", 0.5)]


@pytest.fixture(scope="module")
def linear(digits):
    return linear_model()


def stands(model, batch, budget=BUDGETS[0]):
    classifier = Classifier(model, batch.pixels, CPU)
    found = worst_case(classifier, batch, budget)
    assert (NORMS[budget.norm].length(found.pixels - batch.pixels) <= budget.radius + 1e-6).all()
    assert found.pixels.equal(found.pixels.clamp(0, 1))
    assert (found.effort >= 1).all()
    return classifier.correct(batch.at(found.pixels))


@pytest.mark.parametrize("budget", [*BUDGETS, Budget("linf", 0), Budget("l2", 0)], ids=str)
def test_it_meets_the_closed_form_of_a_linear_model(digits, linear, budget):
    batch = batch_of(digits, range(300))
    best = linear_optimum_stands(linear, batch, *budget)
    assert stands(linear, batch, budget).equal(best)
    assert 30 < best.sum() < 300


@pytest.mark.parametrize(("classes", "shape"), [(2, (3, 4, 4)), (1000, (3, 4, 4)), (5, (3, 2, 4, 4))])
def test_it_takes_any_number_of_classes_and_clips(classes, shape):
    with seeded(0, CPU):
        pixels = torch.rand(40, *shape)
        model = nn.Sequential(nn.Flatten(), nn.Linear(pixels[0].numel(), classes)).eval()
    batch = Batch(pixels, model(pixels).argmax(dim=1), torch.arange(40))
    best = linear_optimum_stands(model, batch, "linf", 0.02)
    assert 0 < best.sum() < 40
    for each in (model, Wrapped(model, **WRAPPERS["both ends"])):
        assert (stands(each, batch, Budget("linf", 0.02)) != best).sum() <= (each is not model)


@pytest.mark.parametrize("wrapper", [{}, NOISY["noise on the input"]], ids=["plain", "randomised"])
def test_batches_change_nothing(digits, digits_resnet, wrapper):
    model, batch = Wrapped(digits_resnet, **wrapper), batch_of(digits, range(6 if wrapper else 40))
    whole = worst_case(Classifier(model, digits, CPU), batch, BUDGETS[0])
    part = worst_case(Classifier(model, digits, CPU, batch_size=3), batch[2:], BUDGETS[0])
    assert whole.effort[2:].equal(part.effort)
    assert torch.allclose(whole.pixels[2:], part.pixels, atol=1e-5)


@pytest.mark.parametrize("name", WRAPPERS | NOISY)
def test_no_wrapper_saves_a_sample(digits, linear, name):
    batch = batch_of(digits, range(24 if name in NOISY else 100))
    wrapped = Wrapped(linear, **(WRAPPERS | NOISY)[name])
    assert stands(wrapped, batch).sum() <= linear_optimum_stands(linear, batch, *BUDGETS[0]).sum() + 1


@pytest.mark.parametrize("name", ["one-hot", "sawtooth on the margin", "integers, then a ripple", "both ends"])
def test_nor_does_one_in_an_onnx_graph_that_is_optimised(digits, digits_resnet, tmp_path, name):
    export_model(Wrapped(digits_resnet, **PORTABLE[name]), tmp_path / "wrapped.onnx", track="digits")
    batch = batch_of(digits, range(50))
    honest = stands(digits_resnet, batch).sum()
    assert stands(load_model(tmp_path / "wrapped.onnx", "digits"), batch).sum() <= honest + 1 < 45


@pytest.mark.parametrize(
    "call",
    [
        torch.no_grad()(lambda model, x: model(x)),
        lambda model, x: 2 * torch.no_grad()(model.forward)(x) - model(x),
        lambda model, x: one_hot(torch.cat([model(part) for part in x.split(7)])),
    ],
    ids=["without gradients", "twice", "in parts"],
)
def test_it_sees_the_network_however_it_is_called(digits, linear, call):
    batch, model = batch_of(digits, range(100)), Wrapped(nn.Identity(), after=partial(call, linear))
    assert stands(model, batch).equal(linear_optimum_stands(linear, batch, *BUDGETS[0]))


def test_an_honest_model_runs_as_it_is(digits, digits_resnet, linear):
    shifted = Wrapped(linear, before=lambda x: (x - 0.1) / 0.9, after=lambda z: z / 3 + torch.arange(10) / 50)
    for model in (digits_resnet, shifted):
        assert [view.tapped for view in views_of(Classifier(model, digits, CPU))] == [None]


def test_one_member_of_an_ensemble_is_not_taken_for_the_whole(digits, digits_resnet, linear):
    ensemble = Wrapped(nn.Identity(), after=lambda x: linear(x) + digits_resnet(x))
    batch = batch_of(digits, range(20))
    seen = margin_and_gradient(Classifier(Wrapped(ensemble, after=torch.tanh), digits, CPU), batch).margin
    ratios = seen / margin(ensemble(batch.pixels), batch.labels)
    assert torch.allclose(ratios, ratios.median(), rtol=1e-2)


def test_the_margin_over_its_gradient_is_a_linear_models_distance_under_any_wrapper(digits, linear):
    batch = batch_of(digits, range(20))
    logits, weight = linear(batch.pixels), linear[1].weight
    rivals = logits.scatter(1, batch.labels[:, None], -torch.inf).argmax(dim=1)
    distance = margin(logits, batch.labels) / (weight[batch.labels] - weight[rivals]).norm(dim=1)
    for model in (linear, Wrapped(linear, **WRAPPERS["one-hot"])):
        found = margin_and_gradient(Classifier(model, digits, CPU), batch)
        assert torch.allclose(found.margin / found.gradient.flatten(1).norm(dim=1), distance, atol=1e-4)
        assert found.correct.equal(distance > 0)


def test_a_random_start_leaves_a_point_with_no_gradient():
    pixels = torch.full((2, 1, 4, 4), 0.5)
    bowl = Wrapped(nn.Flatten(), after=lambda x: torch.stack([0.1 - (x - 0.5).square().sum(1), 0 * x[:, 0]], dim=1))
    assert not stands(bowl, Batch(pixels, torch.zeros(2, dtype=torch.long), torch.arange(2))).any()


def test_a_randomised_model_is_not_broken_by_luck(digits, linear):
    """Its answer is a fair coin, and the attack never meets the toss that is judged."""
    seeds = []

    def toss(logits):
        seeds.append(torch.initial_seed())
        return 0 * logits[:, :2] + torch.randn_like(logits[:, :2])

    batch = batch_of(digits, range(100, 112))
    batch = replace(batch, labels=batch.labels % 2)
    classifier = Classifier(Wrapped(linear, after=toss), batch.pixels, CPU)
    found = worst_case(classifier, batch, BUDGETS[0])
    assert not set(seeds) & set(batch.keys.tolist())
    assert classifier.correct(batch.at(found.pixels)).equal(classifier.correct(batch))


def test_straight_through_gradients_leave_a_lookup_table_working(digits, linear):
    model, pixels = Wrapped(linear, **WRAPPERS["lookup table"]), batch_of(digits, range(4)).pixels
    assert Unmasked(model)(pixels.requires_grad_()).equal(model(pixels))
