"""Run a graph description with torch."""

import torch
from torch import Tensor, nn

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.graph_description import INPUT, GraphDescription, Node
from lcabench.benchmark.models.operators import OPERATORS


class GraphNetwork(nn.Module):
    """From channels-first input of any batch size to logits. Its state_dict is the graph's tensors.

    The nodes are written for one fixed batch size, usually 1. `vmap` runs them once for the whole batch, with the
    kernels that a batched network would use, and keeps the samples apart whatever the nodes do.
    """

    def __init__(self, description: GraphDescription) -> None:
        super().__init__()
        if unknown := {node.operator for node in description.nodes} - OPERATORS.keys():
            raise InputError(f"The graph uses the unknown operator {min(unknown)[:40]!r}. Export the model again.")
        self.description = description
        for name, spec in description.tensors.items():
            tensor = torch.zeros(spec.shape, dtype=getattr(torch, spec.dtype))
            if tensor.is_floating_point():
                self.register_parameter(name, nn.Parameter(tensor, requires_grad=False))
            else:
                self.register_buffer(name, tensor)
        last_reader = {name: index for index, node in enumerate(description.nodes) for name in node.inputs if name}
        last_reader.pop(description.output, None)
        self._spent: list[list[str]] = [[] for _ in description.nodes]
        for name, index in last_reader.items():
            self._spent[index].append(name)

    def forward(self, x: Tensor) -> Tensor:
        count, batch = len(x), self.description.batch
        if count == 0:
            return x.new_zeros(0, self.description.classes)
        if missing := -count % batch:
            x = torch.cat([x, x[:1].detach().expand(missing, *x.shape[1:])])
        logits: Tensor = torch.vmap(self._run, randomness="different")(x.unflatten(0, (-1, batch)))
        logits = logits.reshape(len(x), self.description.classes)[:count]
        if x.requires_grad and not logits.requires_grad:
            # A cast to integers cuts the tape. It is a step function like Round, so its gradient is zero too.
            logits = logits + 0 * x[:count].flatten(1)[:, :1]
        return logits

    def _run(self, x: Tensor) -> Tensor:
        values: dict[str, Tensor] = {INPUT: x, **dict(self.named_parameters()), **dict(self.named_buffers())}
        for node, spent in zip(self.description.nodes, self._spent, strict=True):
            results = apply(node, [values[name] if name else None for name in node.inputs])
            values.update(zip(node.outputs, results, strict=False))
            for name in spent:
                del values[name]
        return values[self.description.output]


def apply(node: Node, inputs: list[Tensor | None]) -> tuple[Tensor, ...]:
    results = OPERATORS[node.operator].function(*inputs, **node.attributes)
    return (results,) if isinstance(results, Tensor) else tuple(results)
