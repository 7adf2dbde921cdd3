"""From a caller's own model to a file that can be uploaded as it is."""

from os import PathLike
from pathlib import Path

from torch import nn

from lcabench.benchmark.checkpoints.layers import as_float32
from lcabench.benchmark.checkpoints.stored import Stored
from lcabench.benchmark.models.network import Network


def export_model(model: nn.Module, path: str | PathLike[str], track: str | None = None) -> None:
    assert isinstance(model, Network)
    Stored(model.description, as_float32(model.state_dict())).write(Path(path))
