"""A network as a graph of one kind of layer, `relu(filter(source) + bias + residual)`, and its input gradient.

Each operation fuses with the layer before it where it can.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from math import prod

import torch
from torch import Tensor

Shape = tuple[int, ...]  # channels, height, width

MAX_TABLE = 2**22  # taps times pixels, in one layer
LEAST_CHANNELS = 8  # of a map that a linear layer reads; with fewer, its gradient would leave most lanes idle
MAX_PHASES = 1024  # of a stride; each is a step of the gradient


class UnsupportedError(Exception):
    """This part of a model has to stay with torch."""


def require(condition: object) -> None:
    if not condition:
        raise UnsupportedError


@dataclass(frozen=True, eq=False)
class Filter:
    weight: Tensor  # (outputs, inputs, height, width), with one input if depthwise
    stride: Sequence[int] = (1, 1)
    padding: Sequence[int] = (0, 0)  # above and to the left; the layer's shape implies the rest
    depthwise: bool = False
    transposed: bool = False

    def adjoint(self) -> "Filter":
        weight = self.weight if self.depthwise else self.weight.transpose(0, 1)
        return replace(self, weight=weight, transposed=not self.transposed)


@dataclass(frozen=True, eq=False, repr=False)
class Layer:
    shape: Shape
    source: "Layer | None" = None  # the input has none
    filter: Filter = field(default_factory=lambda: Filter(torch.empty(0)))
    bias: Tensor | float = 0.0
    residual: "Layer | None" = None
    relu: bool = False
    gate: "Layer | None" = None  # in a gradient: zero wherever this layer's ReLU was shut
    shared: bool = False  # it has several readers, so none of them may fuse with it
    flat: bool = False  # torch sees it as a vector

    @property
    def operands(self) -> list["Layer"]:
        return [layer for layer in (self.source, self.residual) if layer]

    @property
    def is_open(self) -> bool:
        """Whether a ReLU or a gate can still join it."""
        return self.source is not None and not (self.shared or self.relu or self.gate)


def share(x: Layer) -> Layer:
    return x if x.shared or x.source is None else replace(x, shared=True)


def convolve(
    x: Layer, weight: Tensor, bias: Tensor | None, stride: Sequence[int], padding: Sequence[int], groups: int = 1
) -> Layer:
    """`padding` is top, left, bottom, right."""
    outputs, inputs, *kernel = weight.shape
    require(not x.flat and weight.dtype == torch.float32 and len(kernel) == 2 and min(padding) >= 0)
    require(inputs * groups == x.shape[0] and (groups == 1 or groups == outputs == x.shape[0]))
    spans = [x.shape[1 + axis] + padding[axis] + padding[2 + axis] for axis in range(2)]
    sides = [(span - size) // step + 1 for span, size, step in zip(spans, kernel, stride, strict=True)]
    require(min(sides) > 0)
    # A window that never moves may have any stride. With this one, its gradient visits no padding.
    stride = [size if side == 1 else step for side, size, step in zip(sides, kernel, stride, strict=True)]
    require(prod(kernel) * prod(spans) <= MAX_TABLE * prod(stride) and prod(stride) <= MAX_PHASES)
    return Layer((outputs, *sides), x, Filter(weight, stride, padding[:2], groups > 1), _or_zero(bias))


def flatten(x: Layer) -> Layer:
    return replace(x if x.source and not x.shared else _copy(x), flat=True)


def linear(x: Layer, weight: Tensor, bias: Tensor | None) -> Layer:
    require(x.flat and weight.dtype == torch.float32 and prod(x.shape[1:]) <= MAX_PHASES)
    require(x.shape[0] >= LEAST_CHANNELS or x.shape[1:] == (1, 1))
    return Layer((len(weight), 1, 1), x, Filter(weight.unflatten(1, x.shape), x.shape[1:]), _or_zero(bias), flat=True)


def average(x: Layer, window: Sequence[int], stride: Sequence[int]) -> Layer:
    weight = torch.full((x.shape[0], 1, *window), 1 / (window[0] * window[1]))
    return convolve(x, weight, None, stride, (0, 0, 0, 0), groups=x.shape[0])


def pad_channels(x: Layer, before: int, after: int) -> Layer:
    require(min(before, after) >= 0)
    weight = torch.nn.functional.pad(torch.eye(x.shape[0]), (0, 0, before, after))
    return convolve(x, weight[..., None, None], None, (1, 1), (0, 0, 0, 0))


def rescale(x: Layer, scale: Tensor, shift: Tensor) -> Layer:
    """`x * scale + shift`, with a value of each for every channel."""
    require(scale.shape == shift.shape == x.shape[:1] and scale.dtype == shift.dtype == torch.float32)
    x = x if x.is_open and not x.residual else _copy(x)
    weight = x.filter.weight * scale.view(-1, 1, 1, 1)
    return replace(x, filter=replace(x.filter, weight=weight), bias=x.bias * scale + shift)


def normalise(x: Layer, mean: Tensor, variance: Tensor, scale: Tensor | None, shift: Tensor | None) -> Layer:
    factor = variance.rsqrt() * (1.0 if scale is None else scale)
    return rescale(x, factor, _or_zero(shift) - mean * factor)


def add(x: Layer, y: Layer) -> Layer:
    require(x.shape == y.shape and x.flat == y.flat)
    for host, guest in ((x, y), (y, x)):
        if host.is_open and not host.residual:
            return replace(host, residual=guest)
    return replace(_copy(x), residual=y)


def relu(x: Layer) -> Layer:
    return replace(x if x.is_open else _copy(x), relu=True)


def in_order(output: Layer) -> list[Layer]:
    """The input, and then each layer after those that it reads."""
    graph, waiting = {}, [output]
    while waiting:
        if (layer := waiting.pop()) not in graph:
            graph[layer] = layer.operands
            waiting += layer.operands
    return list(TopologicalSorter(graph).static_order())


def products(output: Layer) -> int:
    """The multiplications that one sample needs, by the definition of each filter."""
    total = 0
    for layer in in_order(output):
        _, height, width = (layer.source if layer.source and layer.filter.transposed else layer).shape
        total += layer.filter.weight.numel() * height * width
    return total


def input_gradient(output: Layer) -> Layer:
    """The network that takes a gradient in `output` back to the input."""
    first, *layers = in_order(output)
    gradients = {output: Layer(output.shape)}
    for layer in reversed(layers):
        gradient = gradients.pop(layer)
        if layer.relu:
            gradient = replace(gradient if gradient.is_open else _copy(gradient), gate=layer)
        gradient = share(gradient)
        assert layer.source
        parts = [Layer(layer.source.shape, gradient, layer.filter.adjoint()), gradient]
        for operand, part in zip(layer.operands, parts, strict=False):
            gradients[operand] = add(part, gradients[operand]) if operand in gradients else part
    return gradients[first]


def _copy(x: Layer) -> Layer:
    return Layer(x.shape, x, Filter(torch.ones(x.shape[0], 1, 1, 1), depthwise=True), flat=x.flat)


def _or_zero(bias: Tensor | None) -> Tensor | float:
    return 0.0 if bias is None else bias
