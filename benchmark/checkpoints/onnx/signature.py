"""Match a graph's input and outputs to a track's images and classes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from onnx import ModelProto, TensorProto
from torch import Tensor

from lcabench.benchmark.checkpoints.onnx.reading import quoted
from lcabench.benchmark.data.tracks import Track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.graph_description import MAX_BATCH


@dataclass(frozen=True)
class Entrance:
    """How a channels-first batch enters the graph: permuted by `order`, each sample reshaped to `shape`."""

    name: str
    batch: int | None  # None where it is free
    order: tuple[int, ...]
    shape: tuple[int, ...]


def read_input(model: ModelProto, track: Track) -> Entrance:
    weights = {tensor.name for tensor in model.graph.initializer}  # old exporters list these as inputs too
    inputs = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) != 1:
        raise InputError(
            f"The ONNX graph has {len(inputs)} inputs. Export it with its weights, and the images as its only input."
        )
    declared = inputs[0].type.tensor_type
    if declared.elem_type != TensorProto.FLOAT:
        raise InputError(
            "The ONNX graph's input is not floating-point, and attacks move pixels by less than one level. "
            "Export it with a float32 input."
        )
    sizes = [size.dim_value if size.dim_value > 0 else None for size in declared.shape.dim]
    batch, *sample = sizes or [None] * (1 + len(track.shape))
    if batch and batch > MAX_BATCH:
        raise InputError(f"The ONNX graph's batch size is fixed at {batch:,}, above {MAX_BATCH:,}. Export it with 1.")

    channels, *space = track.shape
    first = tuple(range(1 + len(track.shape)))
    layouts = [(first, track.shape), ((0, *first[2:], 1), (*space, channels))]
    if len(space) == 3:  # clips as a row of images, as video transformers take them
        layouts.append(((0, 2, 1, 3, 4), (space[0], channels, *space[1:])))
    if channels == 1:  # with more, nothing would say in which order they were flattened
        layouts += [(first, tuple(space)), (first, (math.prod(space),))]
    for order, shape in layouts:
        if len(sample) == len(shape) and all(
            size in (None, wanted) for size, wanted in zip(sample, shape, strict=True)
        ):
            return Entrance(inputs[0].name, batch, order, shape)
    raise InputError(
        f"The ONNX graph's input shape is {'x'.join(str(size or 'N') for size in sizes[:8])}, but {track.title} "
        f"needs Nx{'x'.join(map(str, track.shape))}, or the same with channels last. Choose another track, or export "
        "the model for that shape, with any resizing inside it."
    )


def choose_output(outputs: Mapping[str, Tensor], batch: int, track: Track) -> str:
    """The output that holds the class scores."""
    classes = len(track.classes)
    scores = [
        name
        for name, value in outputs.items()
        if value.is_floating_point() and [size for size in value.shape if size > 1] == [batch, classes][batch == 1 :]
    ]
    if len(scores) == 1:
        return scores[0]
    if "logits" in scores:
        return "logits"
    if scores:
        raise InputError(
            f"Several outputs of the ONNX graph could be the logits: {', '.join(map(quoted, scores[:5]))}. "
            "Export it with one output, or name the right one 'logits'."
        )
    first = next(iter(outputs.values()))
    if first.is_floating_point() and first.ndim == 2 and len(first) == batch:
        raise InputError(
            f"The ONNX graph scores {first.shape[1]:,} classes, but {track.title} has {classes}. "
            "Choose the track that the model was trained for."
        )
    raise InputError(
        f"The ONNX graph answers a batch of {batch} with {str(first.dtype).removeprefix('torch.')} values of shape "
        f"{tuple(first.shape)}. Export it so that it returns {classes} logits for each image."
    )
