"""Export a caller's own module to one ONNX file that can be uploaded with no settings."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from os import PathLike
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from lcabench.benchmark.checkpoints.onnx.importer import import_onnx
from lcabench.benchmark.checkpoints.onnx.normalisation import MARKER
from lcabench.benchmark.checkpoints.onnx.reading import all_nodes
from lcabench.benchmark.checkpoints.onnx.reference import STEP_TOLERANCE, agree
from lcabench.benchmark.checkpoints.onnx.rewriting import Graph
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.data.files import replacing
from lcabench.benchmark.data.tracks import Track, get_track
from lcabench.benchmark.errors import InputError

PROBES = 8
OPSET = 20


def export_onnx(model: nn.Module, path: str | PathLike[str], track: str | Track = "cifar10") -> Path:
    """Write `model`, a module from [0, 1] pixels to logits, as it behaves in evaluation mode.

    The file appears only once it has been imported again and has given the module's own answers.
    """
    track, path = get_track(track) if isinstance(track, str) else track, Path(path).expanduser()
    _check_exportable(model)
    probes = _probes(track)
    pixels = torch.from_numpy(probes.pixels(slice(None)))
    weights = next((x for x in chain(model.parameters(), model.buffers()) if x.is_floating_point()), pixels)
    with _evaluating(model):
        expected = _logits(model, pixels.to(weights), track)
        exported = _export(model, pixels[:1].to(weights))
    with replacing(path) as draft:
        draft.write_bytes(exported.SerializeToString())
        imported = import_onnx(draft, None, probes)
        if not any(node.operator.startswith("Random") for node in imported.description.nodes):
            _check_answers(Graph(imported.description, imported.tensors).network()(pixels), expected)
    return path


def _check_exportable(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"Exporting needs a torch.nn.Module, not a {type(model).__name__}. Build the model first.")
    for name, module in model.named_modules():
        # By name, so that lcapt's layers are recognised as well as ours.
        if any(base.__name__.lstrip("_").startswith("LCAConv") for base in type(module).__mro__):
            raise InputError(
                f"The LCA layer {name!r} iterates, and ONNX would lose its fast solver and its exact gradient. "
                "Upload torch.save(model.state_dict(), path) instead, or call lcabench.evaluate on the module."
            )


def _probes(track: Track) -> Dataset:
    """Noise of varied brightness and contrast, so that exporting needs no dataset."""
    random = np.random.default_rng(0)
    low, high = np.sort(random.integers(0, 256, (2, PROBES, track.shape[0], *[1] * len(track.shape[1:]))), axis=0)
    images = random.integers(low, high, (PROBES, *track.shape), endpoint=True).astype(np.uint8)
    return Dataset(track, images, np.zeros(PROBES, np.int64))


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


@torch.no_grad()
def _logits(model: nn.Module, pixels: Tensor, track: Track) -> Tensor:
    try:
        logits = model(pixels.clone())
    except (RuntimeError, TypeError, ValueError, AssertionError) as error:
        raise InputError(
            f"The module fails on {track.title} images of shape {tuple(pixels.shape)}: {error}. "
            "Choose the track that it was built for."
        ) from error
    if not isinstance(logits, Tensor) or logits.shape != (len(pixels), len(track.classes)):
        found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise InputError(
            f"The module must answer {len(pixels)} {track.title} images with {len(track.classes)} logits each, "
            f"not {found}. Wrap it so that it returns only those."
        )
    return logits.float().cpu()


def _export(model: nn.Module, example: Tensor) -> onnx.ModelProto:
    while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        model = model.module
    try:
        with _quietly(), patch("torchvision.transforms.functional.normalize", _normalize):
            program = torch.onnx.export(
                model, (example.clone(),), input_names=["pixels"], opset_version=OPSET, dynamo=True, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0][:200].rstrip(".")
        raise InputError(
            f"torch cannot export the module to ONNX: {reason}. Call lcabench.evaluate on the module instead."
        ) from error
    assert program is not None
    exported: onnx.ModelProto = program.model_proto
    for node in all_nodes(exported):
        node.ClearField("metadata_props")  # stack traces, with the author's paths and source lines
    onnx.helper.set_model_props(exported, MARKER)
    return exported


def _normalize(tensor: Tensor, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> Tensor:
    """torchvision's, less its test for a zero std: a branch on a tensor's value, which the exporter refuses."""
    shift, scale = (torch.as_tensor(values).to(tensor).reshape(-1, 1, 1) for values in (mean, std))
    return (tensor - shift) / scale


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns about torch's own internals, which a caller can do nothing about."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _check_answers(logits: Tensor, expected: Tensor) -> None:
    # The module may run in half precision or TF32, and the import drops a final softmax.
    candidates = (logits, logits.softmax(dim=1))
    if not any(agree(one.numpy(), expected.numpy(), STEP_TOLERANCE, every=False) for one in candidates):
        raise InputError(
            "The exported graph does not give the module's answers: they depend on the rest of the batch, or on Python "
            "state that ONNX cannot record. Remove that dependence and export it again."
        )
