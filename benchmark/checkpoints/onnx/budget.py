"""Refuse a node that is too large before it runs: a few bytes of graph can ask for terabytes."""

import math
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper
from torch import Tensor

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.operators.table import DTYPES

MAX_RESULT_A_SAMPLE = 2**24  # elements of one result: 256 channels of 256x256
MAX_RESULT = 2**28
MAX_CONSTANTS = 2**26  # elements computed from constants alone, beside four times the file's weights
MAX_VALUES_A_SAMPLE = 2**28  # elements of all results
MAX_WORK_A_SAMPLE = 2 * 10**11  # multiply-adds: five times a WideResNet-70-16
MAX_WORK_A_BATCH = 2 * 10**12
_WORK_A_VALUE = 50  # writing a value to memory takes about as long as this many multiply-adds
_SHAPE_ELEMENTS = 1024  # constants up to this size may decide a shape
_TYPE_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}


class TooLargeError(InputError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"The ONNX graph is too large: {reason}. Submit a smaller model, exported with batch size 1.")


class Allowance:
    def __init__(self, opset: int, batch: int, weights: int) -> None:
        self._work = self._values = 0
        self._opset = opset
        self._max_work = min(MAX_WORK_A_SAMPLE * batch, MAX_WORK_A_BATCH)
        self._constants_left = MAX_CONSTANTS + 4 * weights
        self._max_values = MAX_VALUES_A_SAMPLE * batch
        self._max_result = min(MAX_RESULT_A_SAMPLE * batch, MAX_RESULT)

    @property
    def cost(self) -> int:
        """The multiply-adds of the nodes so far."""
        return self._work + _WORK_A_VALUE * self._values

    def charge(self, node: NodeProto, inputs: Mapping[str, Tensor], constants: Mapping[str, Tensor]) -> None:
        """`constants` are those of the inputs that do not depend on the image."""
        size = self._result_size(node, inputs, constants)
        if len(constants) == len(inputs) and not node.op_type.startswith("Random"):
            self._constants_left -= size
        elif size <= self._max_result:
            self._values += size
        else:
            raise TooLargeError(f"one {node.op_type} node makes more than {self._max_result:,} values")
        if self._constants_left < 0 or self._values > self._max_values:
            raise TooLargeError(f"its results would not fit in memory after {node.op_type}")
        self._work += _work(node, [inputs[name] for name in node.input if name], size)
        if self._work > self._max_work:
            raise TooLargeError(f"one pass takes more than {self._max_work:,} multiply-adds")

    def _result_size(self, node: NodeProto, inputs: Mapping[str, Tensor], constants: Mapping[str, Tensor]) -> int:
        schema = onnx.defs.get_schema(node.op_type, self._opset)
        if node.op_type == "Einsum":
            return _einsum_terms(node, [inputs[name] for name in node.input], only_result=True)
        if node.op_type in ("GreaterOrEqual", "LessOrEqual"):
            return math.prod(np.broadcast_shapes(*(tensor.shape for tensor in inputs.values())))
        if not schema.has_type_and_shape_inference_function or node.op_type in ("Reshape", "Slice", "Squeeze"):
            return inputs[node.input[0]].numel()
        types = {name: helper.make_tensor_type_proto(_TYPE_NUMBERS[x.dtype], x.shape) for name, x in inputs.items()}
        data = {
            name: numpy_helper.from_array(x.numpy()) for name, x in constants.items() if x.numel() <= _SHAPE_ELEMENTS
        }
        results = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
        first = results[node.output[0]].tensor_type
        if not first.HasField("shape") or not all(size.HasField("dim_value") for size in first.shape.dim):
            raise ValueError("the shape of its result cannot be determined")
        return math.prod(abs(size.dim_value) for size in first.shape.dim)


def _work(node: NodeProto, inputs: list[Tensor], size: int) -> int:
    match node.op_type:
        case "Conv":
            return size * math.prod(inputs[1].shape[1:])
        case "ConvTranspose":
            return inputs[0].numel() * math.prod(inputs[1].shape[1:])
        case "MatMul":
            return size * inputs[0].shape[-1]
        case "Gemm":
            return math.isqrt(size * inputs[0].numel() * inputs[1].numel())
        case "MaxPool" | "AveragePool":
            return size * abs(math.prod(helper.get_node_attr_value(node, "kernel_shape")))
        case "Attention":
            return 2 * size * inputs[1].shape[-2]
        case "Einsum":
            return _einsum_terms(node, inputs, only_result=False)
        case _:
            return size


def _einsum_terms(node: NodeProto, inputs: list[Tensor], *, only_result: bool) -> int:
    """An upper bound on the size of the result, or on the products summed for all of it."""
    equation = helper.get_node_attr_value(node, "equation").decode().replace(" ", "")
    terms, arrow, result = equation.partition("->")
    sizes: dict[str, int] = {}
    for term, tensor in zip(terms.split(","), inputs, strict=True):
        head, _, tail = term.partition("...")
        unnamed = [f".{index}" for index in range(tensor.ndim - len(head) - len(tail))]
        for letter, size in zip([*head, *unnamed[::-1], *tail], tensor.shape, strict=True):
            sizes[letter] = max(size, sizes.get(letter, 0))
    summed = {
        letter for letter in sizes if letter[0] != "." and (letter not in result if arrow else terms.count(letter) > 1)
    }
    return math.prod(size for letter, size in sizes.items() if not (only_result and letter in summed))
