"""Residual networks: the original, pre-activation and wide ones."""

from collections import OrderedDict

from torch import Tensor, nn

from lcabench.benchmark.models import parts
from lcabench.benchmark.models.description import Block, ResNet
from lcabench.benchmark.models.parts import ACTIVATIONS, Chain


class ResidualBlock(nn.Module):
    def __init__(self, net: ResNet, block: Block, channels: int, stride: int) -> None:
        super().__init__()
        self.entry = Chain(net, channels)
        if net.preactivation:
            self.entry.add_norm("norm")
        self.branch = _branch(net, block, channels, stride)
        self.shortcut = _shortcut(net, block, channels, stride)
        self.exit = nn.Identity() if net.preactivation else ACTIVATIONS[net.activation]()
        self.shortcut_reads_entry = (
            net.shortcut_input == "activated" and block.projection is not None and not block.projection_norm
        )

    def forward(self, x: Tensor) -> Tensor:
        entered = self.entry(x)
        out: Tensor = self.exit(self.branch(entered) + self.shortcut(entered if self.shortcut_reads_entry else x))
        return out

    def extra_repr(self) -> str:
        return f"shortcut_reads_entry={self.shortcut_reads_entry}"


def _branch(net: ResNet, block: Block, channels: int, stride: int) -> Chain:
    chain = Chain(net, channels)
    strided = 1 if len(block.convs) == 3 and net.stride_at == "3x3" else 0
    for index, conv in enumerate(block.convs):
        last = index == len(block.convs) - 1
        chain.add_conv(f"conv{index}", conv, stride if index == strided else 1, net.padding == "end")
        if not (last and net.preactivation):
            chain.add_norm(f"norm{index}", activate=not last)
    return chain


def _shortcut(net: ResNet, block: Block, channels: int, stride: int) -> Chain:
    chain = Chain(net, channels)
    if block.projection_norm and net.preactivation:
        chain.add_norm("norm")
    if stride > 1 and (net.shortcut == "average" or block.projection is None):
        window = stride if net.shortcut == "average" else 1
        chain.add_module("pool", nn.AvgPool2d(window, stride, ceil_mode=window > 1, count_include_pad=False))
        stride = 1
    if block.projection:
        chain.add_conv("conv", block.projection, stride, net.padding == "end")
        if block.projection_norm and not net.preactivation:
            chain.add_norm("norm", activate=False)
    elif extra := block.convs[-1].channels - channels:
        before = extra // 2 if net.shortcut_padding == "both" else 0
        chain.add_module("pad", nn.ZeroPad3d((0, 0, 0, 0, before, extra - before)))
    return chain


def build_resnet(net: ResNet, channels: int, classes: int) -> nn.Sequential:
    stem = parts.stem(net, channels)
    channels = stem.channels
    layers: OrderedDict[str, nn.Module] = OrderedDict(stem=stem)
    for number, (stage, stride) in enumerate(zip(net.stages, net.strides, strict=True)):
        blocks = nn.Sequential()
        for index, block in enumerate(stage):
            blocks.append(ResidualBlock(net, block, channels, 1 if index else stride))
            channels = block.convs[-1].channels
        layers[f"stage{number}"] = blocks
    layers["head"] = parts.head(net, channels, classes)
    return nn.Sequential(layers)
