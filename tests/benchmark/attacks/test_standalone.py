import copy
from contextlib import nullcontext

import pytest
import torch
from torch import nn

from lcabench.benchmark.attacks.standalone import attack
from lcabench.benchmark.errors import InputError
from tests.benchmark.attacks.wrappers import WRAPPERS
from tests.benchmark.helpers import Wrapped, batch_of, linear_model, linear_optimum_stands


@pytest.fixture(scope="module")
def linear(digits):
    return linear_model()


@pytest.fixture(scope="module")
def batch(digits):
    return batch_of(digits, range(60))


def stands(model, images, labels):
    return model(images.detach().clone()).argmax(dim=1) == labels


@pytest.mark.parametrize(
    "context",
    [nullcontext, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")],
    ids=["plain", "no_grad", "inference_mode", "autocast"],
)
@pytest.mark.parametrize(("norm", "radius"), [("linf", 0.1), ("L2", 0.5)])
def test_it_meets_the_closed_form_in_any_mode(linear, batch, context, norm, radius):
    with context():
        model, pixels, labels = copy.deepcopy(linear), batch.pixels.clone(), batch.labels.clone()
        images = attack(model, pixels, labels, norm, radius)
    assert stands(linear, images, batch.labels).equal(linear_optimum_stands(linear, batch, norm.lower(), radius))
    assert pixels.equal(batch.pixels)
    assert not images.requires_grad


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("norm", "order", "radius"), [("linf", torch.inf, 0.1), ("l2", 2, 0.5)])
def test_the_budget_holds_in_the_callers_type(linear, batch, dtype, norm, order, radius):
    model, pixels = copy.deepcopy(linear).to(dtype), batch.pixels.to(dtype)
    weight = model[1].weight
    images = attack(model, pixels, batch.labels, norm, radius)
    assert (images.dtype, weight.dtype) == (dtype, dtype)
    assert model[1].weight is weight
    assert (images.double() - pixels.double()).flatten(1).norm(order, dim=1).max() <= radius + 1e-6
    assert images.equal(images.clamp(0, 1))
    assert stands(model, images, batch.labels).sum() <= linear_optimum_stands(linear, batch, norm, radius).sum() + 2


def test_the_module_and_the_generator_are_left_as_they_were(digits_resnet, batch):
    model = nn.Sequential(copy.deepcopy(digits_resnet), nn.Dropout()).requires_grad_().train()
    model[0].normalize.eval()
    modes, weights = [each.training for each in model.modules()], copy.deepcopy(model.state_dict())
    state = torch.get_rng_state()
    images = attack(model, batch.pixels[:8], batch.labels[:8], radius=0.3)
    assert not stands(digits_resnet, images, batch.labels[:8]).any()
    assert torch.get_rng_state().equal(state)
    assert [each.training for each in model.modules()] == modes
    assert all(tensor.equal(weights[name]) for name, tensor in model.state_dict().items())
    assert all(each.requires_grad and each.grad is None for each in model.parameters())


@pytest.mark.parametrize("wrapper", [{}, WRAPPERS["one-hot"]], ids=["plain", "one-hot"])
def test_one_image_or_none_is_attacked_as_in_a_batch(linear, batch, wrapper):
    model = Wrapped(linear, **wrapper)
    whole = attack(model, batch.pixels, batch.labels, radius=0.2)
    assert torch.allclose(attack(model, batch.pixels[:1], batch.labels[:1], radius=0.2), whole[:1])
    assert attack(model, batch.pixels[:0], batch.labels[:0]).shape == (0, 1, 8, 8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: {"model": "model.pt"}, "load_model"),
        (lambda x, y: {"pixels": x.numpy()}, "must be a tensor"),
        (lambda x, y: {"pixels": x[0]}, "batch of images"),
        (lambda x, y: {"pixels": x[..., :5]}, "cannot take float32 pixels of shape"),
        (lambda x, y: {"pixels": (x * 255).byte()}, "by 255"),
        (lambda x, y: {"pixels": x - 0.5}, "normalisation"),
        (lambda x, y: {"pixels": x * torch.nan}, "from 0 to 1"),
        (lambda x, y: {"labels": y[1:]}, "60 class numbers"),
        (lambda x, y: {"labels": y.float()}, "integers"),
        (lambda x, y: {"labels": y + 1}, "from 0 to 9"),
        (lambda x, y: {"labels": y - 1}, "from 0 to 9"),
        (lambda x, y: {"norm": "l1"}, "'linf' or 'l2'"),
        (lambda x, y: {"radius": -1}, "zero or more"),
        (lambda x, y: {"radius": "8/255"}, "one number"),
        (lambda x, y: {"radius": torch.nan}, "one number"),
        (lambda x, y: {"radius": 8}, "8 / 255"),
    ],
)
def test_bad_input_is_named(linear, batch, change, message):
    arguments = {"model": linear, "pixels": batch.pixels, "labels": batch.labels}
    with pytest.raises(InputError, match=message):
        attack(**arguments | change(batch.pixels, batch.labels))
