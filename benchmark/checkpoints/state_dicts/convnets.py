"""The first and the last step of reading any convolutional network with batch-norm."""

import torch
from torch import nn

from lcabench.benchmark.checkpoints.formats.networks import Weights
from lcabench.benchmark.checkpoints.formats.stored import ModelFile
from lcabench.benchmark.checkpoints.settings import applicable, apply
from lcabench.benchmark.checkpoints.state_dicts.factored import joined
from lcabench.benchmark.checkpoints.state_dicts.frontends import find_frontend
from lcabench.benchmark.checkpoints.state_dicts.layers import (
    USE_ONNX,
    SavedLayer,
    StateDict,
    group,
    missing,
    surplus,
    take_constants,
)
from lcabench.benchmark.checkpoints.state_dicts.outline import Outline
from lcabench.benchmark.data.tracks import Track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import ConvNet, Description, ResNet, VOneFrontend
from lcabench.benchmark.models.network import skeleton


def outline_of(state: StateDict) -> Outline:
    """Requires batch-norm, a stem, numbered blocks and a linear head that fit the track."""
    weights, track, channels = dict(state.weights), state.track, state.track.shape[0]
    constants = take_constants(weights, channels)
    layers = [_as_linear(layer, len(track.classes)) for layer in group(weights)]
    if not any(layer.kind == "norm" for layer in layers):
        raise InputError(
            "This network has no batch-norm, so nothing in a state_dict shows its activation, strides or padding. "
            f"Only ResNets, WideResNets, DenseNets and LCANets with batch-norm are read from weights alone. {USE_ONNX}"
        )
    _check_axes(layers, track)
    head = _head(layers, track)
    found = find_frontend(joined([x for x in layers if x is not head]), channels, state.settings, state.tree)
    if strays := [layer.key() for layer in found.rest if layer.kind not in ("conv", "norm")]:
        raise surplus(strays)
    outline = Outline.of(state, constants, found, head)
    _check_input(found.filters or outline.stem[0], track)
    return outline


def model_of(outline: Outline, backbone: ConvNet, layers: list[SavedLayer]) -> ModelFile:
    """From the backbone under its usual settings, and the file's layers in the order in which it builds them."""
    found, track = outline.found, outline.state.track
    mean, std = (0.5, 0.5) if isinstance(found.frontend, VOneFrontend) else (0, 1)
    fields = {"track": track.name, "mean": (mean,) * track.shape[0], "std": (std,) * track.shape[0]} | outline.constants
    description = Description.model_validate(fields | {"frontend": found.frontend, "backbone": backbone})
    _check_head_bias(outline, backbone)
    decided = (*outline.constants, *found.recorded, "head.bias")
    undecided = tuple(key for key in applicable(description) if key not in decided)
    in_order = [part for layer in (found.filters, *layers) if layer for part in layer.parts]
    return ModelFile(apply(description, found.recorded), _rename(description, in_order), undecided)


def _as_linear(layer: SavedLayer, classes: int) -> SavedLayer:
    """timm's pre-activation networks end in a 1x1 convolution on the pooled map."""
    if layer.path.endswith("head.fc") and layer.weight.shape[2:] == (1, 1) and layer.width == classes:
        return SavedLayer(layer.path, "linear", layer.tensors | {"weight": layer.weight.flatten(1)})
    return layer


def _head(layers: list[SavedLayer], track: Track) -> SavedLayer:
    linear, classes = [layer for layer in layers if layer.kind == "linear"], len(track.classes)
    if not linear:
        raise missing(["a linear head, such as fc.weight"], f"Save the whole classifier. {USE_ONNX}")
    head = max(linear, key=lambda layer: (layer.width == classes, "bias" in layer.tensors, -layer.path.count(".")))
    if head.width != classes:
        raise InputError(
            f"The network has {head.width} classes ({head.key()}), but {track.title} has {classes}. "
            f"Upload a model trained on {track.title}, or choose another track."
        )
    return head


def _check_axes(layers: list[SavedLayer], track: Track) -> None:
    ranks = {layer.weight.ndim for layer in layers if layer.kind in ("conv", "lca")}
    if ranks and len(track.shape) + 1 not in ranks:
        takes, has = ("images", "clips") if track.video else ("clips", "images")
        raise InputError(
            f"The network's convolutions take {takes}, but {track.title} has {has}. Choose another track. {USE_ONNX}"
        )


def _check_input(first: SavedLayer, track: Track) -> None:
    if first.reads != track.shape[0]:
        raise InputError(
            f"The network takes input with {first.reads} channel(s) ({first.key()}), but {track.title} images have "
            f"the shape {'x'.join(map(str, track.shape))}. Upload a model for that shape, or choose another track."
        )


def _check_head_bias(outline: Outline, net: ConvNet) -> None:
    is_optional = isinstance(net, ResNet) and net.name.startswith("WideResNet")  # several in RobustBench have none
    expected = (
        outline.state.settings.get("head.bias", "true" if net.head_bias or not is_optional else "false") == "true"
    )
    if expected and not net.head_bias:
        raise missing([outline.head.key("bias")], "If the model's head has no bias, set head.bias=false.")
    if net.head_bias and not expected:
        raise surplus([outline.head.key("bias")])


def _rename(description: Description, layers: list[SavedLayer]) -> Weights:
    """Pair the file's layers with the network's, in order, and check every shape."""
    modules = [(path, module) for path, module in skeleton(description).named_modules() if hasattr(module, "weight")]
    weights = {}
    for (path, module), layer in zip(modules, layers, strict=True):
        if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            layer.tensors.setdefault("num_batches_tracked", torch.tensor(0))
        for field, expected in module.state_dict().items():
            if (tensor := layer.tensors[field]).shape != expected.shape:
                raise InputError(
                    f"{layer.key(field)} has the shape {tuple(tensor.shape)}, but the layers around it call for "
                    f"{tuple(expected.shape)}. Check that no layer is missing. {USE_ONNX}"
                )
            weights[f"{path}.{field}"] = tensor.to(expected.dtype)
    return weights
