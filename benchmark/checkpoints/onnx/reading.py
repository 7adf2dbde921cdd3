"""Read an ONNX file into a self-contained float32 model that holds nothing but allowed operators."""

import math
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.graph_description import MAX_NODES, MAX_WEIGHTS
from lcabench.benchmark.models.operators import OPERATORS
from lcabench.benchmark.models.operators.table import DTYPES

MAX_FILE_BYTES = 2**31 - 1  # protobuf's own limit
MAX_TENSORS = 100_000
OLDEST_OPSET = 7  # onnxruntime's oldest
STANDARD_DOMAINS = ("", "ai.onnx")
# These are replaced with constants or with other operators on the way.
RESOLVED = {
    *("Constant", "ConstantOfShape", "Dropout", "Identity", "If", "Range", "Shape", "Size"),
    *("Bernoulli", "RandomNormalLike", "RandomUniformLike", "Upsample"),
}
OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
DAMAGED = "The ONNX file is damaged or incomplete. Copy or export it again."


def read_model(source: Path, companion: Path | None) -> ModelProto:
    model = _parse(source)
    if not model.graph.node or not model.graph.output or not opset(model):
        raise InputError(DAMAGED)
    if not OLDEST_OPSET <= opset(model) <= onnx.defs.onnx_opset_version():
        raise InputError(f"The ONNX file uses opset {opset(model)}, which cannot be run. Export it with opset 18.")
    _check_operators(model)
    tensors = list(_tensors(model))
    if len(tensors) > MAX_TENSORS or sum(map(_elements, tensors)) > MAX_WEIGHTS:
        raise InputError(
            f"The ONNX graph declares more than {MAX_WEIGHTS:,} weights or {MAX_TENSORS:,} tensors, which is the "
            "limit. Submit a smaller model."
        )
    if external := [tensor for tensor in tensors if tensor.data_location == TensorProto.EXTERNAL]:
        _read_companion(external, companion)
    for tensor in tensors:
        _check_and_widen(tensor)
    _declare_float32(model)
    _spell_out_bernoulli(model)
    return model


def opset(model: ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), 0)


def all_nodes(model: ModelProto) -> Iterator[NodeProto]:
    return (node for graph in _graphs(model.graph) for node in graph.node)


def quoted(text: object) -> str:
    """A name from the file, made fit for a message."""
    return repr(str(text)[:60])


def _parse(source: Path) -> ModelProto:
    if source.stat().st_size > MAX_FILE_BYTES:
        raise InputError("The ONNX file is larger than 2 GiB, which is the limit. Submit a smaller model.")
    try:
        return onnx.load_model_from_string(source.read_bytes())
    except DecodeError:
        raise InputError(DAMAGED) from None


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph and those inside it. Protobuf bounds the depth."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    for graph in _graphs(model.graph):
        yield from graph.initializer
        yield from (attribute.t for node in graph.node for attribute in node.attribute if attribute.HasField("t"))


def _elements(tensor: TensorProto) -> int:
    if len(tensor.dims) > 32 or min(tensor.dims, default=0) < 0:
        raise InputError(DAMAGED)
    return math.prod(tensor.dims)


def _check_operators(model: ModelProto) -> None:
    if sum(len(graph.node) for graph in _graphs(model.graph)) > MAX_NODES:
        raise InputError(
            f"The ONNX graph has more than {MAX_NODES:,} nodes, which is the limit. Submit a smaller model."
        )
    nodes = list(all_nodes(model))
    operators = {str(node.op_type) for node in nodes}
    if operators & {"Loop", "Scan", "SequenceMap"}:
        raise InputError("The ONNX graph contains a loop. Export it with a fixed number of steps, which unrolls it.")
    if any("Quantize" in name or name.startswith("QLinear") for name in operators):
        raise InputError("The ONNX graph is quantised, so it has no gradients. Export the floating-point model.")
    if custom := next((node for node in nodes if node.domain not in STANDARD_DOMAINS), None):
        raise InputError(
            f"The ONNX graph uses {quoted(custom.op_type)} from the custom domain {quoted(custom.domain)}. "
            "Export it with standard operators only, before any runtime optimises it."
        )
    if unknown := sorted(operators - OPERATORS.keys() - RESOLVED):
        raise InputError(
            f"The ONNX graph uses operators that lcabench does not run: {', '.join(map(quoted, unknown[:5]))}. "
            "Export it without them, or call lcabench.evaluate on the module in Python."
        )
    attributes = [attribute for node in nodes for attribute in node.attribute]
    if any(graph.sparse_initializer for graph in _graphs(model.graph)) or any(
        item.HasField("sparse_tensor") or item.sparse_tensors or item.tensors or item.graphs for item in attributes
    ):
        raise InputError("The ONNX graph holds sparse or listed tensors. Export it with ordinary dense weights.")
    # Nothing allowed can call a function or train, and these parts could name files too.
    model.ClearField("functions")
    model.ClearField("training_info")


def _read_companion(tensors: list[TensorProto], companion: Path | None) -> None:
    """Move external weights into the model. The location that the graph names is checked, but never opened."""
    entries = [{entry.key: entry.value for entry in tensor.external_data} for tensor in tensors]
    locations = {str(entry.get("location", "")) for entry in entries}
    one_file = "save it as one file: torch.onnx.export(..., external_data=False), or lcabench.export_model."
    for location in sorted(locations):
        if (path := PureWindowsPath(location)).anchor or ".." in path.parts:  # reads both kinds of separator
            raise InputError(f"The ONNX graph points at {quoted(location)}, outside its own folder. Please {one_file}")
    if len(locations) > 1:
        raise InputError(f"The ONNX graph spreads its weights over {len(locations)} files. Please {one_file}")
    name = quoted(locations.pop())
    if companion is None:
        raise InputError(
            f"The ONNX graph keeps its weights in a second file, {name}. Send that file too: on the command line it "
            f"must lie beside the graph, named like it plus '.data'. Or {one_file}"
        )
    try:
        starts = [int(entry.get("offset", 0)) for entry in entries]
        sizes = [_elements(one) * helper.tensor_dtype_to_np_dtype(one.data_type).itemsize for one in tensors]
    except (KeyError, ValueError):
        raise InputError(DAMAGED) from None
    end = max(start + size for start, size in zip(starts, sizes, strict=True))
    if min(starts) < 0 or sum(sizes) > end:
        raise InputError(DAMAGED)
    if (found := companion.stat().st_size) != end:
        raise InputError(
            f"The weights file has {found:,} bytes where the ONNX graph expects {end:,}: it is incomplete, or belongs "
            f"to another graph. Send the {name} that was written with this graph."
        )
    with companion.open("rb") as file:
        for tensor, start, size in zip(tensors, starts, sizes, strict=True):
            file.seek(start)
            tensor.raw_data = file.read(size)
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")


def _check_and_widen(tensor: TensorProto) -> None:
    if tensor.data_type not in (*DTYPES, *OTHER_FLOATS):
        raise InputError(
            f"The ONNX tensor {quoted(tensor.name)} has a type that cannot be run (number {tensor.data_type}). "
            "Export the model in float32."
        )
    try:
        values = numpy_helper.to_array(tensor)
    except (ValueError, TypeError):
        raise InputError(DAMAGED) from None
    if tensor.data_type in OTHER_FLOATS:
        with np.errstate(over="ignore", invalid="ignore"):
            values = values.astype(np.float32)
        tensor.data_type, tensor.raw_data = TensorProto.FLOAT, values.tobytes()
        tensor.ClearField("double_data")
        tensor.ClearField("int32_data")
    if np.isnan(values).any():
        raise InputError(
            f"The weights {quoted(tensor.name)} contain NaN: training probably diverged. Export an earlier epoch."
        )


def _declare_float32(model: ModelProto) -> None:
    for graph in _graphs(model.graph):
        graph.ClearField("value_info")
        for value in (*graph.input, *graph.output):
            if value.type.tensor_type.elem_type in OTHER_FLOATS:
                value.type.tensor_type.elem_type = TensorProto.FLOAT
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            if attribute.name in ("to", "dtype", "stash_type") and attribute.i in OTHER_FLOATS:
                attribute.i = TensorProto.FLOAT


def _spell_out_bernoulli(model: ModelProto) -> None:
    """Rewrite the draw as a comparison with uniform noise, which the check against onnxruntime can hold still."""
    for graph in _graphs(model.graph):
        for index in reversed([index for index, node in enumerate(graph.node) if node.op_type == "Bernoulli"]):
            node = graph.node.pop(index)
            noise, hit = (f"{list(node.output)}/{step}" for step in ("noise", "hit"))
            dtype = next((attribute.i for attribute in node.attribute if attribute.name == "dtype"), TensorProto.FLOAT)
            graph.node.insert(index, NodeProto(op_type="RandomUniformLike", input=node.input, output=[noise]))
            graph.node.insert(index + 1, NodeProto(op_type="Less", input=[noise, *node.input], output=[hit]))
            graph.node.insert(index + 2, helper.make_node("Cast", [hit], node.output, to=dtype))
