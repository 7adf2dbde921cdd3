"""Opening a checkpoint from a command."""

from pathlib import Path
from typing import TYPE_CHECKING

from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.runtime.startup import lasting

if TYPE_CHECKING:
    from lcabench.benchmark.models.network import Network


def open_model(
    file: Path, track: str, settings: list[str] | None, device: str | None, converted: Path | None = None
) -> "Network":
    """With `converted`, the model is written there and read back, as by a worker."""
    from lcabench.benchmark.checkpoints.settings import parse_settings
    from lcabench.benchmark.data import datasets

    declared, dataset = parse_settings(settings or []), datasets.ensure(get_track(track))

    with lasting():
        from lcabench.benchmark.attacks.classifier import best_device
        from lcabench.benchmark.checkpoints import loading
        from lcabench.benchmark.checkpoints.onnx.files import find_companion

    place = best_device(device)
    if converted is None:
        return loading.open_checkpoint(file, dataset, declared, place)
    loading.convert(file, converted, dataset, declared, find_companion(file))
    return loading.open_converted(converted, dataset, declared, place)
