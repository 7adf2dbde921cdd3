"""Small networks with the key names and the wiring of 3D-ResNets-PyTorch. They share no code with lcabench."""

import torch
import torch.nn.functional as F
from torch import nn

KINETICS = ((0.4345, 0.4051, 0.3775), (0.2768, 0.2713, 0.2737))


def conv(reads, width, kernel, stride=1):
    return nn.Conv3d(reads, width, kernel, stride, [side // 2 for side in kernel], bias=False)


class Numbered(nn.Module):
    """Convolutions and their batch-norms, as conv1 and bn1, or as conv1_s, bn1_s, conv1_t and bn1_t."""

    def __init__(self):
        super().__init__()
        self.endings = []

    def add(self, number, reads, width, kernel, stride=(1, 1), factored=False):
        (time, space), frames = stride, min(kernel, 3)
        layers = {str(number): conv(reads, width, (frames, kernel, kernel), (time, space, space))}
        if factored and kernel > 1:
            layers = {
                f"{number}_s": conv(reads, width + 3, (1, kernel, kernel), (1, space, space)),
                f"{number}_t": conv(width + 3, width, (frames, 1, 1), (time, 1, 1)),
            }
        for ending, layer in layers.items():
            self.add_module(f"conv{ending}", layer)
            self.add_module(f"bn{ending}", nn.BatchNorm3d(layer.out_channels))
            self.endings.append(ending)

    def chain(self, x):
        for index, ending in enumerate(self.endings):
            x = getattr(self, f"bn{ending}")(getattr(self, f"conv{ending}")(x.relu() if index else x))
        return x


class Block(Numbered):
    def __init__(self, reads, width, stride, bottleneck, factored, keyless):
        super().__init__()
        self.width, self.stride = 4 * width if bottleneck else width, (stride[0], stride[1], stride[1])
        if bottleneck:
            self.add(1, reads, width, 1)
        self.add(1 + bottleneck, width if bottleneck else reads, width, 3, stride, factored)
        self.add(2 + bottleneck, width, self.width, 1 if bottleneck else 3, factored=factored)
        self.downsample = None
        if not keyless and reads != self.width:
            self.downsample = nn.Sequential(conv(reads, self.width, (1, 1, 1), self.stride), nn.BatchNorm3d(self.width))

    def forward(self, x):
        if self.downsample:
            return (self.chain(x) + self.downsample(x)).relu()
        kept = x[:, :, :: self.stride[0], :: self.stride[1], :: self.stride[2]]
        zeros = kept.new_zeros(len(x), self.width - x.shape[1], *kept.shape[2:])
        return (self.chain(x) + torch.cat([kept, zeros], dim=1)).relu()


class ResNet(Numbered):
    def __init__(
        self, widths=(8, 16), bottleneck=False, factored=False, keyless=False, pool=True, time=(1, 2), classes=3
    ):
        """`time` holds the strides over frames of the stem, and of each later stage."""
        super().__init__()
        self.add(1, 3, reads := widths[0], 7, (time[0], 2), factored)
        self.pool, self.stages = pool, []
        for number, width in enumerate(widths, start=1):
            block = Block(reads, width, (time[1], 2) if number > 1 else (1, 1), bottleneck, factored, keyless)
            self.add_module(f"layer{number}", nn.Sequential(block))
            self.stages.append(f"layer{number}")
            reads = block.width
        self.fc = nn.Linear(reads, classes)

    def forward(self, x):
        x = self.chain(x).relu()
        x = F.max_pool3d(x, 3, 2, 1) if self.pool else x
        for name in self.stages:
            x = getattr(self, name)(x)
        return self.fc(x.mean((2, 3, 4)))
