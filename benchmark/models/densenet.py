"""Densely connected networks, with or without bottlenecks."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lcabench.benchmark.models import parts
from lcabench.benchmark.models.description import Conv, DenseNet
from lcabench.benchmark.models.parts import Chain


class DenseLayer(nn.Module):
    def __init__(self, net: DenseNet, convs: Sequence[Conv], channels: int) -> None:
        super().__init__()
        self.branch = _preactivated(net, convs, channels)
        self.appends = net.concatenation == "append"

    def forward(self, x: Tensor) -> Tensor:
        new = self.branch(x)
        return torch.cat([x, new] if self.appends else [new, x], dim=1)

    def extra_repr(self) -> str:
        return f"appends={self.appends}"


def _preactivated(net: DenseNet, convs: Sequence[Conv], channels: int) -> Chain:
    chain = Chain(net, channels)
    for index, conv in enumerate(convs):
        chain.add_norm(f"norm{index}")
        chain.add_conv(f"conv{index}", conv)
    return chain


def build_densenet(net: DenseNet, channels: int, classes: int) -> nn.Sequential:
    stem = parts.stem(net, channels)
    channels = stem.channels
    layers: OrderedDict[str, nn.Module] = OrderedDict(stem=stem)
    for number, stage in enumerate(net.stages):
        if number:
            transition = _preactivated(net, [net.transitions[number - 1]], channels)
            transition.add_module("pool", nn.AvgPool2d(2, ceil_mode=True))
            layers[f"transition{number - 1}"] = transition
            channels = transition.channels
        dense = nn.Sequential()
        for convs in stage:
            dense.append(DenseLayer(net, convs, channels))
            channels += convs[-1].channels
        layers[f"stage{number}"] = dense
    layers["head"] = parts.head(net, channels, classes)
    return nn.Sequential(layers)
