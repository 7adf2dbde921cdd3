"""From a state_dict to a description under its usual settings, and the weights under our own names."""

from collections.abc import Mapping

import torch
from pydantic import ValidationError
from torch import nn

from lcabench.benchmark.checkpoints.formats.networks import Weights
from lcabench.benchmark.checkpoints.formats.stored import Stored
from lcabench.benchmark.checkpoints.settings import applicable, apply
from lcabench.benchmark.checkpoints.state_dicts import layers as state
from lcabench.benchmark.checkpoints.state_dicts.architectures import READERS
from lcabench.benchmark.checkpoints.state_dicts.factored import joined
from lcabench.benchmark.checkpoints.state_dicts.frontends import find_frontend
from lcabench.benchmark.checkpoints.state_dicts.layers import USE_ONNX, Layer, missing, surplus
from lcabench.benchmark.checkpoints.state_dicts.outline import Reading, outline
from lcabench.benchmark.data.tracks import Track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import Description, ResNet, VOneFrontend
from lcabench.benchmark.models.network import skeleton


def recognise(weights: Weights, track: Track, settings: Mapping[str, str], tree: object = None) -> Stored:
    """`tree` is all that the file holds, where some authors record settings."""
    weights, channels = dict(weights), track.shape[0]
    constants = state.take_constants(weights, channels)
    layers = state.group(weights)
    if not any(layer.kind == "norm" for layer in layers):
        raise InputError(
            "This network has no batch-norm, so nothing in a state_dict shows its activation, strides or padding. "
            f"Only ResNets, WideResNets, DenseNets and LCANets with batch-norm are read from weights alone. {USE_ONNX}"
        )
    layers = [_as_linear(layer, len(track.classes)) for layer in layers]
    _check_axes(layers, track)
    head = _head(layers, track)
    try:
        found = find_frontend(joined([layer for layer in layers if layer is not head]), channels, settings, tree)
        if strays := [layer.key() for layer in found.rest if layer.kind not in ("conv", "norm")]:
            raise surplus(strays)
        shape = outline(found.rest, getattr(found.frontend, "features", channels), head, found.frontend)
        _check_input(found.filters or shape.stem[0], track)
        reading = next(filter(None, (read(shape) for read in READERS)), None)
        if reading is None:
            raise InputError(f"The layers form no ResNet, WideResNet or DenseNet. {USE_ONNX}")
        mean, std = (0.5, 0.5) if isinstance(found.frontend, VOneFrontend) else (0, 1)
        fields = {"track": track.name, "mean": (mean,) * channels, "std": (std,) * channels} | constants
        description = Description.model_validate(fields | {"frontend": found.frontend, "backbone": reading.backbone})
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(f"The network is outside what can be read ({place}: {first['msg']}). {USE_ONNX}") from None
    _check_head_bias(reading, settings)
    _check_last_block(reading, settings)
    undecided = tuple(key for key in applicable(description) if key not in (*constants, *found.recorded, "head.bias"))
    in_order = [part for layer in (found.filters, *reading.layers) if layer for part in layer.parts]
    return Stored(apply(description, found.recorded), _rename(description, in_order), undecided)


def _as_linear(layer: Layer, classes: int) -> Layer:
    """timm's pre-activation networks end in a 1x1 convolution on the pooled map."""
    if layer.path.endswith("head.fc") and layer.weight.shape[2:] == (1, 1) and layer.width == classes:
        return Layer(layer.path, "linear", layer.tensors | {"weight": layer.weight.flatten(1)})
    return layer


def _head(layers: list[Layer], track: Track) -> Layer:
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


def _check_axes(layers: list[Layer], track: Track) -> None:
    ranks = {layer.weight.ndim for layer in layers if layer.kind in ("conv", "lca")}
    if ranks and len(track.shape) + 1 not in ranks:
        takes, has = ("images", "clips") if track.video else ("clips", "images")
        raise InputError(
            f"The network's convolutions take {takes}, but {track.title} has {has}. Choose another track. {USE_ONNX}"
        )


def _check_input(first: Layer, track: Track) -> None:
    if first.reads != track.shape[0]:
        raise InputError(
            f"The network takes input with {first.reads} channel(s) ({first.key()}), but {track.title} images have "
            f"the shape {'x'.join(map(str, track.shape))}. Upload a model for that shape, or choose another track."
        )


def _check_head_bias(reading: Reading, settings: Mapping[str, str]) -> None:
    net, key = reading.backbone, reading.layers[-1].key("bias")
    optional = isinstance(net, ResNet) and net.name.startswith("WideResNet")  # several in RobustBench have none
    expected = settings.get("head.bias", "true" if net.head_bias or not optional else "false") == "true"
    if expected and not net.head_bias:
        raise missing([key], "If the model's head has no bias, set head.bias=false.")
    if net.head_bias and not expected:
        raise surplus([key])


def _check_last_block(reading: Reading, settings: Mapping[str, str]) -> None:
    """The statistics show any other missing block, but no batch-norm follows this one."""
    net = reading.backbone
    if isinstance(net, ResNet) and len(net.stages) > 2 and not net.final_norm and "claimed_accuracy" not in settings:
        *earlier, last = map(len, net.stages)
        if set(earlier) == {last + 1}:
            advice = "If the last stage is meant to be shorter than the others, set claimed_accuracy to confirm that."
            raise missing([f"a block after {reading.layers[-2].path}"], advice)


def _rename(description: Description, layers: list[Layer]) -> Weights:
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
