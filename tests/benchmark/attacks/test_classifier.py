"""A randomised model's samples run together, and each meets the noise that `torch.manual_seed` gives it alone."""

import random
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from lcabench import export_model, load_model
from lcabench.benchmark.attacks import classifier as classifiers
from lcabench.benchmark.attacks.classifier import Classifier
from lcabench.benchmark.attacks.losses import cross_entropy, margin
from lcabench.benchmark.attacks.views import views_of
from lcabench.benchmark.data.tracks import DIGITS
from lcabench.benchmark.models.description import VOneFrontend
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.models.presets import describe_resnet
from tests.benchmark.helpers import CPU, Wrapped, batch_of

WARNING = "runs one sample at a time"


class NoisyGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x + torch.randn_like(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (1 + random.random())


def attend(x, dropout):
    return F.scaled_dot_product_attention(x, x, x, dropout_p=dropout)


def noise_in_place(x):
    return x + torch.empty_like(x).uniform_() * torch.empty_like(x).exponential_()


# Each is done to a hidden layer of shape (samples, 3, 6, 6).
BY_ROW = {
    "normal": lambda x: x + torch.randn(x.shape),
    "channels last": lambda x: x + torch.randn_like(x.contiguous(memory_format=torch.channels_last)),
    "in place": noise_in_place,
    "one number a sample": lambda x: x * torch.randint(1, 9, (len(x), 1, 1, 1)),
    "dropout": F.dropout,
    "dropout of channels": F.dropout2d,
    "fused dropout": lambda x: torch.native_dropout(x, 0.5, True)[0],
    "broadcast deviation": lambda x: x + torch.normal(x.detach(), torch.ones(3, 1, 1)),
    "poisson": lambda x: x + torch.poisson(torch.full_like(x, 4)),
    "distribution": lambda x: torch.distributions.Laplace(x, 1).rsample(),
    "beside attention": lambda x: attend(x, dropout=0) + torch.rand_like(x),
}
SHARED = {
    "one number for all": lambda x: x * torch.rand(()),
    "first axis as long as the probe": lambda x: x + torch.randn(x.shape[1:]),
    "batch on the second axis": lambda x: x + torch.randn(3, len(x), 6, 6).transpose(0, 1),
    "permutation": lambda x: x[..., torch.randperm(6)],
    "seed for numpy": lambda x: x * np.random.default_rng(int(torch.randint(999, ()))).random(),
}


def network(inside=lambda x: x):
    torch.manual_seed(0)
    return nn.Sequential(Wrapped(nn.Conv2d(1, 3, 3), after=inside), nn.Flatten(), nn.Linear(108, 10)).eval()


def alone(model, batch, portions):
    """Plain torch's logits by (sample, pass), and its mean gradient."""
    logits, gradients = [], []
    for pixels, label, key in zip(batch.pixels, batch.labels, batch.keys, strict=True):
        torch.manual_seed(key)
        pixels = pixels.clone().requires_grad_()
        logits.append(torch.cat([model(pixels.repeat(passes, 1, 1, 1)) for passes in portions]))
        gradients += torch.autograd.grad(cross_entropy(logits[-1], label.expand(sum(portions))).mean(), pixels)
    return torch.stack(logits).detach(), torch.stack(gradients)


def assert_as_alone(classifier, batch, portions=(4,)):
    close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-4)
    logits, gradient = alone(classifier.original, batch, portions)
    assert logits.std(dim=1).mean() > 1e-3
    close(classifier.logits(batch), alone(classifier.original, batch, [1])[0][:, 0])
    close(classifier.trials(batch, sum(portions)), logits)
    close(classifier.gradient(batch, cross_entropy, passes=sum(portions)), (logits.mean(dim=1), gradient))


def calls(classifier, run):
    """The number of rows in each call of the model."""
    rows = []
    with classifier.model.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0]))):
        run()
    return rows


@pytest.fixture
def batch(digits):
    return batch_of(digits, range(20, 27))


@pytest.mark.parametrize("name", [*BY_ROW, "before", "after"])
def test_samples_run_together_and_meet_their_own_noise(digits, batch, name, caplog):
    model = network(BY_ROW[name]) if name in BY_ROW else Wrapped(network(), **{name: BY_ROW["normal"]})
    classifier = Classifier(model, digits, CPU, frozen=False)
    assert_as_alone(classifier, batch)
    assert calls(classifier, lambda: classifier.logits(batch)) == [len(batch)]
    assert WARNING not in caplog.text


def test_a_samples_noise_goes_on_from_call_to_call_of_a_bounded_size(digits, batch, monkeypatch):
    classifier = Classifier(network(F.dropout), digits, CPU, batch_size=6, frozen=False)
    monkeypatch.setattr(classifiers, "CALL_VALUES", 2 * 64)
    assert_as_alone(classifier, batch, portions=(2, 2, 1))
    assert calls(classifier, lambda: classifier.trials(batch, 5)) == [6, 6, 3, 6, 6, 3, 2, 2, 1]


@pytest.mark.parametrize("noise_model", ["neuronal", "gaussian"])
def test_a_vonenet(digits, batch, noise_model, caplog):
    torch.manual_seed(0)
    frontend = VOneFrontend(simple=4, complex=4, kernel=5, stride=1, gain=1, noise_model=noise_model)
    model = Network(describe_resnet(DIGITS, (8, 8), (1, 1), frontend)).requires_grad_(False).eval()
    assert_as_alone(Classifier(model, digits, CPU), batch)
    assert WARNING not in caplog.text


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning")
def test_an_onnx_graph(digits, batch, tmp_path, caplog):
    export_model(network(lambda x: x + torch.randn_like(x) * torch.rand_like(x)), tmp_path / "a.onnx", track="digits")
    assert_as_alone(Classifier(load_model(tmp_path / "a.onnx", "digits"), digits, CPU), batch)
    assert WARNING not in caplog.text


def test_an_attacks_view_runs_samples_together_too(digits, batch, caplog):
    model = Wrapped(network(F.dropout), before=lambda x: (x * 255).round() / 255, after=lambda z: (9 * z).round())
    together, apart = (views_of(Classifier(model, digits, CPU, size))[0] for size in (None, 1))
    assert together.tapped is not None
    answer, gradient = together.gradient(batch, margin, passes=3)
    assert gradient.any()
    torch.testing.assert_close((answer, gradient), apart.gradient(batch, margin, passes=3))
    assert WARNING not in caplog.text


@pytest.mark.parametrize("name", SHARED)
def test_noise_that_samples_would_share_keeps_them_apart(digits, batch, name, caplog):
    classifier = Classifier(network(SHARED[name]), digits, CPU, frozen=False)
    torch.testing.assert_close(classifier.logits(batch), alone(classifier.original, batch, [1])[0][:, 0])
    views_of(classifier)
    assert calls(classifier, lambda: classifier.logits(batch)) == [1] * len(batch)
    assert caplog.text.count(WARNING) == 1


@pytest.mark.parametrize("inside", [lambda x: x * random.random(), NoisyGradient.apply], ids=["forward", "backward"])
def test_so_does_noise_from_python(digits, batch, inside, caplog):
    classifier = Classifier(network(inside), digits, CPU, frozen=False)
    assert calls(classifier, lambda: classifier.logits(batch)) == [1] * len(batch)
    assert WARNING in caplog.text


def test_so_does_a_draw_that_the_probe_never_met(digits, batch, caplog):
    def jolt_the_brightest(x):
        bright = x.flatten(1).mean(dim=1) > 0.99
        return x.index_put((bright,), x[bright] + torch.randn_like(x[bright]))

    classifier = Classifier(Wrapped(network(F.dropout), before=jolt_the_brightest), digits, CPU, frozen=False)
    assert WARNING not in caplog.text
    batch.pixels[[1, 4]] = 1
    state = torch.get_rng_state()
    classifier.logits(batch)
    assert torch.equal(state, torch.get_rng_state())
    assert_as_alone(classifier, batch)
    assert caplog.text.count(WARNING) == 1
