"""Descriptions of fresh models, for training."""

from collections.abc import Sequence

from lcabench.benchmark.data.tracks import Track
from lcabench.benchmark.models.description import Block, Conv, Description, LCAFrontend, ResNet


def describe_resnet(
    track: Track, widths: Sequence[int], depths: Sequence[int], frontend: LCAFrontend | None = None
) -> Description:
    """A ResNet for small images: a 3x3 stem, basic blocks, and the track's own normalisation.

    ResNet-18 is `widths=(64, 128, 256, 512), depths=(2, 2, 2, 2)`.
    """
    stages = []
    for index, (width, depth) in enumerate(zip(widths, depths, strict=True)):
        plain = Block(convs=(Conv(channels=width),) * 2)
        halving = Block(convs=plain.convs, projection=Conv(channels=width, kernel=1), projection_norm=True)
        stages.append((halving if index else plain, *[plain] * (depth - 1)))
    backbone = ResNet(stem=(Conv(channels=widths[0]),), stages=tuple(stages), strides=(1, *[2] * (len(stages) - 1)))
    return Description(track=track.name, mean=track.mean, std=track.std, frontend=frontend, backbone=backbone)
