"""Run a graph description with torch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.graph_description import INPUT, GraphDescription, Node
from lcabench.benchmark.models.operators import OPERATORS


class Call(NamedTuple):
    """A node, or something faster that stands for several."""

    inputs: tuple[str | None, ...]
    outputs: tuple[str, ...]
    function: Callable[[list[Tensor | None]], tuple[Tensor, ...]]

    @classmethod
    def of(cls, node: Node) -> "Call":
        return cls(node.inputs, node.outputs, partial(apply, node))


class CallSequence:
    """Calls in running order. Each value is let go after its last reader."""

    def __init__(self, calls: Sequence[Call], output: str) -> None:
        self.calls, self.output = calls, output
        last_reader = {name: index for index, call in enumerate(calls) for name in call.inputs if name}
        last_reader.pop(output, None)
        self._spent: list[list[str]] = [[] for _ in calls]
        for name, index in last_reader.items():
            self._spent[index].append(name)

    def run(self, values: dict[str, Tensor]) -> Tensor:
        for call, spent in zip(self.calls, self._spent, strict=True):
            results = call.function([values[name] if name else None for name in call.inputs])
            values.update(zip(call.outputs, results, strict=False))
            for name in spent:
                del values[name]
        return values[self.output]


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
        self.schedule = CallSequence([Call.of(node) for node in description.nodes], description.output)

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
        return self.schedule.run({INPUT: x, **dict(self.named_parameters()), **dict(self.named_buffers())})


def apply(node: Node, inputs: list[Tensor | None]) -> tuple[Tensor, ...]:
    results = OPERATORS[node.operator].function(*inputs, **node.attributes)
    return (results,) if isinstance(results, Tensor) else tuple(results)
