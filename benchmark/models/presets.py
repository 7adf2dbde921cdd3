"""Descriptions of fresh models, for training."""

from collections.abc import Sequence

from lcabench.benchmark.data.tracks import UCF101, Track
from lcabench.benchmark.models.description import (
    Block,
    Conv,
    Description,
    Frontend,
    ResNet,
    StandardizeFrontend,
    Timing,
    VOneFrontend,
)

LARGE_SIDE = 128  # from here on, a ResNet gets ImageNet's stem
EXPANSION = 4  # of a bottleneck block


def describe_resnet(
    track: Track, widths: Sequence[int], depths: Sequence[int], frontend: Frontend | None = None
) -> Description:
    """A ResNet for images: basic blocks, the track's own normalisation, and for small images a 3x3 stem.

    ResNet-18 is `widths=(64, 128, 256, 512), depths=(2, 2, 2, 2)`.
    """
    stages = []
    for index, (width, depth) in enumerate(zip(widths, depths, strict=True)):
        plain = Block(convs=(Conv(channels=width),) * 2)
        halving = Block(convs=plain.convs, projection=Conv(channels=width, kernel=1), projection_norm=True)
        stages.append((halving if index else plain, *[plain] * (depth - 1)))
    strides = [1, *[2] * (len(stages) - 1)]
    has_filters, is_large = not isinstance(frontend, StandardizeFrontend | None), track.shape[-1] >= LARGE_SIDE
    if len(stages) > 3 and has_filters and not is_large:
        strides[1] = 1  # the frontend has halved the map already, and the last stage would be left with 2x2
    backbone = ResNet(stem=(Conv(channels=widths[0]),), stages=tuple(stages), strides=tuple(strides))
    if is_large:
        stem = {} if has_filters else {"stem": (Conv(channels=widths[0], kernel=7),), "stem_stride": 2}
        backbone = backbone.model_copy(update={"stem_pool": "max3", **stem})
    mean, std = track.mean, track.std
    if isinstance(frontend, VOneFrontend):  # its authors' constants, and their bottleneck as the stem
        mean = std = (0.5,) * len(mean)
        backbone = backbone.model_copy(update={"stem": (Conv(channels=widths[0], kernel=1),), "stem_norm": False})
    return Description(track=track.name, mean=mean, std=std, frontend=frontend, backbone=backbone)


def describe_video_resnet(
    track: Track,
    widths: Sequence[int],
    depths: Sequence[int],
    frontend: Frontend | None = None,
    *,
    factored: bool = False,
    stem_kernel: tuple[int, int] = (7, 7),
    stem_stride: tuple[int, int] = (1, 2),
) -> Description:
    """3D-ResNets-PyTorch's network with bottleneck blocks, or if `factored` its (2+1)D one. Pairs are (time, space).

    ResNet50 is `widths=(64, 128, 256, 512), depths=(3, 4, 6, 3)`. A frontend takes the place of the first convolution.
    """

    def conv(reads: int, channels: int, frames: int = 3, kernel: int = 3) -> Conv:
        # The inner width gives the two factors as many weights as the whole would have.
        inner = reads * channels * frames * kernel**2 // (reads * kernel**2 + frames * channels)
        return Conv(channels=channels, kernel=kernel, frames=frames, inner=inner if factored else None)

    first = conv(track.shape[0], widths[0], *stem_kernel)
    stem: tuple[Conv, ...] = (first,)
    mean, std, channels = UCF101.mean, UCF101.std, widths[0]  # Kinetics' on every track, so that fine-tuning keeps them
    if isinstance(frontend, VOneFrontend):  # the stem's spatial half becomes its bottleneck
        stem, stem_stride = (first.model_copy(update={"kernel": 1}),), (stem_stride[0], 1)
        mean = std = (0.5,) * len(mean)
    elif frontend and not isinstance(frontend, StandardizeFrontend):
        stem, stem_stride, channels = (), (1, 1), frontend.features
    stages = []
    for index, (width, depth) in enumerate(zip(widths, depths, strict=True)):
        out = Conv(channels=EXPANSION * width, kernel=1)
        plain = Block(convs=(Conv(channels=width, kernel=1), conv(width, width), out))
        projected = Block(convs=plain.convs, projection=out, projection_norm=True)
        stages.append((projected if index or channels != out.channels else plain, *[plain] * (depth - 1)))
    strides = (1, *[2] * (len(stages) - 1))
    backbone = ResNet(
        stem=stem,
        stem_stride=stem_stride[1],
        stem_pool="max3",
        stages=tuple(stages),
        strides=strides,
        shortcut_padding="end",
        time=Timing(stem_stride=stem_stride[0], strides=strides),
    )
    return Description(track=track.name, mean=mean, std=std, frontend=frontend, backbone=backbone)
