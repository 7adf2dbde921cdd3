"""From a state_dict to a description under its usual settings, and the weights under our own names."""

from collections.abc import Mapping

from pydantic import ValidationError

from lcabench.benchmark.checkpoints.formats.networks import Weights
from lcabench.benchmark.checkpoints.formats.stored import ModelFile
from lcabench.benchmark.checkpoints.state_dicts.architectures import READERS
from lcabench.benchmark.checkpoints.state_dicts.layers import USE_ONNX, StateDict
from lcabench.benchmark.data.tracks import Track
from lcabench.benchmark.errors import InputError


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
    raise unmet[0] if unmet else InputError(f"The layers form no ResNet, WideResNet or DenseNet. {USE_ONNX}")
