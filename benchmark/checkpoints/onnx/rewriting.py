"""A converted graph, and the changes that make it better to evaluate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from lcabench.benchmark.models.graph import GraphNetwork
from lcabench.benchmark.models.graph_description import GraphDescription, Node

_BROADCASTING = {"Add", "Concat", "Div", "Mul", "Sub", "Where"}


@dataclass(frozen=True)
class Graph:
    description: GraphDescription
    tensors: dict[str, Tensor]

    @classmethod
    def of(cls, nodes: Sequence[Node], tensors: dict[str, Tensor], output: str, **fields: Any) -> Self:
        """Keep only the nodes and tensors that `output` needs."""
        needed: set[str | None] = {output}
        kept = []
        for node in reversed(nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        tensors = {name: tensor for name, tensor in tensors.items() if name in needed}
        specs = {
            name: {"shape": tuple(tensor.shape), "dtype": str(tensor.dtype).removeprefix("torch.")}
            for name, tensor in tensors.items()
        }
        description = GraphDescription.model_validate(
            {**fields, "nodes": kept[::-1], "tensors": specs, "output": output}
        )
        return cls(description, tensors)

    def changed(self, **changes: Any) -> Self:
        return self.of(**{**dict(self.description), "tensors": self.tensors, **changes})

    def network(self) -> GraphNetwork:
        with torch.device("meta"):
            network = GraphNetwork(self.description)
        network.load_state_dict(self.tensors, assign=True)
        return network


def without_softmax(graph: Graph) -> Graph:
    """Drop a final softmax. It changes no answer, and once it saturates it hides the gradient from an attack."""
    last = graph.description.nodes[-1]
    return graph.changed(output=last.inputs[0]) if last.operator == "Softmax" else graph


def for_one_sample(graph: Graph) -> Graph:
    """A guess at the same graph for batches of one, which never need padding. The caller must check it."""
    batch, tensors, nodes = graph.description.batch, dict(graph.tensors), []
    for node in graph.description.nodes:
        if isinstance(shape := node.attributes.get("shape"), list):
            # A reshape may have moved the batch or merged it into another axis.
            axes = range(len(shape)) if node.operator == "Reshape" else range(len(shape[:1]))
            axis = next((axis for axis in axes if shape[axis] % batch == 0), None)
            shape = [size // batch if index == axis else size for index, size in enumerate(shape)]
            node = node.model_copy(update={"attributes": {**node.attributes, "shape": shape}})
        for name in graph.tensors.keys() & node.inputs if node.operator in _BROADCASTING else ():
            rows = graph.tensors[name]
            if rows.shape[:1] == (batch,) and (rows == rows[0]).all():  # such as a transformer's class token
                tensors[name] = rows[:1].clone()
        nodes.append(node)
    return graph.changed(nodes=nodes, tensors=tensors, batch=1)
