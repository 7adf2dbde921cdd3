"""From layers to the steps, tables and packed weights that the kernels run."""

from collections.abc import Iterator
from itertools import count, product
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from lcabench.benchmark.acceleration.cpu import winograd
from lcabench.benchmark.acceleration.cpu.layers import Layer, in_order, products, require
from lcabench.benchmark.acceleration.cpu.steps import DEPTHWISE, DIRECT, OPEN, RELU, REPLAY, ROWS, WINOGRAD, Step
from lcabench.benchmark.acceleration.cpu.winograd import PATCH, POINTS, TILE
from lcabench.benchmark.runtime.native.simd import LANES

Integers = NDArray[np.int64]

TRANSFORM_COST = 340  # of one channel of a tile, into the points or out of them, in multiplications
CACHED_WEIGHTS = 200_000  # up to this many stay in a core's own cache from one group of tiles to the next
SHARED_CACHE_WEIGHTS = 16 * CACHED_WEIGHTS  # more than this many come from memory
LARGE_BLOCK = 4 * ROWS  # the tiles that share one reading of weights that are not in a core's cache


class Port(NamedTuple):
    """Where the input or the output lies in an arena."""

    place: int
    channels: int
    pixels: int


class Routine(NamedTuple):
    steps: Integers
    tables: NDArray[np.int32]
    constants: NDArray[np.float32]
    entry: Port
    exit: Port
    zeros: int  # the length of the run that starts an arena
    tape: int  # and of the tape that follows it
    pitch: int  # and of the whole arena
    scratch: int
    products: int  # for one sample


class Tape:
    """Where each ReLU's bits lie, counted in 16-bit words. A network and its gradient share it."""

    def __init__(self, output: Layer) -> None:
        self.starts: dict[Layer, int] = {}
        words = 0
        for layer in in_order(output):
            if layer.relu:
                self.starts[layer] = words
                words += _size(layer) // LANES
        self.length = _whole_vectors(ceil(words / 2))


def suits_winograd(layer: Layer) -> bool:
    """Decided by counting operations. A choice by timing would change the results from run to run."""
    outputs, inputs, *kernel = layer.filter.weight.shape
    if layer.filter.depthwise or kernel != [3, 3] or tuple(layer.filter.stride) != (1, 1):
        return False
    tiles = prod(ceil(side / TILE) for side in layer.shape[1:])
    depth, breadth = _whole_vectors(inputs), _whole_vectors(outputs)
    if tiles == 1 and POINTS * depth * breadth > SHARED_CACHE_WEIGHTS:
        return False  # small batches would wait for four times the weights to arrive from memory
    cost = tiles * (POINTS * depth * breadth + TRANSFORM_COST * (depth + breadth))
    return cost < 9 * prod(layer.shape[1:]) * inputs * breadth


def assemble(output: Layer, tape: Tape) -> Routine:
    layers = in_order(output)
    zeros = max(_whole_vectors(layer.shape[0]) for layer in layers)
    places, pitch = _allot(layers, start=zeros + tape.length)
    require(pitch < 2**31)
    tables, constants, steps = _Pool(torch.int32), _Pool(torch.float32), []
    for layer in layers[1:]:
        assert layer.source
        channels, inputs = _whole_vectors(layer.shape[0]), _whole_vectors(layer.source.shape[0])
        gated = layer if layer.relu else layer.gate
        width = 1 if channels // LANES % 2 or layer.filter.depthwise else 2
        bias = constants.add(F.pad(torch.zeros(layer.shape[0]) + layer.bias, (0, channels - layer.shape[0])))
        for part in [_tiled(layer, width)] if suits_winograd(layer) else _phases(layer, width):
            reads = np.where(part.reads < 0, 0, places[layer.source] + part.reads * inputs)
            writes = places[layer] + np.where(part.writes < 0, prod(layer.shape[1:]), part.writes) * channels
            tiles_at_once = ROWS if part.weights.numel() <= CACHED_WEIGHTS else LARGE_BLOCK
            step = Step(
                kind=part.kind,
                rows=len(writes),
                taps=reads.size // len(writes),
                inputs=part.inputs,
                vectors=channels // LANES,
                width=width,
                block=tiles_at_once if part.kind == WINOGRAD else 0,
                reads=tables.add(torch.from_numpy(reads)),
                writes=tables.add(torch.from_numpy(writes)),
                weights=constants.add(part.weights),
                bias=bias,
                residual=places[layer.residual] - places[layer] if layer.residual else 0,
                gate=RELU if layer.relu else REPLAY if layer.gate else OPEN,
                tape=2 * zeros + tape.starts[gated] - places[layer] // LANES if gated else 0,
            )
            steps.append(step)
    entry, exit = (Port(places[layer], layer.shape[0], prod(layer.shape[1:])) for layer in (layers[0], output))
    scratch = max(map(winograd.scratch_size, steps))
    sizes = zeros, tape.length, pitch, scratch, products(output)
    return Routine(np.array(steps), tables.join(), constants.join(), entry, exit, *sizes)


class _Part(NamedTuple):
    """One step of a layer. Its tables count pixels, with -1 for one outside the image."""

    kind: int
    inputs: int
    reads: Integers
    writes: Integers
    weights: Tensor


def _tiled(layer: Layer, width: int) -> _Part:
    assert layer.source
    weight, padding = layer.filter.weight, layer.filter.padding
    if layer.filter.transposed:
        weight, padding = weight.flip(2, 3), [2 - each for each in padding]
    corners = [np.arange(0, side, TILE)[:, None] for side in layer.shape[1:]]
    reads = _pixels(layer.source, *(each + np.arange(PATCH) - pad for each, pad in zip(corners, padding, strict=True)))
    writes = _pixels(layer, *(each + np.arange(TILE) for each in corners))
    inputs = _whole_vectors(weight.shape[1])
    weights = _panels(F.pad(winograd.transform_weights(weight), (0, inputs - weight.shape[1])), width)
    return _Part(WINOGRAD, inputs, reads, writes, weights)


def _phases(layer: Layer, width: int) -> Iterator[_Part]:
    """The gradient of a strided filter uses other taps at each phase of the stride, so each phase is a step."""
    assert layer.source
    kind, weight = DEPTHWISE if layer.filter.depthwise else DIRECT, layer.filter.weight
    for (ys, rows, taps_down), (xs, columns, taps_across) in product(_axis(layer, 0), _axis(layer, 1)):
        weights = _panels(weight[:, :, taps_down][..., taps_across].flatten(2).permute(2, 0, 1), width)
        reads, writes = _pixels(layer.source, rows, columns), _pixels(layer, ys[:, None], xs[:, None])
        yield _Part(kind, weight.shape[1], reads.T, writes, weights.transpose(0, 1))


def _axis(layer: Layer, axis: int) -> Iterator[tuple[Integers, Integers, Integers]]:
    """For each phase along one axis: its output positions, the input positions of each, and the taps they meet."""
    assert layer.source
    stride, padding = layer.filter.stride[axis], layer.filter.padding[axis]
    positions, kernel = np.arange(layer.shape[1 + axis]), np.arange(layer.filter.weight.shape[2 + axis])
    for phase in positions[: stride if layer.filter.transposed else 1]:
        if layer.filter.transposed:
            outputs, taps = positions[phase::stride], kernel[(phase + padding) % stride :: stride]
            inputs = (outputs[:, None] + padding - taps) // stride
        else:
            outputs, taps, inputs = positions, kernel, positions[:, None] * stride + kernel - padding
        useful = ((inputs >= 0) & (inputs < layer.source.shape[1 + axis])).any(axis=0)  # the rest meet only padding
        yield outputs, inputs[:, useful], taps[useful]


def _pixels(layer: Layer, rows: Integers, columns: Integers) -> Integers:
    """From (window, offset) along each axis to (window, offset) over the image."""
    _, height, width = layer.shape
    y, x = rows[:, None, :, None], columns[None, :, None, :]
    pixels = np.where((y >= 0) & (y < height) & (x >= 0) & (x < width), y * width + x, -1)
    return pixels.reshape(len(rows) * len(columns), rows.shape[1] * columns.shape[1])


def _panels(weights: Tensor, width: int) -> Tensor:
    """From (tap, outputs, inputs) to (tap, panel, inputs, channel of the panel)."""
    outputs = _whole_vectors(weights.shape[1])
    padded = F.pad(weights, (0, 0, 0, outputs - weights.shape[1]))
    panels: Tensor = padded.unflatten(1, (outputs // (width * LANES), width * LANES))
    return panels.transpose(2, 3)


def _allot(layers: list[Layer], start: int) -> tuple[dict[Layer, int], int]:
    """Each layer's place and the arena's length. A place is used again once its last reader has run."""
    room = max(map(_size, layers))
    last_reader = {operand: layer for layer in layers for operand in layer.operands}
    places: dict[Layer, int] = {}
    free: list[int] = []
    fresh = count(start, room)
    for layer in layers:
        places[layer] = free.pop() if free else next(fresh)
        free += [places[operand] for operand in dict.fromkeys(layer.operands) if last_reader[operand] is layer]
    return places, next(fresh)


def _size(layer: Layer) -> int:
    return (prod(layer.shape[1:]) + 1) * _whole_vectors(layer.shape[0])  # with the spare pixel


def _whole_vectors(values: int) -> int:
    return ceil(values / LANES) * LANES


class _Pool:
    """Tensors laid end to end. Torch's memory starts on a cache line, which numpy's need not."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype, self._parts, self._length = dtype, list[Tensor](), 0

    def add(self, values: Tensor) -> int:
        self._parts.append(values.flatten().to(self._dtype))
        self._length += values.numel()
        return self._length - values.numel()

    def join(self) -> NDArray[Any]:
        """Each part is let go once it is copied, since the weights may be large."""
        joined = torch.empty(self._length, dtype=self._dtype)
        for room in reversed(joined.split([len(part) for part in self._parts])):
            room.copy_(self._parts.pop())
        return joined.numpy()
