"""Settings that move the statistics by less than their noise are found or asked for, and never read as the usual."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from lcabench import load_model
from lcabench.benchmark.checkpoints.settings import apply
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.network import assemble
from lcabench.benchmark.pretrained import references
from lcabench.benchmark.pretrained.examples import EXAMPLES
from tests.benchmark.checkpoints import authors
from tests.benchmark.checkpoints.authors import KUANGLIU, RAW


def settled(net, dataset, constants=RAW):
    """Its state_dict, with the statistics that a long training run would have left."""
    for module in net.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.reset_running_stats()
            module.momentum = None
    weights = authors.train(net, dataset, constants, steps=0, batch=128, settle=6).state_dict()
    return weights | {key: torch.tensor(50_000) for key in weights if key.endswith("tracked")}


def variant(path, settings):
    net = load_model(path)
    return assemble(apply(net.description, settings), net.state_dict())


def reference(name):
    return Path(references.__file__).with_name(f"{name}.safetensors")


def test_a_short_lca_run_is_asked_for(digits, opened):
    source = load_model(EXAMPLES["digits-lcanet"].path)  # 40 iterations at tau 20
    with pytest.raises(InputError, match=r"lca.tau and lca.iterations \(iterations / tau is near 2"):
        opened(source.state_dict())
    with pytest.raises(InputError, match=r"decide them: lca.tau \("):
        opened(source.state_dict(), "lca.iterations=40")
    network = opened(source.state_dict(), "lca.tau=20", "lca.iterations=40")
    assert (network.description.frontend, network.card.warnings) == (source.description.frontend, [])


@pytest.mark.slow
def test_lcapts_ten_time_constants_do_not_pass_for_the_papers_six(cifar10, opened):
    weights = settled(variant(reference("lcanet-1.0"), {"lca.iterations": "500"}), cifar10)
    with pytest.raises(InputError, match=r"decide them: lca.tau and lca.iterations .* not 6"):
        opened(weights, "lca.lambda=1", dataset=cifar10)


@pytest.mark.slow
def test_a_lambda_near_a_usual_one_is_found(cifar10, opened):
    network = opened(settled(variant(reference("lcanet-0.5"), {"lca.lambda": "0.6"}), cifar10), dataset=cifar10)
    assert (authors.values(network)["lca.lambda"], authors.sources(network)["lca.lambda"]) == ("0.6", "inferred")


@pytest.mark.parametrize(("key", "value"), [("activation", "leaky_relu"), ("norm.eps", "0.001")])
def test_a_slight_variant_of_a_trained_network_is_asked_for(key, value, shared, cifar10, opened):
    source = variant(shared / "checkpoints" / "wrn16_1.pth", {key: value})
    weights = settled(source, cifar10)
    with pytest.raises(InputError, match=rf"{key} \(perhaps .* or {value}\)"):
        opened(weights, dataset=cifar10)
    assert opened(weights, f"{key}={value}", dataset=cifar10).description == source.description


def test_relu6_is_asked_for_where_it_clips(cifar10, opened):
    source = authors.calibrated(authors.ResNet(act=F.relu6), cifar10, RAW, batches=0)
    source.bn1.weight.data *= 3
    weights = settled(source, cifar10)
    with pytest.raises(InputError, match=r"activation \(perhaps relu or relu6\)"):
        opened(weights, dataset=cifar10)
    network = opened(weights, "activation=ReLU6", "claimed_accuracy=10", dataset=cifar10)
    authors.assert_same_function(network, source, RAW, cifar10)


def test_mixup_does_not_pass_for_a_larger_std(shared, cifar10, opened):
    source = load_model(shared / "checkpoints" / "akamaster_resnet20.th")
    pixels, shares = torch.from_numpy(cifar10.pixels(range(2000, 4000))), torch.rand(2000, 1, 1, 1)
    outputs = source.backbone.stem.conv0(authors.normalised(torch.lerp(pixels, pixels.roll(1, 0), shares), KUANGLIU))
    first = source.backbone.stem.norm
    first.running_var, first.running_mean = torch.var_mean(outputs, (0, 2, 3))
    with pytest.raises(InputError, match=r"std=0\.247.* or .*std=0\.2023"):
        opened(source.state_dict(), dataset=cifar10)
