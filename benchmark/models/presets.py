"""Descriptions of fresh models, for training."""

from collections.abc import Sequence

from lcabench.benchmark.data.tracks import Track
from lcabench.benchmark.models.description import (
    Block,
    Conv,
    Description,
    Frontend,
    ResNet,
    StandardizeFrontend,
    VOneFrontend,
)


def describe_resnet(
    track: Track, widths: Sequence[int], depths: Sequence[int], frontend: Frontend | None = None
) -> Description:
    """A ResNet for small images: a 3x3 stem, basic blocks, and the track's own normalisation.

    ResNet-18 is `widths=(64, 128, 256, 512), depths=(2, 2, 2, 2)`.
    """
    stages = []
    for index, (width, depth) in enumerate(zip(widths, depths, strict=True)):
        plain = Block(convs=(Conv(channels=width),) * 2)
        halving = Block(convs=plain.convs, projection=Conv(channels=width, kernel=1), projection_norm=True)
        stages.append((halving if index else plain, *[plain] * (depth - 1)))
    strides = [1, *[2] * (len(stages) - 1)]
    if len(stages) > 3 and not (frontend is None or isinstance(frontend, StandardizeFrontend)):
        strides[1] = 1  # the frontend has halved the map already, and the last stage would be left with 2x2
    backbone = ResNet(stem=(Conv(channels=widths[0]),), stages=tuple(stages), strides=tuple(strides))
    mean, std = track.mean, track.std
    if isinstance(frontend, VOneFrontend):  # its authors' constants, and their bottleneck as the stem
        mean = std = (0.5,) * len(mean)
        backbone = backbone.model_copy(update={"stem": (Conv(channels=widths[0], kernel=1),), "stem_norm": False})
    return Description(track=track.name, mean=mean, std=std, frontend=frontend, backbone=backbone)
