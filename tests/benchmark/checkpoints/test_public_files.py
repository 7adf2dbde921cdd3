"""Other people's checkpoints, against the counts that their own code gives."""

import json

import pytest
import torch

from lcabench.benchmark.attacks.classifier import Classifier
from lcabench.benchmark.checkpoints.loading import convert, open_converted
from lcabench.benchmark.errors import InputError
from tests.benchmark.checkpoints.authors import sources, values
from tests.benchmark.helpers import CPU, batch_of

AKAMASTER = "akamaster_resnet20.th"


@pytest.fixture(scope="module")
def manifest(shared):
    return {entry["file"]: entry for entry in json.loads((shared / "checkpoints/manifest.json").read_text())["files"]}


@torch.no_grad()
def count(network, dataset):
    pixels = torch.from_numpy(dataset.pixels(range(1000))).contiguous(memory_format=torch.channels_last)
    answers = torch.cat([network(batch).argmax(1) for batch in pixels.split(25)])
    return (answers.numpy() == dataset.labels[:1000]).sum()


@pytest.mark.parametrize(
    ("name", "architecture"),
    [
        (AKAMASTER, "ResNet-20 (16/32/64)"),
        ("distiller_resnet20_optimizer.pth.tar", "ResNet-20 (16/32/64)"),
        ("wrn16_1.pth", "WideResNet-16-1"),
        ("lightning_preact_resnet20.ckpt", "PreActResNet-20 (16/32/64)"),
        pytest.param("densenet_bc100.pth.tar", "DenseNet-BC-100 (growth 12)", marks=pytest.mark.slow),
        pytest.param("lcanet_small.pt", "LCANet: 128 features + ResNet-18 (16/32/64/128)", marks=pytest.mark.slow),
    ],
)
def test_a_state_dict_gets_its_count_with_no_settings(shared, manifest, cifar10, tmp_path, name, architecture):
    entry, converted = manifest[name], tmp_path / "converted"
    convert(shared / "checkpoints" / name, converted, cifar10, {})
    network = open_converted(converted, cifar10, {}, CPU)
    assert network.card.architecture == architecture
    assert network.card.mean == pytest.approx(entry["mean"], abs=1e-4)
    assert network.card.std == pytest.approx(entry["std"], abs=1e-4)
    assert {key: str(value) for key, value in entry.get("settings", {}).items()}.items() <= values(network).items()
    found = ("lca.lambda", "lca.standardize", "lca.stride") if "settings" in entry else ("mean", "std")
    assert {sources(network)[key] for key in (*found, "activation")} == {"inferred"}
    assert network.card.warnings == []
    assert not network.training
    assert not any(weight.requires_grad for weight in network.parameters())
    assert abs(count(network, cifar10) - entry["measured_correct_first_1000"]) <= 1


def test_the_lcanet_gives_lcapts_logits_as_loaded_and_as_evaluated(shared, cifar10, opened):
    expected = torch.tensor(json.loads((shared / "expected" / "lcanet_small_logits.json").read_text())["logits"])
    network, batch = opened(shared / "checkpoints" / "lcanet_small.pt", dataset=cifar10), batch_of(cifar10, range(24))
    for logits in (network(batch.pixels), Classifier(network, cifar10, CPU).logits(batch)):
        torch.testing.assert_close(logits, expected, rtol=0, atol=2e-3)


@pytest.mark.parametrize("name", ["vnncomp_resnet2b.onnx", "marabou_small_nhwc.onnx"])
def test_onnx_gets_its_count_once_its_constants_are_declared(shared, manifest, cifar10, opened, name):
    entry, path = manifest[name], shared / "checkpoints" / name
    with pytest.raises(InputError, match="Set mean and std"):
        opened(path, dataset=cifar10)
    network = opened(path, f"mean={entry['mean']}", f"std={entry['std']}", dataset=cifar10)
    assert sources(network) == {"mean": "declared", "std": "declared"}
    assert abs(count(network, cifar10) - entry["measured_correct_first_1000"]) <= 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("whole_module_resnet56.pth", "whole pickled module.*state_dict"),
        ("lca_conv3d_dictionary.pth", "whole pickled module.*state_dict"),
        ("sigmoid_convsmall.pth", "no batch-norm.*ONNX"),
        ("vnncomp_resnet2b.pth", "no batch-norm.*ONNX"),
    ],
)
def test_a_function_that_cannot_be_known_is_refused(shared, cifar10, opened, name, message):
    with pytest.raises(InputError, match=message):
        opened(shared / "checkpoints" / name, "mean=0.5", "std=0.5", dataset=cifar10)


def test_declared_values_win_and_do_not_bend_the_rest(shared, manifest, cifar10, opened):
    network = opened(shared / "checkpoints" / AKAMASTER, "mean=0.5", "std=0.5", dataset=cifar10)
    expected = manifest[AKAMASTER]["correct_first_1000_under_other_assumptions"]["mean and std 0.5"]
    assert abs(count(network, cifar10) - expected) <= 1
    assert sources(network)["mean"] == "declared"
    assert "suggest mean=0.485,0.456,0.406" in network.card.warnings[0]


def test_a_claimed_accuracy_catches_a_wrong_setting(shared, cifar10, opened):
    path = shared / "checkpoints" / AKAMASTER
    assert opened(path, "claimed_accuracy=91.73", dataset=cifar10).card.warnings == []
    with pytest.raises(InputError, match=r"claimed accuracy is 91\.73%"):
        opened(path, "claimed_accuracy=91.73", "mean=0.5", "std=0.5", dataset=cifar10)


@pytest.fixture
def resnet20(shared):
    return torch.load(shared / "checkpoints" / AKAMASTER, map_location="cpu")["state_dict"]


@pytest.mark.parametrize(("noise", "settings"), [(0.05, ()), (0.3, ("mean=.485,.456,.406", "std=.229,.224,.225"))])
def test_a_copy_with_noisy_weights_keeps_its_settings(resnet20, cifar10, opened, noise, settings):
    noisy = {key: x + noise * x.std() * torch.randn_like(x) if x.ndim > 1 else x for key, x in resnet20.items()}
    original, copy = opened(resnet20, dataset=cifar10), opened(noisy, *settings, dataset=cifar10)
    assert copy.description == original.description
    assert copy.card.weights_sha256 != original.card.weights_sha256


@pytest.mark.parametrize(
    ("block", "message"),
    [("layer1.1", "all of module.layer1.1"), ("layer1.2", "may lack a block"), ("layer3.2", "block after")],
)
def test_a_missing_block_is_noticed(resnet20, cifar10, opened, block, message):
    with pytest.raises(InputError, match=message):
        opened({key: x for key, x in resnet20.items() if block not in key}, dataset=cifar10)
