"""A frontend in a bare state_dict is read rightly or gets a question."""

from argparse import Namespace
from collections import OrderedDict

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from lcabench.benchmark.data.tracks import DIGITS
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import FeatureFrontend, LCAFrontend, StandardizeFrontend, VOneFrontend
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.models.presets import describe_resnet
from tests.benchmark.checkpoints import authors

HALF, RAW = ((0.5,), (0.5,)), ((0.0,), (1.0,))
FLAGS = {
    "stride": 2,
    "simple_channels": 5,
    "complex_channels": 7,
    "k_exc": 20.0,
    "normalization": "vonenet",
    "noise_mode": None,
    "noise_scale": 0.5,
    "noise_level": 0.1,
    "lr": 0.1,
    "model_arch": "resnet50",
}


class VOneBlock(nn.Module):
    """With the published keys."""

    def __init__(self, noise_mode):
        super().__init__()
        self.simple_conv_q0, self.simple_conv_q1 = (authors.conv(1, 12, 5, 2) for _ in range(2))
        self.noise_mode = noise_mode

    def forward(self, x):
        first, second = self.simple_conv_q0(x), self.simple_conv_q1(x)
        rates = 20 * torch.cat([first[:, :5].relu(), first[:, 5:].hypot(second[:, 5:]) / 2**0.5], dim=1)
        spread = {None: 0, "gaussian": 0.5, "neuronal": (0.5 * rates + 0.1001).sqrt() / 0.5}[self.noise_mode]
        return (rates + spread * torch.randn_like(rates)).relu()


def vonenet(digits, noise_mode=None):
    body = authors.ResNet(widths=(8, 16), depth=1, channels=8)
    layers = OrderedDict(layer1=body.layer1, layer2=body.layer2, pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten())
    body = nn.Sequential(layers | {"fc": body.linear})
    net = nn.Sequential(OrderedDict(vone_block=VOneBlock(noise_mode), bottleneck=authors.conv(12, 8, 1), model=body))
    return calibrated(net, digits, HALF)


@torch.no_grad()
def calibrated(net, digits, constants):
    for module in net.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
    net.train()(authors.normalised(torch.from_numpy(digits.pixels(slice(None))), constants))
    return net.eval()


@pytest.mark.parametrize("container", [dict, Namespace])
def test_a_published_vonenet_needs_no_settings(container, digits, opened):
    source = vonenet(digits)
    weights = {f"module.{key}": tensor for key, tensor in source.state_dict().items()}
    network = opened({"flags": container(**FLAGS), "epoch": 70, "state_dict": weights})
    authors.assert_same_function(network, source, HALF, digits)
    assert authors.sources(network)["vone.gain"] == "declared"


@pytest.mark.parametrize("mode", ["neuronal", "gaussian"])
def test_a_published_vonenets_noise_is_its_sources(mode, digits, opened):
    source = vonenet(digits, mode)
    content = {"flags": FLAGS | {"noise_mode": mode}, "state_dict": source.state_dict()}
    state = torch.get_rng_state()
    network = opened(content)
    assert torch.get_rng_state().equal(state)
    pixels = torch.from_numpy(digits.pixels([0])).expand(4000, -1, -1, -1)
    ours, theirs = network.features(pixels), source.vone_block(authors.normalised(pixels, HALF)).detach()
    assert ((ours.mean(0) - theirs.mean(0)).abs() < 0.12 * theirs.std(0)).all()
    torch.testing.assert_close(ours.std(0), theirs.std(0), rtol=0.15, atol=0)


def test_a_bare_vonenet_is_asked_for_what_it_lacks(digits, opened):
    source = vonenet(digits)
    with pytest.raises(InputError, match=r"mean=0.5 std=0.5 vone.simple=6 vone.stride=4 vone.gain=25 vone.noise=true"):
        opened(source.state_dict())
    settings = "mean=0.5", "std=0.5", "vone.simple=5", "vone.stride=2", "vone.gain=20", "vone.noise=no"
    authors.assert_same_function(opened(source.state_dict(), *settings), source, HALF, digits)


def unit_norm(conv):
    conv.weight.data = F.normalize(conv.weight.data.normal_().flatten(1)).view_as(conv.weight)
    return conv


def test_a_strangers_lcanet_f_is_not_taken_for_an_lcanet(digits, opened):
    body = authors.ResNet(widths=(16, 24), depth=1, channels=16)
    source = calibrated(nn.Sequential(unit_norm(authors.conv(1, 16, 5, 2)), nn.ReLU(), body), digits, HALF)
    with pytest.raises(InputError, match="without competition"):
        opened(source.state_dict())
    with pytest.raises(InputError, match=r"frontend\.stride=2 frontend\.standardize=channel"):
        opened(source.state_dict(), "frontend=features")
    settings = "frontend=features", "frontend.stride=2", "frontend.standardize=none", "mean=0.5", "std=0.5"
    authors.assert_same_function(opened(source.state_dict(), *settings), source, HALF, digits)


def test_a_stem_of_unit_norm_is_not_taken_for_lca(digits, opened):
    source = authors.ResNet(widths=(16, 24), depth=1, channels=1)
    unit_norm(source.conv1)
    weights = calibrated(source, digits, RAW).state_dict()
    with pytest.raises(InputError, match="frontend=none"):
        opened(weights)
    authors.assert_same_function(opened(weights, "frontend=none"), source, RAW, digits)


@pytest.mark.parametrize(
    ("frontend", "question", "answer"),
    [
        (FeatureFrontend(features=16, kernel=5), "frontend.stride", "frontend.stride=2 frontend.standardize=channel"),
        (
            VOneFrontend(simple=5, complex=7, kernel=5, stride=2, noise=False),
            "vone.gain",
            "mean=0.5 std=0.5 vone.stride=2 vone.gain=25 vone.noise=false",
        ),
        (LCAFrontend(features=16, kernel=5, tau=10, iterations=20), None, "lca.tau=10 lca.iterations=20"),
    ],
    ids=["features", "vone", "lca"],
)
def test_the_bare_state_dict_of_our_own_frontend(frontend, question, answer, digits, opened):
    source = calibrated(Network(describe_resnet(DIGITS, (8, 16), (1, 1), frontend)), digits, RAW)
    if question:
        with pytest.raises(InputError, match=question):
            opened(source.state_dict())
    network, pixels = opened(source.state_dict(), *answer.split()), torch.from_numpy(digits.pixels(range(4)))
    assert network.description.frontend == frontend
    torch.testing.assert_close(network(pixels), source(pixels))


def test_standardisation_does_not_pass_for_constants(cifar10, opened):
    source = Network(describe_resnet(cifar10.track, (16,), (1,), StandardizeFrontend()))
    weights = authors.calibrated(source, cifar10, authors.RAW, batches=2).state_dict()
    with pytest.raises(InputError, match="standardises each channel"):
        opened(weights, dataset=cifar10)
    network = opened(weights, "frontend=standardise", "frontend.standardize=channel", dataset=cifar10)
    pixels = torch.from_numpy(cifar10.pixels(range(4)))
    torch.testing.assert_close(network(pixels), source(pixels))


def test_a_frontend_that_the_file_does_not_have_is_refused(digits_net, opened):
    with pytest.raises(InputError, match="frontend does not apply"):
        opened(digits_net.state_dict(), "frontend=vone")
