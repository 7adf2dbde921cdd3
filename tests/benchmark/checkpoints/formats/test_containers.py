"""The same weights give the same model however they were saved."""

import argparse
import collections
import enum
import pathlib
from dataclasses import dataclass

import dill
import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils import prune

from lcabench import export_model, load_model
from lcabench.benchmark.data.tracks import CIFAR10, DIGITS
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import LCAFrontend
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.models.presets import describe_resnet
from tests.benchmark.checkpoints import authors

PIXELS = ((0.0,), (1.0,))


class Mode(enum.Enum):
    FAST = 1


class AttributeDict(dict):
    pass


@dataclass
class Config:
    rate: float = 0.1
    mode: Mode = Mode.FAST


def prefixed(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


def training_record(net):
    optimiser = torch.optim.Adam(net.parameters())
    for weight in net.parameters():
        optimiser.state[weight] = {"exp_avg": torch.zeros_like(weight)}
    return {
        "model_state_dict": net.state_dict(),
        "optimizer": optimiser.state_dict(),
        "scheduler": torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.1, 10).state_dict(),
        "args": argparse.Namespace(data=pathlib.Path("data"), device=torch.device("cpu"), steps=range(3)),
        "best": np.float64(0.9),
        "curve": np.arange(3.0),
        "random": (np.random.RandomState(0).get_state(), torch.get_rng_state(), b"\xff"),
        "history": collections.defaultdict(list, loss=[1.0]),
        "recent": collections.deque([1.0], maxlen=5),
        "config": Config(),
    }


def lightning(net):
    parameters = AttributeDict(cfg=OmegaConf.create({"lr": 0.1, "widths": [8, 16], "data": {"name": "digits"}}))
    return {"state_dict": prefixed("model.", net.state_dict()), "hyper_parameters": parameters, "epoch": 3}


WRAPPINGS = {
    "bare": lambda net: net.state_dict(),
    "parameters": lambda net: net.state_dict(keep_vars=True),
    "stacked prefixes": lambda net: {"net": prefixed("module._orig_mod.", net.state_dict()), "acc": 90.0},
    "in a list": lambda net: {"state_dict": [net.state_dict()]},
    "training record": training_record,
    "lightning": lightning,
    "no step counts": lambda net: {key: x for key, x in net.state_dict().items() if "tracked" not in key},
    "float64": lambda net: {key: x.double() for key, x in net.state_dict().items()},
    "channels last": lambda net: {
        key: x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x
        for key, x in net.state_dict().items()
    },
}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("name", WRAPPINGS)
def test_a_wrapping_changes_nothing(name, zipped, digits_net, digits, opened, tmp_path):
    torch.save(WRAPPINGS[name](digits_net), path := tmp_path / "x.onnx", _use_new_zipfile_serialization=zipped)
    authors.assert_same_function(opened(path), digits_net, PIXELS, digits)


def test_safetensors_give_the_same_card(digits_net, opened, tmp_path):
    save_file(digits_net.state_dict(), path := tmp_path / "model.pt", {"format": "pt"})
    assert opened(path).card == opened(digits_net.state_dict()).card


def test_a_loaded_model_outlives_its_file(digits_net, digits, opened, tmp_path):
    save_file(digits_net.state_dict(), path := tmp_path / "model.safetensors")
    network = opened(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    authors.assert_same_function(network, digits_net, PIXELS, digits)


def test_bytes_that_python_2_wrote_as_a_string(digits_net, digits, opened, tmp_path):
    content, path = {"net": digits_net.state_dict(), "best": "12345678"}, tmp_path / "old.t7"
    torch.save(content, path, _use_new_zipfile_serialization=False)
    text, scalar = b"X\x08\0\0\x0012345678", b"U\x08" + np.float64(0.9).tobytes()
    assert text in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(text, scalar))
    authors.assert_same_function(opened(path), digits_net, PIXELS, digits)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_widened_exactly(dtype, digits_net, opened):
    halved = {key: x.to(dtype) if x.is_floating_point() else x for key, x in digits_net.state_dict().items()}
    assert opened(halved).card == opened({key: x.float() for key, x in halved.items()}).card


def test_pruning_masks_are_applied(digits_net, digits, opened):
    source = authors.ResNet(widths=(8, 16, 24), channels=1).eval()
    source.load_state_dict(digits_net.state_dict())
    network = opened((prune.l1_unstructured(source.layer2[0].conv1, "weight", 0.2), source.state_dict())[1])
    prune.remove(source.layer2[0].conv1, "weight")
    authors.assert_same_function(network, source, PIXELS, digits)


def test_a_robustness_checkpoint_is_normalised_once(digits, opened, tmp_path):
    constants = ((0.25,), (0.125,))
    source = authors.calibrated(authors.ResNet(channels=1), digits, constants)
    stored = {"new_mean": torch.tensor([[[0.25]]]), "new_std": torch.tensor([[[0.125]]])}
    weights = prefixed("module.normalizer.", stored) | prefixed("module.attacker.normalize.", stored)
    weights |= prefixed("module.model.", source.state_dict()) | prefixed("module.attacker.model.", source.state_dict())
    torch.save(
        {"model": weights, "epoch": 1, "amp": None, "nat_prec1": np.float32(90), "kind": type(None)},
        path := tmp_path / "x",
        dill,
    )
    network = opened(path)
    authors.assert_same_function(network, source, constants, digits)
    assert (authors.sources(network)["mean"], network.card.warnings) == ("declared", [])


def test_stored_constants_that_were_not_applied_are_questioned(digits_net, opened):
    with pytest.raises(InputError, match="as stored in the file"):
        opened(digits_net.state_dict() | {"mu": torch.tensor([0.5]), "sigma": torch.tensor([0.5])})


@pytest.mark.parametrize("flat", [True, False])
def test_raw_weights_are_taken_before_their_average(flat, digits_net, opened):
    raw = digits_net.state_dict()
    average = raw | {"linear.bias": raw["linear.bias"] + 1}
    both = {"ema": average, "model": raw}
    if flat:
        both = prefixed("ema.", average | {"n_averaged": torch.tensor(3)}) | prefixed("model.", raw)
    first, second = opened(both), opened(both, "network=ema")
    assert "model was taken. For another, set network to ema" in first.card.warnings[0]
    assert first.backbone.head.linear.bias.equal(raw["linear.bias"])
    assert second.backbone.head.linear.bias.equal(average["linear.bias"])
    with pytest.raises(InputError, match="one of: ema, model"):
        opened(both, "network=teacher")


def test_one_member_of_an_ensemble_is_not_taken_unasked(digits_net, opened):
    raw = digits_net.state_dict()
    other = raw | {"linear.bias": raw["linear.bias"] + 1}
    with pytest.raises(InputError, match=r"several networks: members\.0, members\.1"):
        opened(prefixed("members.0.", raw) | prefixed("members.1.", other))


def test_an_exported_network_needs_no_settings_and_no_dataset(empty_home, tmp_path):
    frontend = LCAFrontend(features=8, lambda_=0.3, iterations=20, standardize="sample")
    source = Network(describe_resnet(CIFAR10, (8, 16), (1, 2), frontend)).eval()
    source.frontend.lambda_ = 0.2
    loaded = load_model(export_model(source, tmp_path / "model.safetensors"))
    pixels = torch.rand(2, 3, 32, 32)
    assert loaded(pixels).equal(source(pixels))
    assert set(authors.sources(loaded).values()) == {"declared"}
    assert load_model(tmp_path / "model.safetensors", settings={"lca.lambda": 1}).frontend.lambda_ == 1
    with pytest.raises(InputError, match="made for the cifar10 track"):
        load_model(tmp_path / "model.safetensors", track="digits")


def test_any_other_module_is_exported_as_onnx(digits, opened, tmp_path):
    source = nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.Sigmoid(), nn.Linear(16, 10))
    network = opened(export_model(source, tmp_path / "model.onnx", track=DIGITS.name))
    assert set(authors.sources(network).values()) == {"declared"}
    authors.assert_same_function(network, source, PIXELS, digits)
    twice = opened(tmp_path / "model.onnx", "mean=0.5", "std=0.5", "claimed_accuracy=10")
    assert "normalised twice" in twice.card.warnings[0]
    assert opened(tmp_path / "model.onnx", "mean=0", "std=1", "claimed_accuracy=10").card.warnings == []
