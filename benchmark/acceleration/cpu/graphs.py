"""Finds the parts of an ONNX graph that the kernels can run, and puts programs in their place."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lcabench.benchmark.acceleration.cpu import layers
from lcabench.benchmark.acceleration.cpu.layers import Layer, Shape, UnsupportedError, require
from lcabench.benchmark.acceleration.cpu.program import Program, pays
from lcabench.benchmark.models.graph import Call, CallSequence, GraphNetwork
from lcabench.benchmark.models.graph_description import INPUT, Node

LONGEST_BRANCH = 64  # nodes to read while waiting for branches to join; it keeps the search linear in the graph's size
LEAST_PRODUCTS = 1_000_000  # for each sample, to repay the call out of `vmap`

Values = dict[str, Tensor]


class _Region(NamedTuple):
    """Consecutive nodes that read one computed value and leave one behind."""

    length: int
    output: Layer


def read(network: GraphNetwork, x: Layer) -> Layer:
    """The whole graph as layers."""
    nodes = network.description.nodes
    require(
        nodes
        and not x.flat
        and x.shape == network.description.shape
        and nodes[-1].outputs[0] == network.description.output
    )
    region = _Reader(network).longest_region(0, INPUT, x)
    if region is None or region.length < len(nodes) or not region.output.flat:
        raise UnsupportedError
    return region.output


def accelerate(network: GraphNetwork) -> None:
    """Give each region that gains to a program, in place."""
    reader, batch = _Reader(network), network.description.batch
    calls: list[Call] = []
    start = 0
    while start < len(reader.nodes):
        entry = next(iter(reader.nodes[start].inputs), None) or ""
        shape = reader.shapes.get(entry, ())
        holds_images = len(shape) == 4 and shape[0] == batch
        region = reader.longest_region(start, entry, Layer(shape[1:])) if holds_images else None
        span = network.schedule.calls[start : start + (region.length if region else 1)]
        start += len(span)
        if region and pays(region.output) and layers.products(region.output) >= LEAST_PRODUCTS:
            original = partial(_run_batched, CallSequence(span, span[-1].outputs[0]), reader.constants, entry, batch)
            span = [Call((entry,), span[-1].outputs, partial(_leave_vmap, Program(region.output, original)))]
        calls += span
    network.schedule = CallSequence(calls, network.schedule.output)


def _run_batched(schedule: CallSequence, constants: Values, entry: str, batch: int, x: Tensor) -> Tensor:
    output: Tensor = torch.vmap(lambda part: schedule.run({**constants, entry: part}))(x.unflatten(0, (-1, batch)))
    return output.flatten(0, 1)


def _leave_vmap(program: Program, inputs: list[Tensor | None]) -> tuple[Tensor, ...]:
    return (_WholeBatch.apply(*inputs, program),)


class _WholeBatch(torch.autograd.Function):
    """Under `vmap`, gives a program all the samples at once."""

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """The program records its own gradient."""

    @staticmethod
    def vmap(info: Any, axes: Sequence[int], x: Tensor, program: Program) -> tuple[Tensor, int]:
        output = program(x.movedim(axes[0], 0).flatten(0, 1))
        return output.unflatten(0, (info.batch_size, -1)), 0


class _Reader:
    def __init__(self, network: GraphNetwork) -> None:
        graph = network.description
        self.nodes = graph.nodes
        self.constants: Values = dict(network.state_dict())
        self.readers = Counter([graph.output, *(name for node in graph.nodes for name in node.inputs)])
        self.shapes: dict[str, Shape] = {INPUT: (graph.batch, *graph.shape)}  # of what depends on the input
        noting = [call._replace(function=partial(self._note_shapes, call)) for call in network.schedule.calls]
        CallSequence(noting, graph.output).run({**self.constants, INPUT: torch.zeros(self.shapes[INPUT])})

    def longest_region(self, start: int, entry: str, x: Layer) -> _Region | None:
        values = {entry: layers.share(x) if self.readers[entry] > 1 else x}
        unread: Counter[str | None] = Counter()
        stop, output = start, None
        with suppress(UnsupportedError):
            for index in range(start, len(self.nodes)):
                node = self.nodes[index]
                require(index - stop < LONGEST_BRANCH)
                name, layer = node.outputs[0], self._read(node, values)
                values[name] = layers.share(layer) if self.readers[name] > 1 else layer
                unread -= Counter(node.inputs)
                if not unread:
                    stop, output = index + 1, layer
                unread[name] = self.readers[name]
        return _Region(stop - start, output) if output else None

    def _note_shapes(self, call: Call, inputs: list[Tensor | None]) -> tuple[Tensor, ...]:
        results = call.function(inputs)
        if not self.shapes.keys().isdisjoint(call.inputs):
            self.shapes.update(zip(call.outputs, (tuple(result.shape) for result in results), strict=False))
        return results

    def _read(self, node: Node, values: dict[str, Layer]) -> Layer:
        require(node.operator in _READERS and node.inputs[0] in values and len(node.outputs) == 1)
        require(all(name is None or name in values or name in self.constants for name in node.inputs))
        operands = [values.get(name) or self.constants[name] if name else None for name in node.inputs]
        require(node.operator == "Add" or not any(isinstance(each, Layer) for each in operands[1:]))
        layer = _READERS[node.operator](*operands, **node.attributes)
        # This also settles what the readers leave unchecked, such as the axis of a Flatten.
        shape = (prod(layer.shape),) if layer.flat else layer.shape
        require(self.shapes.get(node.outputs[0]) == (self.shapes[str(node.inputs[0])][0], *shape))
        return layer


def _conv(x: Layer, weight: Tensor, bias: Tensor | None = None, *, group: int = 1, **window: Any) -> Layer:
    return layers.convolve(x, weight, bias, *_stride_and_padding(**window), group)


def _average_pool(x: Layer, *, kernel_shape: Sequence[int], **window: Any) -> Layer:
    stride, padding = _stride_and_padding(**window)
    require(not any(padding))
    return layers.average(x, kernel_shape, stride)


def _stride_and_padding(
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    dilations: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    **_: Any,
) -> tuple[Sequence[int], Sequence[int]]:
    require(set(dilations) <= {1} and not auto_pad.startswith("SAME"))
    return strides or (1, 1), pads or (0, 0, 0, 0)


def _global_pool(x: Layer) -> Layer:
    return layers.average(x, x.shape[1:], (1, 1))


def _reduce_mean(x: Layer, *, axes: Sequence[int] = (), keepdims: int = 1, **_: Any) -> Layer:
    require({axis % 4 for axis in axes} == {2, 3})
    return _global_pool(x) if keepdims else layers.flatten(_global_pool(x))


def _batch_norm(x: Layer, *constants: Tensor, epsilon: float = 1e-5, **_: Any) -> Layer:
    scale, shift, mean, variance = constants
    return layers.normalise(x, mean, variance + epsilon, scale, shift)


def _gemm(x: Layer, weight: Tensor, bias: Tensor | None = None, **attributes: Any) -> Layer:
    require(not attributes.get("transA"))
    layer = layers.linear(x, attributes.get("alpha", 1) * (weight if attributes.get("transB") else weight.T), None)
    return layer if bias is None else _affine(layer, 1.0, attributes.get("beta", 1) * bias)


def _affine(x: Layer, scale: Tensor | float, shift: Tensor | float) -> Layer:
    """With constants that are one number, or one for each channel."""
    shape = (1, x.shape[0]) if x.flat else (1, x.shape[0], 1, 1)
    constants = [torch.as_tensor(each) for each in (scale, shift)]
    require(not x.flat or x.shape[1:] == (1, 1))
    padded = [(1,) * (len(shape) - each.ndim) + each.shape for each in constants]
    require(all(each in (shape, (1,) * len(shape)) for each in padded))
    return layers.rescale(x, *(each.expand(shape).flatten() for each in constants))


_READERS: dict[str, Callable[..., Layer]] = {
    "Add": lambda x, y: layers.add(x, y) if isinstance(y, Layer) else _affine(x, 1.0, y),
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Conv": _conv,
    "Div": lambda x, y: _affine(x, 1 / y, 0.0),
    "Flatten": lambda x, **_: layers.flatten(x),
    "Gemm": _gemm,
    "GlobalAveragePool": _global_pool,
    "Mul": lambda x, y: _affine(x, y, 0.0),
    "ReduceMean": _reduce_mean,
    "Relu": layers.relu,
    "Reshape": lambda x, **_: layers.flatten(x),
    "Sub": lambda x, y: _affine(x, 1.0, -y),
}
