"""Convert an ONNX model by running it once.

Whatever does not depend on the image, shapes included, is computed now and becomes a tensor or an attribute. The nodes
that remain read the same in every opset, and all values get fresh names.
"""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import count
from typing import Any

import onnx
import torch
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor

from lcabench.benchmark.checkpoints.onnx.budget import Allowance
from lcabench.benchmark.checkpoints.onnx.reading import all_nodes, opset, quoted
from lcabench.benchmark.checkpoints.onnx.rewriting import Graph
from lcabench.benchmark.checkpoints.onnx.signature import Entrance, choose_output
from lcabench.benchmark.data.tracks import Track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.graph import apply
from lcabench.benchmark.models.graph_description import INPUT, MAX_NODES, Node
from lcabench.benchmark.models.operators import OPERATORS
from lcabench.benchmark.models.operators.table import DTYPES

# What torch, NumPy and onnx raise for a node that makes no sense.
FAILURES = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError),
    *(onnx.checker.ValidationError, onnx.defs.SchemaError, onnx.shape_inference.InferenceError),
)
_STATIC = {"ConstantOfShape": ("shape",), "Range": ("start", "limit", "delta")}  # all of their inputs
_LARGEST = torch.finfo(torch.float32).max


@dataclass(frozen=True)
class Conversion:
    graph: Graph
    output: str  # the ONNX name of the logits
    cost: int  # of one sample, in multiply-adds


class _NodeError(InputError):
    """A node cannot run, which may be the fault of the batch size."""


@dataclass(frozen=True)
class _Value:
    name: str
    example: Tensor
    constant: bool


def convert(model: ModelProto, entrance: Entrance, track: Track) -> Conversion:
    with torch.no_grad(), torch.random.fork_rng([]):
        try:
            return _Converter(model, entrance.batch or 1).run(entrance, track)
        except _NodeError:
            if entrance.batch:
                raise
            return _Converter(model, 2).run(entrance, track)  # a bare squeeze() loses the axis of a batch of one


class _Converter:
    def __init__(self, model: ModelProto, batch: int) -> None:
        self.model, self.batch, self.opset = model, batch, opset(model)
        self.budget = Allowance(self.opset, batch, sum(math.prod(tensor.dims) for tensor in model.graph.initializer))
        self.values: dict[str, _Value] = {}
        self.tensors: dict[str, Tensor] = {}
        self.nodes: list[Node] = []
        self.names = (f"v{number}" for number in count(1))
        self.reads_left = Counter(name for node in all_nodes(model) for name in node.input if name)

    def run(self, entrance: Entrance, track: Track) -> Conversion:
        self.image = x = _Value(INPUT, torch.full((self.batch, *track.shape), 0.5), constant=False)
        if list(entrance.order) != sorted(entrance.order):
            (x,) = self._emit("Transpose", [x], {"perm": list(entrance.order)})
        if x.example.shape[1:] != entrance.shape:
            (x,) = self._emit("Reshape", [x], {"shape": [self.batch, *entrance.shape]})
        self.values[entrance.name] = x
        outputs = dict(
            zip((value.name for value in self.model.graph.output), self._graph(self.model.graph), strict=True)
        )
        output = choose_output({name: value.example for name, value in outputs.items()}, self.batch, track)
        graph = Graph.of(
            self.nodes,
            self.tensors,
            outputs[output].name,
            producer=f"{self.model.producer_name} {self.model.producer_version}".strip()[:100],
            shape=track.shape,
            classes=len(track.classes),
            batch=self.batch,
        )
        if not any(INPUT in node.inputs for node in graph.description.nodes):
            raise InputError("The ONNX graph's output does not depend on its input. Export the model again.")
        # Safetensors stores neither views nor tensors that share memory.
        graph.tensors.update(
            {name: x.clone(memory_format=torch.contiguous_format) for name, x in graph.tensors.items()}
        )
        return Conversion(graph, output, self.budget.cost // self.batch)

    def _graph(self, graph: GraphProto) -> list[_Value]:
        self.values.update({tensor.name: self._constant(_tensor(tensor)) for tensor in graph.initializer})
        outputs = [value.name for value in graph.output]
        self.reads_left.update(outputs)
        for node in graph.node:
            try:
                self.values.update(zip(node.output, self._node(node), strict=False))
            except InputError:
                raise
            except FAILURES as error:
                reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
                raise _NodeError(
                    f"The ONNX graph's {node.op_type} node {quoted(node.name)} cannot be run: {reason}. "
                    "Export the model again with batch size 1, or call lcabench.evaluate on the module in Python."
                ) from error
            for name in filter(None, node.input):
                self.reads_left[name] -= 1
                if not self.reads_left[name]:
                    del self.values[name]
        return [self._read(name) for name in outputs]

    def _read(self, name: str) -> _Value:
        if name not in self.values:
            raise InputError(f"Nothing in the ONNX graph computes {quoted(name)} before it is used. Export it again.")
        return self.values[name]

    def _node(self, node: NodeProto) -> list[_Value]:
        operator, attributes = node.op_type, {item.name: _attribute(item) for item in node.attribute}
        inputs = [self._read(name) if name else None for name in node.input]
        given = [value for value in inputs if value]
        if _is_training(node, attributes, inputs):
            raise InputError(
                f"The ONNX graph's {operator} is in training mode, so an answer would depend on chance or on the "
                "other images in the batch. Call model.eval() and export it again."
            )
        match operator:
            case "Identity" | "Dropout":
                return given[:1]
            case "Cast" if DTYPES.get(attributes["to"]) == given[0].example.dtype:
                return given[:1]
            case "Constant":
                (value,) = attributes.values()
                return [self._constant(torch.as_tensor(value))]
            case "Shape":
                sizes = given[0].example.shape[attributes.get("start") : attributes.get("end")]
                return [self._constant(torch.tensor(sizes, dtype=torch.int64))]
            case "Size":
                return [self._constant(torch.tensor(given[0].example.numel()))]
            case "If":  # exporters write one wherever the code looks at a shape
                return self._graph(attributes["then_branch" if _fixed(given[0], operator)[0] else "else_branch"])

        operator, inputs, attributes = self._modernise(node, inputs, attributes)
        examples = {name: self.values[name].example for name in node.input if name}
        self.budget.charge(node, examples, {name: x for name, x in examples.items() if self.values[name].constant})
        match operator:
            case "ConstantOfShape":
                fill = attributes.get("value", torch.zeros(1)).reshape(())
                return [self._constant(fill.expand(attributes["shape"]))]
            case "Range":
                bounds = [attributes[name][0] for name in _STATIC["Range"]]
                return [self._constant(torch.arange(*bounds, dtype=given[0].example.dtype))]
        return self._emit(operator, inputs, attributes, len(node.output))

    def _modernise(
        self, node: NodeProto, inputs: list[_Value | None], attributes: dict[str, Any]
    ) -> tuple[str, list[_Value | None], dict[str, Any]]:
        """The node in the one form that the operator table knows."""
        operator = node.op_type
        if operator == "Upsample" or (operator == "Resize" and self.opset < 11):
            operator, inputs = "Resize", [inputs[0], None, *inputs[1:]]
            attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        elif operator in ("Softmax", "LogSoftmax") and self.opset < 13:
            attributes = {"axis": 1, "flatten": 1} | attributes
        elif operator == "Clip" and all(bound.constant for bound in inputs[1:] if bound):  # faster with numbers
            attributes |= {key: _fixed(x, operator)[0] for key, x in zip(("min", "max"), inputs[1:], strict=False) if x}
            inputs = inputs[:1]
        elif operator == "Split":
            attributes["num_outputs"] = len(node.output)
        elif operator.startswith("Random"):
            attributes = {key: value for key, value in attributes.items() if key not in ("seed", "dtype")}
            if operator.endswith("Like"):
                attributes["shape"] = list(self._read(node.input[0]).example.shape)
            return operator.removesuffix("Like"), [self.image], attributes

        static, kept = (_STATIC[operator], 0) if operator in _STATIC else (OPERATORS[operator].static, 1)
        if static:
            attributes |= {key: _fixed(x, operator) for key, x in zip(static, inputs[kept:], strict=False) if x}
            inputs = inputs[:kept]
        return operator, inputs, attributes

    def _emit(
        self, operator: str, inputs: list[_Value | None], attributes: dict[str, Any], outputs: int = 1
    ) -> list[_Value]:
        names = tuple(value.name if value else None for value in inputs)
        node = Node(operator=operator, inputs=names, outputs=(INPUT,), attributes=attributes)
        results = apply(node, [value.example if value else None for value in inputs])[:outputs]
        if all(value.constant for value in inputs if value):
            return [self._constant(result) for result in results]
        if operator == "Reshape":  # spelled out, so that the batch can be found in it
            attributes = {"shape": list(results[0].shape), "allowzero": 1}
        values = [_Value(next(self.names), result, constant=False) for result in results]
        self.nodes.append(
            Node(operator=operator, inputs=names, outputs=tuple(x.name for x in values), attributes=attributes)
        )
        return values

    def _constant(self, tensor: Tensor) -> _Value:
        value = _Value(next(self.names), tensor, constant=True)
        self.tensors[value.name] = tensor
        return value


def _is_training(node: NodeProto, attributes: dict[str, Any], inputs: list[_Value | None]) -> bool:
    if node.op_type == "BatchNormalization":
        return bool(attributes.get("training_mode")) or any(node.output[1:])
    return (
        node.op_type == "Dropout"
        and len(inputs) == 3
        and all(x.example.all() for x in inputs[1:] if x)
        and bool(inputs[2])
    )


def _fixed(value: _Value, operator: str) -> list[Any]:
    if not value.constant:
        raise InputError(
            f"The ONNX graph's {operator} node takes a shape or a branch from the image's content. "
            "Export a model that does the same steps for every image, or call lcabench.evaluate on it in Python."
        )
    if value.example.numel() > MAX_NODES:
        raise ValueError("a list of sizes is too long")
    return [_finite(number) for number in value.example.flatten().tolist()]


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        return _tensor(value)
    return value.decode() if isinstance(value, bytes) else _finite(value)


def _finite(value: Any) -> Any:
    """A description is JSON, which has no infinity."""
    return math.copysign(_LARGEST, value) if isinstance(value, float) and math.isinf(value) else value


def _tensor(tensor: TensorProto) -> Tensor:
    return torch.from_numpy(numpy_helper.to_array(tensor).copy())
