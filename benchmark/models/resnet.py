"""Residual networks: the original, pre-activation and wide ones, for images or for clips."""

from collections import OrderedDict

import torch.nn.functional as F
from torch import Tensor, nn

from lcabench.benchmark.models import parts
from lcabench.benchmark.models.description import Block, ResNet
from lcabench.benchmark.models.parts import ACTIVATIONS, Chain


class ResidualBlock(nn.Module):
    def __init__(self, net: ResNet, block: Block, channels: int, stride: int, time_stride: int) -> None:
        super().__init__()
        self.entry = Chain(net, channels)
        if net.preactivation:
            self.entry.add_norm("norm")
        self.branch = _branch(net, block, channels, stride, time_stride)
        self.shortcut = _shortcut(net, block, channels, stride, time_stride)
        self.exit = ACTIVATIONS[net.activation]() if net.activates_sums else nn.Identity()
        self.shortcut_reads_entry = (
            net.shortcut_input == "activated" and block.projection is not None and not block.projection_norm
        )

    def forward(self, x: Tensor) -> Tensor:
        entered = self.entry(x)
        out: Tensor = self.exit(self.branch(entered) + self.shortcut(entered if self.shortcut_reads_entry else x))
        return out

    def extra_repr(self) -> str:
        return f"shortcut_reads_entry={self.shortcut_reads_entry}"


class PadClipChannels(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.before, self.after = before, after

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x, (0, 0, 0, 0, 0, 0, self.before, self.after))

    def extra_repr(self) -> str:
        return f"{self.before}, {self.after}"


def _branch(net: ResNet, block: Block, channels: int, stride: int, time_stride: int) -> Chain:
    chain = Chain(net, channels)
    strided = 1 if len(block.convs) == 3 and net.stride_at == "3x3" else 0
    for index, conv in enumerate(block.convs):
        last = index == len(block.convs) - 1
        strides = (stride, time_stride) if index == strided else (1, 1)
        chain.add_conv(f"conv{index}", conv, *strides, pad_end=net.padding == "end")
        if not (last and net.preactivation):
            chain.add_norm(f"norm{index}", activate=not last or net.block_activation in ("before_sum", "both"))
    return chain


def _shortcut(net: ResNet, block: Block, channels: int, stride: int, time_stride: int) -> Chain:
    chain = Chain(net, channels)
    if block.projection_norm and net.preactivation:
        chain.add_norm("norm")
    averages, steps = net.shortcut == "average", chain.sides(time_stride, stride)
    if max(steps) > 1 and (averages or block.projection is None):
        pool = chain.layer("AvgPool", steps if averages else 1, steps, ceil_mode=averages, count_include_pad=False)
        chain.add_module("pool", pool)
        stride = time_stride = 1
    if block.projection:
        chain.add_conv("conv", block.projection, stride, time_stride, pad_end=net.padding == "end")
        if block.projection_norm and not net.preactivation:
            chain.add_norm("norm", activate=False)
    elif extra := block.convs[-1].channels - channels:
        before = extra // 2 if net.shortcut_padding == "both" else 0
        pad = (
            PadClipChannels(before, extra - before) if net.time else nn.ZeroPad3d((0, 0, 0, 0, before, extra - before))
        )
        chain.add_module("pad", pad)
    return chain


def build_resnet(net: ResNet, channels: int, classes: int) -> nn.Sequential:
    stem = parts.stem(net, channels)
    channels = stem.channels
    layers: OrderedDict[str, nn.Module] = OrderedDict(stem=stem)
    for number, stage in enumerate(net.stages):
        blocks, strides = nn.Sequential(), (net.strides[number], net.time.strides[number] if net.time else 1)
        for index, block in enumerate(stage):
            blocks.append(ResidualBlock(net, block, channels, *((1, 1) if index else strides)))
            channels = block.convs[-1].channels
        layers[f"stage{number}"] = blocks
    if not net.head_activation:
        blocks[-1].exit = nn.Identity()
    layers["head"] = parts.head(net, channels, classes)
    return nn.Sequential(layers)
