"""What a graph reveals about the input that it expects."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from lcabench.benchmark.checkpoints.onnx.rewriting import Graph
from lcabench.benchmark.models.description import Source
from lcabench.benchmark.models.graph import apply
from lcabench.benchmark.models.graph_description import INPUT

MARKER = {"lcabench.input": "pixels in [0, 1]"}  # the metadata that export_onnx writes
_LEAST_RED = 0.98  # of blue; photographs hold more red than blue, so less means a graph for BGR images
_MEANS, _STDS = (0.1, 0.6), (0.1, 1.01)  # the ranges in use, for [0, 1] pixels
_MAX_STEPS = 16
_PREPROCESSING = {"Add", "Div", "Mul", "Reshape", "Sub", "Transpose"}


@dataclass(frozen=True)
class InputConstants:
    """The constants to apply to [0, 1] pixels before the graph."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    source: Source


def find_normalisation(graph: Graph, metadata: Mapping[str, str]) -> InputConstants | None:
    channels = graph.description.shape[0]
    if MARKER.items() <= metadata.items():
        return InputConstants((0.0,) * channels, (1.0,) * channels, "declared")
    for mean, std in _own_constants(graph):
        if white := _white_level(mean, std):
            return InputConstants((0.0,) * channels, (1 / white,) * channels, "inferred")
    return None


def _white_level(mean: Tensor, std: Tensor) -> int | None:
    """The value of white, 1 or 255, in the input for which a graph would use these constants."""
    if mean[0] < _LEAST_RED * mean[-1]:
        return None
    for white in (1, 255):
        is_usual_mean = (mean > _MEANS[0] * white) & (mean < _MEANS[1] * white)
        is_usual_std = (std > _STDS[0]) & (std < _STDS[1] * white)
        if is_usual_mean.all() and is_usual_std.all():
            return white
    only_scales_bytes = (mean == 0).all() and ((std - 255.5).abs() < 1).all()  # by 255 or by 256
    return 255 if only_scales_bytes else None


def _own_constants(graph: Graph) -> list[tuple[Tensor, Tensor]]:
    """The mean and std that the graph has applied after each opening step, for as long as it did nothing else."""
    description = graph.description
    channels = description.shape[0]
    # Two grey levels give the constants, a third shows that the steps are linear, and the marks follow the channels.
    black = torch.zeros(description.batch, *description.shape)
    marks = torch.arange(channels).view(-1, *[1] * (len(description.shape) - 1))
    probes, name = [black, black + 1, black + 2, black + marks], INPUT
    found: list[tuple[Tensor, Tensor]] = []
    for node in description.nodes:
        if name not in node.inputs:
            continue
        others = [other for other in node.inputs if other != name]
        readers = sum(name in reader.inputs for reader in description.nodes)
        if node.operator not in _PREPROCESSING or readers > 1 or not graph.tensors.keys() >= set(others):
            break
        probes = [apply(node, [graph.tensors.get(other or "", x) for other in node.inputs])[0] for x in probes]
        name = node.outputs[0]
        if probes[0].numel() != black.numel():
            break
        offset, slope = probes[0], probes[1] - probes[0]
        channel = ((probes[3] - offset) / slope).round()
        if not torch.allclose(probes[2], offset + 2 * slope, atol=1e-3) or len(found) > _MAX_STEPS:
            break
        parts = [torch.stack([-offset / slope, 1 / slope])[:, channel == index] for index in range(channels)]
        if not all(part.numel() and torch.allclose(part, part[:, :1]) for part in parts):
            break
        mean, std = torch.stack([part[:, 0] for part in parts], dim=1)
        found.append((mean, std))
    return found
