"""From a caller's own model to a file that can be uploaded as it is."""

from os import PathLike
from pathlib import Path

from torch import nn

from lcabench.benchmark.checkpoints.formats.stored import ModelFile
from lcabench.benchmark.checkpoints.state_dicts.layers import as_float32
from lcabench.benchmark.data.files import replacing
from lcabench.benchmark.data.tracks import CIFAR10, get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.network import Network


def export_model(model: nn.Module, path: str | PathLike[str], track: str | None = None) -> Path:
    """Write a module from [0, 1] pixels to logits as one file that needs no settings, and return its path.

    A network that lcabench built or loaded becomes safetensors with its description inside. Any other module becomes
    ONNX, for CIFAR-10 unless `track` says otherwise.
    """
    path = Path(path).expanduser()
    if not isinstance(model, Network):
        from lcabench.benchmark.checkpoints.onnx.exporter import export_onnx

        return export_onnx(model, path, track or CIFAR10)
    description = model.current_description()
    if track and get_track(track).name != description.track:
        raise InputError(f"This network was built for the {description.track} track, not for {track}.")
    stored = ModelFile(description, as_float32(model.state_dict()))
    stored.check()
    with replacing(path) as draft:
        stored.write(draft)
    return path
