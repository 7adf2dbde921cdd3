"""Each known layout gives its source's logits and input gradients, with nothing declared."""

from collections import OrderedDict
from functools import partial

import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torchvision.models.resnet import BasicBlock, Bottleneck

from lcabench import LCAConv2d
from lcabench.benchmark.errors import InputError
from tests.benchmark.checkpoints import authors
from tests.benchmark.checkpoints.authors import DATASET, DEEPMIND, HALVES, IMAGENET, KUANGLIU, RAW


def torchvision_resnet(block=BasicBlock, **options):
    return torchvision.models.ResNet(block, [1, 1, 1, 1], num_classes=10, **options)


def timm_resnet(name, **options):
    return timm.create_model(name, num_classes=10, layers=(1, 1, 1, 1), channels=(16, 32, 48, 64), **options)


def narrow_small_stem(pool):
    net = timm_resnet("resnet18")
    net.conv1, net.maxpool = authors.conv(3, 64), net.maxpool if pool else nn.Identity()
    return net


def pruned():
    net = authors.ResNet()
    for block, width in ((net.layer1[0], 3), (net.layer2[0], 5), (net.layer3[1], 19)):
        block.conv1 = authors.conv(block.conv1.in_channels, width, stride=block.conv1.stride)
        block.bn1, block.conv2 = nn.BatchNorm2d(width), authors.conv(width, block.conv2.out_channels)
    return net


LAYOUTS = {
    "kuangliu": (partial(authors.ResNet, (8, 16, 24, 32)), KUANGLIU),
    "akamaster": (partial(authors.ResNet, keyless="both"), IMAGENET),
    "akamaster, averaging": (partial(authors.ResNet, keyless="average"), HALVES),
    "akamaster, padding one side": (partial(authors.ResNet, keyless="end"), HALVES),
    "swish": (partial(authors.ResNet, act=F.silu), DATASET),
    "gelu and a pool": (partial(authors.ResNet, act=F.gelu, pool=True), RAW),
    "pruned": (pruned, KUANGLIU),
    "pre-activation": (authors.PreActResNet, DATASET),
    "pre-activation, raw shortcut": (partial(authors.PreActResNet, final_norm=False, raw=True), RAW),
    "TRADES": (authors.TradesWRN, RAW),
    "RobustBench": (partial(authors.TradesWRN, sub_block=False, bias=False), RAW),
    "DeepMind": (authors.DeepMindWRN, DEEPMIND),
    "DeepMind, ReLU": (partial(authors.DeepMindWRN, F.relu), DEEPMIND),
    "kuangliu DenseNet": (authors.DenseNet, KUANGLIU),
    "torchvision DenseNet": (partial(torchvision.models.DenseNet, 8, (2, 2, 2, 2), 16, num_classes=10), IMAGENET),
    "torchvision": (torchvision_resnet, IMAGENET),
    "torchvision ResNeXt": (partial(torchvision_resnet, Bottleneck, groups=4, width_per_group=4), HALVES),
    "3x3 stem with the pool": (partial(narrow_small_stem, pool=True), KUANGLIU),
    "3x3 stem without the pool": (partial(narrow_small_stem, pool=False), KUANGLIU),
    "timm bottleneck": (partial(timm_resnet, "resnet50"), IMAGENET),
    "timm ResNet-D": (partial(timm_resnet, "resnet18d"), IMAGENET),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_gives_its_sources_function(name, cifar10, opened):
    make, constants = LAYOUTS[name]
    source = authors.calibrated(make(), cifar10, constants)
    reversed_keys = dict(reversed(source.state_dict().items()))  # a file's order must not matter
    authors.assert_same_function(opened(reversed_keys, dataset=cifar10), source, constants, cifar10)


@pytest.mark.parametrize("make", [torchvision.models.resnet50, partial(timm.create_model, "resnet34")])
def test_a_new_network_gets_the_usual_settings_of_its_layout(make, cifar10, opened):
    source = make(num_classes=10).eval()
    network = opened(source.state_dict(), "mean=0.5", "std=0.5", dataset=cifar10)
    authors.assert_same_function(network, source, HALVES, cifar10)
    assert authors.sources(network)["stem.pool"] == "assumed"
    assert "at chance" in network.card.warnings[0]


def test_a_pool_before_the_first_batch_norm_needs_declared_constants(cifar10, opened):
    source = timm.create_model("resnetv2_50", num_classes=10, layers=(1, 1, 1, 1), channels=(32, 64, 96, 128))
    weights = authors.calibrated(source, cifar10, HALVES).state_dict()
    with pytest.raises(InputError, match="Set mean and std"):
        opened(weights, dataset=cifar10)
    authors.assert_same_function(opened(weights, "mean=0.5", "std=0.5", dataset=cifar10), source, HALVES, cifar10)


def lcanet(place, layer):
    body = authors.ResNet(widths=(layer.out_channels, 24), depth=1, channels=layer.out_channels)
    if place == "conv1":
        body.conv1 = layer
        return body
    return nn.Sequential(layer, body) if place == "0" else nn.Sequential(OrderedDict([(place, layer), ("net", body)]))


@pytest.mark.parametrize("place", ["conv1", "sparse_coder", "0"])
@pytest.mark.parametrize("lcapt_keys", [True, False])
def test_an_lca_layer_is_found_under_any_name(place, lcapt_keys, digits, opened):
    constants = ((0.0,), (1.0,))
    layer = LCAConv2d(1, 16, kernel_size=3, stride=1, lambda_=0.25, tau=20, iterations=40)
    source = authors.calibrated(lcanet(place, layer), digits, constants)
    weights = source.state_dict()
    if lcapt_keys:
        weights |= {f"{place}.weights": weights.pop(f"{place}.weight"), f"{place}.forward_pass": torch.tensor(7)}
    network = opened(weights, "lca.lambda=0.25", "lca.tau=20", "lca.iterations=40")
    assert authors.sources(network)["lca.stride"] == "inferred"
    authors.assert_same_function(network, source, constants, digits)


def test_the_state_dict_of_a_loaded_pre_activation_network_loads_again(cifar10, opened):
    source = authors.calibrated(authors.TradesWRN(), cifar10, RAW)
    again = opened(opened(source.state_dict(), dataset=cifar10).state_dict(), dataset=cifar10)
    authors.assert_same_function(again, source, RAW, cifar10)
