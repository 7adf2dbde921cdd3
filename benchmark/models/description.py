"""What a model is, as data: everything that, with the weights, fixes the function. Imports no torch."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from lcabench.benchmark.data.tracks import Track, get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.graph_description import GraphDescription

MAX_ITERATIONS = 20_000  # of LCA
MIN_SIDE, MAX_SIDE = 8, 512  # of a resized image

Activation = Literal[
    "relu",
    "silu",
    "gelu",
    "mish",
    "hardswish",
    "elu",
    "softplus",
    "tanh",
    "sigmoid",
    "leaky_relu",
    "leaky_relu_0.1",
    "leaky_relu_0.2",
    "relu6",
]
Source = Literal["declared", "inferred", "assumed"]
Count = Annotated[int, Field(ge=1, le=65_536)]
Kernel = Annotated[int, Field(ge=1, le=63)]
Stride = Annotated[int, Field(ge=1, le=8)]
Features = Annotated[int, Field(ge=1, le=4096)]
Standardization = Literal["channel", "sample", "none"]
Positive = Annotated[float, Field(gt=0)]


def omitted_at(default: object) -> Any:
    """A field that is left out while it has this value. A model's hash covers its description's JSON."""
    return Field(default, exclude_if=lambda value: value == default)


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Conv(Frozen):
    """A convolution. Its input width and its stride follow from its place in the network."""

    channels: Count
    kernel: Kernel = 3
    groups: Count = 1
    bias: bool = False
    frames: Kernel = omitted_at(1)  # the kernel's length in time
    inner: Count | None = omitted_at(None)  # (2+1)D: the width between a convolution in space and one in time


class Timing(Frozen):
    """What a network for clips does along their frames. Every other stride acts on height and width."""

    stem_stride: Stride = 1
    pool: bool = True  # whether the stem's pool spans frames too
    strides: tuple[Stride, ...]  # of each stage's first block


class LCAFrontend(Frozen):
    """A sparse-coding first layer. The defaults are the paper's."""

    kind: Literal["lca"] = "lca"
    features: Features = 128
    kernel: Kernel | tuple[Kernel, Kernel, Kernel] = 7
    stride: Stride | tuple[Stride, Stride, Stride] = 2
    lambda_: Annotated[float, Field(ge=0)] = 0.5
    tau: Annotated[float, Field(ge=1)] = 100
    iterations: Annotated[int, Field(ge=1, le=MAX_ITERATIONS)] = 600
    standardize: Standardization = "channel"
    threshold: Literal["soft", "hard"] = "soft"
    nonnegative: bool = True
    padding: Literal["same", "valid"] = "same"
    pad_time: bool = omitted_at(True)

    @property
    def name(self) -> str:
        return f"LCANet: {self.features} features"


class FeatureFrontend(Frozen):
    """Features that were learned without labels, as an ordinary convolution and a ReLU: they do not compete."""

    kind: Literal["features"] = "features"
    rule: Literal["lca", "krotov"] | None = None  # which learned them, if that is known
    features: Features = 128
    kernel: Kernel | tuple[Kernel, Kernel, Kernel] = 7
    stride: Stride | tuple[Stride, Stride, Stride] = 2
    standardize: Standardization = "channel"

    @property
    def name(self) -> str:
        prefix = {"lca": "LCANet-F", "krotov": "Krotov-Hebbian", None: "Convolution and ReLU"}[self.rule]
        return f"{prefix}: {self.features} features"


class VOneFrontend(Frozen):
    """VOneNet's Gabor filters and noisy cells. Its bottleneck is the backbone's stem. The defaults are its authors'."""

    kind: Literal["vone"] = "vone"
    simple: Annotated[int, Field(ge=0, le=4096)] = 256
    complex: Annotated[int, Field(ge=0, le=4096)] = 256
    kernel: Kernel = 25
    stride: Stride = 4
    gain: Positive = 25
    noise: bool = True
    noise_model: Literal["neuronal", "gaussian"] = omitted_at("neuronal")  # whether it grows with the response
    noise_scale: Positive = 0.35
    noise_level: Annotated[float, Field(ge=0)] = 0.07

    @property
    def features(self) -> int:
        return self.simple + self.complex

    @property
    def name(self) -> str:
        return f"VOneNet: {self.features} cells"


class StandardizeFrontend(Frozen):
    """LCA's preprocessing, and nothing else."""

    kind: Literal["standardize"] = "standardize"
    standardize: Standardization = "channel"

    @property
    def name(self) -> str:
        return "Standardisation"


Frontend = Annotated[LCAFrontend | FeatureFrontend | VOneFrontend | StandardizeFrontend, Field(discriminator="kind")]


class ConvNet(Frozen):
    """What the convolutional backbones share: a stem, an activation and a pooled linear head."""

    stem: Annotated[tuple[Conv, ...], Field(max_length=8)]  # empty where a frontend stands in its place
    stem_norm: bool = True  # whether batch-norm and the activation end the stem
    stem_stride: Stride = 1
    stem_pool: Literal["none", "max3", "max2"] = "none"  # 3x3 or 2x2, both with stride 2
    activation: Activation = "relu"
    norm_eps: Positive = 1e-5
    final_norm: bool = False  # whether batch-norm and the activation precede the head
    head_pool: Literal["average", "max"] = "average"
    head_grid: Kernel = 1  # side of the pooled map that the head reads
    head_bias: bool = True
    time: Timing | None = omitted_at(None)  # only for clips


class Block(Frozen):
    """A residual block: two convolutions (basic) or three (bottleneck), each with its batch-norm."""

    convs: Annotated[tuple[Conv, ...], Field(min_length=2, max_length=3)]
    projection: Conv | None = None
    projection_norm: bool = False


Stage = Annotated[tuple[Block, ...], Field(min_length=1, max_length=256)]


class ResNet(ConvNet):
    kind: Literal["resnet"] = "resnet"
    stages: Annotated[tuple[Stage, ...], Field(min_length=1, max_length=8)]
    strides: tuple[Stride, ...]  # of each stage's first block
    preactivation: bool = False
    stride_at: Literal["3x3", "1x1"] = "3x3"  # which convolution of a bottleneck strides
    padding: Literal["symmetric", "end"] = "symmetric"  # of strided convolutions; "end" is TensorFlow's
    shortcut: Literal["subsample", "average"] = "subsample"  # how a shortcut halves the map
    shortcut_padding: Literal["both", "end"] = "both"  # where one without weights adds zero channels
    shortcut_input: Literal["activated", "raw"] = "activated"  # what a pre-activation projection reads
    block_activation: Literal["after_sum", "before_sum", "both", "none"] = omitted_at("after_sum")  # of original blocks
    head_activation: bool = omitted_at(True)  # whether the last block too has the one after its sum

    @model_validator(mode="after")
    def _one_stride_a_stage(self) -> Self:
        if any(len(each.strides) != len(self.stages) for each in (self, self.time) if each):
            raise ValueError(f"the network has {len(self.stages)} stages, and each needs one stride")
        return self

    @property
    def activates_sums(self) -> bool:
        return not self.preactivation and self.block_activation in ("after_sum", "both")

    @property
    def blocks(self) -> list[Block]:
        return [block for stage in self.stages for block in stage]

    @property
    def name(self) -> str:
        depth = 2 + sum(len(block.convs) for block in self.blocks)
        widths = [stage[-1].convs[-1].channels for stage in self.stages]
        if (
            self.preactivation
            and self.final_norm
            and widths == [widths[0] * n for n in (1, 2, 4)]
            and widths[0] % 16 == 0
        ):
            return f"WideResNet-{depth + 2}-{widths[0] // 16}"
        prefix = "PreActResNet" if self.preactivation else "ResNet"
        if self.time:
            is_factored = any(conv.inner for block in self.blocks for conv in block.convs)
            prefix = f"{'(2+1)D' if is_factored else '3D'}-{prefix}"
        return f"{prefix}-{depth} ({'/'.join(map(str, widths))})"


DenseLayer = Annotated[tuple[Conv, ...], Field(min_length=1, max_length=2)]
DenseStage = Annotated[tuple[DenseLayer, ...], Field(min_length=1, max_length=256)]


class DenseNet(ConvNet):
    kind: Literal["densenet"] = "densenet"
    stages: Annotated[tuple[DenseStage, ...], Field(min_length=1, max_length=8)]
    transitions: tuple[Conv, ...]
    concatenation: Literal["append", "prepend"] = "append"  # where a layer's new channels go

    @model_validator(mode="after")
    def _transitions_join_stages(self) -> Self:
        if len(self.transitions) != len(self.stages) - 1:
            raise ValueError("one transition lies between each two stages")
        return self

    @property
    def name(self) -> str:
        depth = 2 + len(self.transitions) + sum(len(layer) for stage in self.stages for layer in stage)
        first = self.stages[0][0]
        return f"DenseNet{'-BC' if len(first) == 2 else ''}-{depth} (growth {first[-1].channels})"


Backbone = Annotated[ResNet | DenseNet | GraphDescription, Field(discriminator="kind")]


class Description(Frozen):
    """Pixels in [0, 1] are normalised and perhaps resized, pass the frontend if there is one, and then the backbone."""

    track: str
    mean: tuple[float, ...]
    std: tuple[Positive, ...]
    resize: Annotated[int, Field(ge=MIN_SIDE, le=MAX_SIDE)] | None = omitted_at(None)  # the side, bilinearly
    frontend: Frontend | None = None
    backbone: Backbone
    classes: tuple[str, ...] | None = omitted_at(None)  # the backbone's outputs, where their order is not the track's

    def checked_track(self) -> Track:
        """Not part of validation: a stored card must stay readable where its track is absent or has changed."""
        track = get_track(self.track)
        has_time = self.backbone.time is not None if isinstance(self.backbone, ConvNet) else track.video
        if not len(self.mean) == len(self.std) == track.shape[0]:
            fault = "mean and std need one value for each of its channels"
        elif has_time != track.video or (self.lca and not (self.lca.pad_time or track.video)):
            fault = "one has images, and the other clips"
        elif self.resize and (track.video or self.frontend):
            fault = "only images that meet no frontend can be resized"
        elif self.classes is not None and sorted(self.classes) != sorted(track.classes):
            fault = "they have other classes"
        else:
            return track
        raise InputError(f"The model does not fit the {track.name} track: {fault}.")

    @property
    def architecture(self) -> str:
        name = "ONNX graph" if isinstance(self.backbone, GraphDescription) else self.backbone.name
        return f"{self.frontend.name} + {name}" if self.frontend else name

    @property
    def lca(self) -> LCAFrontend | None:
        return self.frontend if isinstance(self.frontend, LCAFrontend) else None

    @property
    def backbone_channels(self) -> int:
        if self.frontend is None or isinstance(self.frontend, StandardizeFrontend):
            return len(self.mean)
        return self.frontend.features


class Setting(Frozen):
    """Something that weights do not record, with where its value came from."""

    key: str
    value: str
    source: Source


class ModelCard(Frozen):
    """The `model` object of a result."""

    architecture: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    parameters: int
    weights_sha256: str
    description: Description
    settings: list[Setting]
    warnings: list[str]
