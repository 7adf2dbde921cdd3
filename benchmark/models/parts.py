"""The layers that the convolutional backbones share."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from lcabench.benchmark.models.description import Activation, Conv, ConvNet

ACTIVATIONS: dict[Activation, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "silu": nn.SiLU,
    "gelu": nn.GELU,
    "mish": nn.Mish,
    "hardswish": nn.Hardswish,
    "elu": nn.ELU,
    "softplus": nn.Softplus,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "leaky_relu": nn.LeakyReLU,
    "leaky_relu_0.1": partial(nn.LeakyReLU, 0.1),
    "leaky_relu_0.2": partial(nn.LeakyReLU, 0.2),
    "relu6": nn.ReLU6,
}


class SamePad(nn.Module):
    """TensorFlow's padding: as little as gives the usual output size, and any odd pixel at the end."""

    def __init__(self, kernel: int, stride: int) -> None:
        super().__init__()
        self.kernel, self.stride = kernel, stride

    def forward(self, x: Tensor) -> Tensor:
        total = max(self.kernel - 1 - (x.shape[-1] - 1) % self.stride, 0)
        return F.pad(x, (total // 2, total - total // 2) * 2)


class Chain(nn.Sequential):
    """Named layers in a row, which keeps count of the channels that leave the last one."""

    def __init__(self, net: ConvNet, channels: int) -> None:
        super().__init__(OrderedDict())
        self.net = net
        self.channels = channels

    def layer(self, kind: str, *args: object, **options: object) -> nn.Module:
        """torch's `Conv`, `MaxPool` and so on, for images or for clips."""
        layer: nn.Module = getattr(nn, f"{kind}{3 if self.net.time else 2}d")(*args, **options)
        return layer

    def sides(self, time: int, space: int) -> tuple[int, ...]:
        return (time, space, space) if self.net.time else (space, space)

    def add_conv(self, name: str, conv: Conv, stride: int = 1, time_stride: int = 1, pad_end: bool = False) -> None:
        if conv.inner:
            self.add_conv(f"{name}_space", Conv(channels=conv.inner, kernel=conv.kernel, bias=conv.bias), stride)
            self.add_norm(f"{name}_norm")
            name, conv, stride = f"{name}_time", conv.model_copy(update={"kernel": 1}), 1
        padding = (conv.kernel - 1) // 2
        if pad_end and padding and stride > 1:
            self.add_module(f"{name}_pad", SamePad(conv.kernel, stride))
            padding = 0
        window = map(self.sides, (conv.frames, time_stride, (conv.frames - 1) // 2), (conv.kernel, stride, padding))
        layer = self.layer("Conv", self.channels, conv.channels, *window, groups=conv.groups, bias=conv.bias)
        self.add_module(name, layer)
        self.channels = conv.channels

    def add_norm(self, name: str, activate: bool = True) -> None:
        self.add_module(name, self.layer("BatchNorm", self.channels, self.net.norm_eps))
        if activate:
            self.add_module(f"{name}_activation", ACTIVATIONS[self.net.activation]())


def stem(net: ConvNet, channels: int) -> Chain:
    chain = Chain(net, channels)
    for index, conv in enumerate(net.stem):
        if index:
            chain.add_norm(f"norm{index - 1}")
            chain.add_conv(f"conv{index}", conv)
        else:
            chain.add_conv("conv0", conv, net.stem_stride, net.time.stem_stride if net.time else 1)
    if net.stem_norm:
        chain.add_norm("norm")
    if net.stem_pool != "none":
        in_space = (3, 2, 1) if net.stem_pool == "max3" else (2, 2, 0)  # window, stride, padding
        window = map(chain.sides, in_space if net.time and net.time.pool else (1, 1, 0), in_space)
        chain.add_module("pool", chain.layer("MaxPool", *window, ceil_mode=net.stem_pool == "max2"))
    return chain


def head(net: ConvNet, channels: int, classes: int) -> Chain:
    chain = Chain(net, channels)
    if net.final_norm:
        chain.add_norm("norm")
    pool = "AdaptiveAvgPool" if net.head_pool == "average" else "AdaptiveMaxPool"
    chain.add_module("pool", chain.layer(pool, chain.sides(1, net.head_grid)))
    chain.add_module("flatten", nn.Flatten())
    chain.add_module("linear", nn.Linear(channels * net.head_grid**2, classes, net.head_bias))
    return chain
