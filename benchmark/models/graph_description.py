"""A network given as a list of operators: what is kept of an ONNX file, beside its tensors."""

import math
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, NonNegativeInt, StringConstraints, model_validator

MAX_NODES = 20_000
MAX_BATCH = 1024
MAX_WEIGHTS = 500_000_000  # elements in all; as float32 they fit in one protobuf message
INPUT = "v0"

Name = Annotated[str, StringConstraints(pattern=r"^v\d{1,9}$")]
Number = int | FiniteFloat
Attribute = Number | str | list[Number]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class TensorSpec(_Frozen):
    shape: tuple[NonNegativeInt, ...]
    dtype: Literal["float32", "int64", "int32", "int16", "int8", "uint8", "bool"]


class Node(_Frozen):
    operator: str
    inputs: tuple[Name | None, ...]  # None leaves an optional input out
    outputs: tuple[Name, ...] = Field(min_length=1)
    attributes: dict[str, Attribute] = {}


class GraphDescription(_Frozen):
    """Nodes in running order, from `INPUT` (channels first) to the logits. Every shape in it is fixed."""

    kind: Literal["onnx"] = "onnx"
    producer: str = Field("", max_length=100)
    shape: tuple[NonNegativeInt, ...]  # of one sample
    classes: NonNegativeInt
    batch: int = Field(1, ge=1, le=MAX_BATCH)  # the samples that one pass over the nodes takes
    tensors: dict[Name, TensorSpec]
    nodes: tuple[Node, ...] = Field(max_length=MAX_NODES)
    output: Name

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(math.prod(tensor.shape) for tensor in self.tensors.values()) > MAX_WEIGHTS:
            raise ValueError(f"the graph has more than {MAX_WEIGHTS:,} weights")
        known = {None, INPUT, *self.tensors}
        for node in self.nodes:
            if not known.issuperset(node.inputs) or not known.isdisjoint(node.outputs):
                raise ValueError(f"a {node.operator} node reads a value that is missing, or overwrites one")
            known.update(node.outputs)
        if self.output not in known:
            raise ValueError("no node computes the output")
        return self
