"""From a state_dict to a description under its usual settings, and the weights under our own names."""

import re
from collections.abc import Mapping

from pydantic import ValidationError

from lcabench.benchmark.checkpoints.formats.networks import Weights
from lcabench.benchmark.checkpoints.formats.stored import ModelFile
from lcabench.benchmark.checkpoints.state_dicts.architectures import READERS
from lcabench.benchmark.checkpoints.state_dicts.layers import USE_ONNX, StateDict
from lcabench.benchmark.data.tracks import Track
from lcabench.benchmark.errors import InputError

ATTENTION = re.compile(r"cls_token|class_token|pos_embed|position_embed|in_proj_weight|qkv\.|\.query\.")
EXPORT = """Export it as ONNX from your own code, with the normalisation of its training:
  model.load_state_dict(weights)
  lcabench.export_model(torch.nn.Sequential(torchvision.transforms.Normalize(mean, std), model), "model.onnx")"""


def recognise(weights: Weights, track: Track, settings: Mapping[str, str], tree: object = None) -> ModelFile:
    try:
        return _first_reading(StateDict(weights, track, settings, tree))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(f"The network is outside what can be read ({place}: {first['msg']}). {USE_ONNX}") from None


def _first_reading(state: StateDict) -> ModelFile:
    unmet = []
    for precondition, read in READERS:
        try:
            prepared = precondition(state)
        except InputError as error:
            unmet.append(error)
            continue
        if model := read(prepared):
            return model
    if kind := _foreign_kind(state):
        raise InputError(f"This seems to be {kind}, which cannot be read from its weights alone. {EXPORT}")
    raise unmet[0] if unmet else InputError(f"The layers form no ResNet, WideResNet or DenseNet. {USE_ONNX}")


def _foreign_kind(state: StateDict) -> str | None:
    """What a network that no reader takes seems to be. Its keys are then not surplus, and must not be removed."""
    if any(map(ATTENTION.search, state.weights)):
        return "a transformer"
    shapes = [tuple(tensor.shape) for tensor in state.weights.values() if tensor.ndim == 2]
    head_inputs = {inputs for outputs, inputs in shapes if outputs == len(state.track.classes)}
    has_hidden_layer = len(shapes) > 1 and any(outputs in head_inputs for outputs, _ in shapes)
    has_batch_norm = any(key.endswith("running_var") for key in state.weights)
    return "a network with hidden linear layers" if has_hidden_layer and has_batch_norm else None
