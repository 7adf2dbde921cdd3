"""From a file to a network, in two steps that a service runs in separate processes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from os import PathLike
from pathlib import Path

import torch

from lcabench.benchmark.checkpoints.formats import containers, networks, stored
from lcabench.benchmark.checkpoints.formats.stored import ModelFile
from lcabench.benchmark.checkpoints.onnx.files import find_companion, is_onnx
from lcabench.benchmark.checkpoints.onnx.importer import import_onnx
from lcabench.benchmark.checkpoints.resolution import resolve
from lcabench.benchmark.checkpoints.settings import CONSTANTS, applicable, apply, parse_settings, spell
from lcabench.benchmark.checkpoints.state_dicts.layers import as_float32
from lcabench.benchmark.checkpoints.state_dicts.recognition import recognise
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.data.tracks import CIFAR10, Track, get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import Description
from lcabench.benchmark.models.network import Network, assemble

Settings = Mapping[str, str]  # as `parse_settings` returns them


def convert(source: Path, target: Path, dataset: Dataset, settings: Settings, companion: Path | None = None) -> None:
    """Parse a stranger's file, and write its network in our own format. `companion` holds an ONNX file's weights."""
    _read(source, companion, dataset.track, lambda: dataset, settings).write(target)


def open_converted(converted: Path, dataset: Dataset, settings: Settings, device: torch.device) -> Network:
    """Settle every setting on `device`, or raise an `InputError` that names the one to supply.

    The network is on the CPU, frozen and in evaluation mode, and has its card.
    """
    return _settle(stored.parse(containers.read(converted)), lambda: dataset, settings, device)


def open_checkpoint(path: Path, dataset: Dataset, settings: Settings, device: torch.device) -> Network:
    """`convert` and `open_converted` in one process, with no file between them."""
    model = _read(path, find_companion(path), dataset.track, lambda: dataset, settings)
    return _settle(model, lambda: dataset, settings, device)


def load_model(
    path: str | PathLike[str], track: str | None = None, settings: Mapping[str, object] | None = None
) -> Network:
    """Load a checkpoint as a module from [0, 1] pixels to logits, frozen and in evaluation mode.

    `settings` declares what the file does not record, as in `{"mean": (0.5, 0.5, 0.5), "lca.lambda": 0.25}`. The rest
    is inferred on the track's test images, which are downloaded on first use; the module's `card` says what was found.
    The track is CIFAR-10, unless it is given or the file names its own.
    """
    declared = parse_settings(f"{key}={spell(value)}" for key, value in (settings or {}).items())
    path, chosen = Path(path).expanduser(), get_track(track) if track else None
    ensure = cache(datasets.ensure)
    model = _read(path, find_companion(path), chosen, lambda: ensure(chosen or CIFAR10), declared)
    own_track = get_track(model.description.track)
    return _settle(model, lambda: ensure(own_track), declared, torch.device("cpu"))


def _read(
    path: Path, companion: Path | None, track: Track | None, dataset: Callable[[], Dataset], settings: Settings
) -> ModelFile:
    containers.check_size(path)
    if is_onnx(path):
        model = _read_onnx(path, companion, dataset())
    elif stored.METADATA_KEY in (contents := containers.read(path)).metadata:
        model = stored.parse(contents)
        _check_track(model.description.track, track)
        is_reading = model.is_reading or bool(model.undecided)
        model = replace(model, weights=as_float32(model.weights), inferred=(), notes=(), is_reading=is_reading)
        model.check()
    else:
        weights, notes = networks.choose(contents, len((track or CIFAR10).classes), settings.get("network"))
        model = recognise(as_float32(weights), track or CIFAR10, settings, contents.tree)
        model = replace(model, notes=notes, is_reading=True)
    apply(model.description, settings)  # refuses those that do not fit, before any image is loaded
    return model


def _check_track(own: str, chosen: Track | None) -> None:
    if chosen and own != chosen.name:
        raise InputError(
            f"This model was made for the {own[:40]} track, and takes another input shape than {chosen.name}, or has "
            f"other classes. Choose the track {own[:40]}."
        )


def _read_onnx(path: Path, companion: Path | None, dataset: Dataset) -> ModelFile:
    graph, channels = import_onnx(path, companion, dataset), dataset.track.shape[0]
    found = graph.normalisation
    mean, std = (found.mean, found.std) if found else ((0.0,) * channels, (1.0,) * channels)
    description = Description(track=dataset.track.name, mean=mean, std=std, backbone=graph.description)
    return ModelFile(
        description,
        {f"backbone.{name}": tensor for name, tensor in graph.tensors.items()},
        undecided=tuple(key for key in applicable(description) if not (found and key in CONSTANTS)),
        inferred=CONSTANTS if found and found.source == "inferred" else (),
        is_reading=True,
    )


def _settle(model: ModelFile, dataset: Callable[[], Dataset], settings: Settings, device: torch.device) -> Network:
    card = resolve(model, dataset, settings, device)
    network = assemble(card.description, model.weights)
    network.card = card
    return network
