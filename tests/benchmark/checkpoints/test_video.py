"""Networks for clips give their sources' logits and input gradients, or get a question."""

import re
import warnings
from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torchvision.models import video

from lcabench import LCAConv3d, export_model, load_model
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.training.recipes import get_recipe
from tests.benchmark.checkpoints import authors
from tests.benchmark.checkpoints.authors import HALVES, RAW
from tests.benchmark.checkpoints.video_authors import KINETICS, ResNet
from tests.benchmark.clips import stripes  # noqa: F401
from tests.benchmark.helpers import Wrapped

AT_CHANCE = "claimed_accuracy=25"  # the weights are random
LAYOUTS = {
    "3D": (ResNet, RAW),
    "(2+1)D bottleneck": (partial(ResNet, bottleneck=True, factored=True), HALVES),
    "keyless shortcuts, a strided stem": (partial(ResNet, keyless=True, time=(2, 2)), HALVES),
    "(2+1)D, no pool, all frames kept": (partial(ResNet, factored=True, pool=False, time=(1, 1)), RAW),
}


@pytest.fixture
def clips(stripes, monkeypatch):  # noqa: F811
    monkeypatch.setattr("lcabench.benchmark.checkpoints.inference.constants.PATCH_WORK", 3 * 10**9)  # so it samples
    return stripes


def scrambled(net):
    for module in net.modules():
        if isinstance(module, nn.BatchNorm3d):
            module.momentum = None
            nn.init.uniform_(module.weight, 0.5, 1.5)
            nn.init.normal_(module.bias, std=0.3)
    return net.eval()


@torch.no_grad()
def calibrated(net, clips, constants):
    scrambled(net).train()(authors.normalised(torch.from_numpy(clips.pixels(slice(None))), constants))
    return net.eval()


def suggested(question):
    return re.findall(r"\S+=\S*[^\s.]", str(question.value).partition("if it is right: ")[2].partition(" If")[0])


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_gives_its_sources_function_with_nothing_declared(name, clips, opened):
    make, constants = LAYOUTS[name]
    source = calibrated(make(), clips, constants)
    network = opened({"arch": "resnet", "state_dict": dict(reversed(source.state_dict().items()))}, dataset=clips)
    authors.assert_same_function(network, source, constants, clips)


@pytest.mark.parametrize("make", [video.r3d_18, video.mc3_18, video.r2plus1d_18])
def test_torchvisions_video_resnets_give_their_logits(make, clips, opened):
    with torch.device("meta"):  # its own initialiser takes longer than the test
        source = make(num_classes=3)
    for module in source.to_empty(device="cpu").modules():
        getattr(module, "reset_parameters", lambda: None)()
    few = type(clips)(clips.track, clips.images[::24], clips.labels[::24])
    network = opened(scrambled(source).state_dict(), f"mean={KINETICS[0]}", f"std={KINETICS[1]}", dataset=few)
    pixels = torch.from_numpy(few.pixels([0, 1]))
    assert network(pixels).equal(source(authors.normalised(pixels, KINETICS)))


def test_a_video_lcanet_is_asked_for_its_settings_and_wrong_ones_are_noticed(clips, opened):
    source = ResNet()
    source.conv1 = LCAConv3d(3, 8, (3, 5, 5), (1, 2, 2), 0.25, 10, 20, "sample", pad_time=False)
    weights = calibrated(source, clips, RAW).state_dict()
    weights |= {key: torch.tensor(50_000) for key in weights if key.endswith("tracked")}
    weights |= {"conv1.weights": weights.pop("conv1.weight"), "conv1.forward_pass": torch.tensor(7)}
    with pytest.raises(InputError, match="frontend=features") as question:
        opened(weights, dataset=clips)
    usual = dict(pair.split("=") for pair in suggested(question))
    assert (usual["lca.tau"], usual["lca.stride"], len(usual)) == ("250", "1,2,2", 9)
    own = {"lambda": 0.25, "tau": 10, "iterations": 20, "standardize": "sample", "pad_time": False}
    right = usual | {f"lca.{key}": value for key, value in own.items()} | {"mean": 0, "std": 1}
    network = opened(weights, *(f"{key}={value}" for key, value in right.items()), AT_CHANCE, dataset=clips)
    authors.assert_same_function(network, source, RAW, clips)
    with pytest.raises(InputError, match="No known settings reproduce"):
        opened(weights, *(f"{key}={value}" for key, value in (right | {"lca.lambda": 1.5}).items()), dataset=clips)


@pytest.mark.parametrize("name", ["resnet50-2plus1d", "lcanet-f", "vonenet"])
def test_the_bare_state_dict_of_our_own_video_model_is_read(name, clips, opened):
    source = Network(get_recipe(name, "small", "stripes").model)
    card = source.description
    settings = [f"mean={card.mean}", f"std={card.std}"]
    if name == "resnet50-2plus1d":
        settings += ["stem.stride=4", "time.stem_stride=2"]
    else:
        settings += ["frontend.stride=2,4,4"] if name == "lcanet-f" else ["vone.stride=4", "time.stem_stride=2"]
        with pytest.raises(InputError) as question:
            opened(source.state_dict(), *settings, dataset=clips)
        settings += suggested(question)
    found = opened(source.state_dict(), *settings, dataset=clips).description
    assert found.backbone == card.backbone
    assert found.model_dump(exclude={"frontend": {"rule"}}) == card.model_dump(exclude={"frontend": {"rule"}})


def test_images_and_clips_are_not_mistaken_for_each_other(clips, opened):
    with pytest.raises(InputError, match="take images, but stripes has clips"):
        opened(authors.ResNet(classes=3).state_dict(), dataset=clips)
    with pytest.raises(InputError, match="take clips, but Digits has images"):
        opened(ResNet(classes=10).state_dict())


@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4), (0, 2, 3, 4, 1), (0, 2, 1, 3, 4)], ids=["NCTHW", "NTHWC", "NTCHW"])
def test_onnx_with_five_axes_gives_onnxruntimes_logits_and_the_sources_gradient(order, clips, opened, tmp_path):
    source = calibrated(ResNet(factored=True), clips, RAW)
    pixels = torch.from_numpy(clips.pixels([0, 20, 40])).requires_grad_()
    wrapped, inputs = Wrapped(source, lambda x: x.permute(*np.argsort(order))), pixels.detach().permute(order)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(wrapped, (inputs,), path := tmp_path / "model.onnx", input_names=["x"], dynamo=False)
    logits = opened(path, "mean=0", "std=1", AT_CHANCE, dataset=clips)(pixels)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": inputs.numpy()})
    np.testing.assert_allclose(logits.detach(), expected, atol=1e-5)
    ours, theirs = (torch.autograd.grad(each.square().sum(), pixels)[0] for each in (logits, source(pixels)))
    assert (ours - theirs).norm() < 1e-2 * theirs.norm()


def test_a_module_for_clips_is_exported_and_needs_no_constants(clips, tmp_path):
    source, pixels = calibrated(ResNet(), clips, RAW), torch.from_numpy(clips.pixels([0, 20]))
    network = load_model(export_model(source, tmp_path / "model.onnx", "stripes"), "stripes")
    torch.testing.assert_close(network(pixels), source(pixels))
