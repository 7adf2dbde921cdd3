"""Finds the parts of a torch model that the kernels can run, and puts programs in their place.

Only modules whose `forward` is known here are read as layers. Any other keeps its own, and so its control flow, its
hooks and its custom gradients; its children are then looked at one by one.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial, reduce

from torch import Tensor, nn
from torch.nn.modules.utils import _pair

from lcabench.benchmark.acceleration.cpu import graphs, layers
from lcabench.benchmark.acceleration.cpu.inspection import is_plain
from lcabench.benchmark.acceleration.cpu.layers import Layer, Shape, UnsupportedError, require
from lcabench.benchmark.acceleration.cpu.program import Program, pays
from lcabench.benchmark.models.graph import GraphNetwork
from lcabench.benchmark.models.network import Network, Normalize
from lcabench.benchmark.models.resnet import ResidualBlock

Stage = Callable[[Tensor], Tensor]


def accelerate(module: nn.Module, shapes: Mapping[nn.Module, Shape], channels_last: bool) -> None:
    """Override `forward`, in place, on the largest modules that gain. Their attributes and children stay."""
    if module not in shapes or not is_plain(module):
        _accelerate_parts(module, shapes, channels_last)
        return
    waiting = _sequence(module)
    stages: list[Stage] = []
    while waiting:
        length, output = _longest_run(waiting, shapes)
        run, waiting = waiting[: max(length, 1)], waiting[max(length, 1) :]
        # Bound now, in case the module is the whole run and is overridden below.
        originals: list[Stage] = [module.forward] if run == [module] else list(run)
        if output and pays(output):
            stages.append(Program(output, partial(_chain, originals), channels_last))
            continue
        stages += originals
        if not length:
            _accelerate_parts(run[0], shapes, channels_last)
    if any(isinstance(stage, Program) for stage in stages):
        module.forward = stages[0] if len(stages) == 1 else partial(_chain, stages)


def is_one_program(module: nn.Module) -> bool:
    return isinstance(module.forward, Program)


def _accelerate_parts(module: nn.Module, shapes: Mapping[nn.Module, Shape], channels_last: bool) -> None:
    if type(module) is GraphNetwork:
        graphs.accelerate(module)
    for child in module.children():
        accelerate(child, shapes, channels_last)


def _chain(stages: Sequence[Stage], input: Tensor) -> Tensor:
    return reduce(lambda x, stage: stage(x), stages, input)


def _sequence(module: nn.Module) -> list[nn.Module]:
    """The modules that this one calls in a row, if that is all it does; otherwise itself."""
    if not is_plain(module):
        return [module]
    if type(module) is Network:
        parts = list(module.children())
    elif isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward:
        parts = list(module)
    else:
        return [module]
    return [each for part in parts for each in _sequence(part)]


def _longest_run(modules: Sequence[nn.Module], shapes: Mapping[nn.Module, Shape]) -> tuple[int, Layer | None]:
    """How many of the first modules can be read as layers, and their output."""
    if modules[0] not in shapes:
        return 0, None
    length, output = 0, Layer(shapes[modules[0]])
    with suppress(UnsupportedError):
        for module in modules:
            length, output = length + 1, _read(module, output)
    return length, output


def _read(module: nn.Module, x: Layer) -> Layer:
    for part in _sequence(module):
        require(is_plain(part) and type(part) in _READERS)
        x = _READERS[type(part)](part, x)
    return x


def _convolution(conv: nn.Conv2d, x: Layer) -> Layer:
    require(conv.padding_mode == "zeros" and conv.dilation == (1, 1))
    if isinstance(conv.padding, str):
        totals = [size - 1 if conv.padding == "same" else 0 for size in conv.kernel_size]
        padding = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    else:
        padding = [*conv.padding] * 2
    return layers.convolve(x, conv.weight, conv.bias, conv.stride, padding, conv.groups)


def _batch_norm(norm: nn.BatchNorm2d, x: Layer) -> Layer:
    if norm.training or norm.running_mean is None or norm.running_var is None:
        raise UnsupportedError
    return layers.normalise(x, norm.running_mean, norm.running_var + norm.eps, norm.weight, norm.bias)


def _normalize(normalize: Normalize, x: Layer) -> Layer:
    mean, std = (each.flatten().expand(x.shape[0]) for each in (normalize.mean, normalize.std))
    return layers.rescale(x, 1 / std, -mean / std)


def _relu(relu: nn.ReLU, x: Layer) -> Layer:
    require(not (relu.inplace and (x.shared or x.source is None)))  # its other readers would see the change
    return layers.relu(x)


def _average_pool(pool: nn.AvgPool2d, x: Layer) -> Layer:
    window, stride = _pair(pool.kernel_size), _pair(pool.stride)
    overhangs = any((side - size) % step for side, size, step in zip(x.shape[1:], window, stride, strict=True))
    require(_pair(pool.padding) == (0, 0) and not pool.divisor_override and not (pool.ceil_mode and overhangs))
    return layers.average(x, window, stride)


def _adaptive_pool(pool: nn.AdaptiveAvgPool2d, x: Layer) -> Layer:
    pairs = list(zip(x.shape[1:], _pair(pool.output_size), strict=True))
    require(all(cells and side % cells == 0 for side, cells in pairs))
    window = [side // cells for side, cells in pairs]
    return layers.average(x, window, window)


def _pad_channels(pad: nn.ZeroPad3d, x: Layer) -> Layer:
    require(not any(pad.padding[:4]))
    return layers.pad_channels(x, *pad.padding[4:])


def _flatten(flatten: nn.Flatten, x: Layer) -> Layer:
    require((flatten.start_dim, flatten.end_dim) == (1, -1))
    return layers.flatten(x)


def _dropout(dropout: nn.Module, x: Layer) -> Layer:
    require(not dropout.training)
    return x


def _residual_block(block: ResidualBlock, x: Layer) -> Layer:
    x = layers.share(x)
    entered = layers.share(_read(block.entry, x))
    shortcut = _read(block.shortcut, entered if block.shortcut_reads_entry else x)
    return _read(block.exit, layers.add(_read(block.branch, entered), shortcut))


_READERS: dict[type[nn.Module], Callable[..., Layer]] = {
    nn.AdaptiveAvgPool2d: _adaptive_pool,
    nn.AvgPool2d: _average_pool,
    nn.BatchNorm2d: _batch_norm,
    nn.Conv2d: _convolution,
    nn.Dropout: _dropout,
    nn.Dropout2d: _dropout,
    nn.Flatten: _flatten,
    nn.Identity: lambda _, x: x,
    nn.Linear: lambda linear, x: layers.linear(x, linear.weight, linear.bias),
    nn.ReLU: _relu,
    nn.ZeroPad3d: _pad_channels,
    GraphNetwork: graphs.read,
    Normalize: _normalize,
    ResidualBlock: _residual_block,
}
