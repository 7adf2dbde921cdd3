"""The module that a description stands for."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lcabench.benchmark.lca.layers import LCAConv
from lcabench.benchmark.models.densenet import build_densenet
from lcabench.benchmark.models.description import Backbone, DenseNet, Description, LCAFrontend, ModelCard, ResNet
from lcabench.benchmark.models.frontends import SHAPE_FIELDS, build_frontend
from lcabench.benchmark.models.graph import GraphNetwork
from lcabench.benchmark.models.resnet import build_resnet


class Normalize(nn.Module):
    """Its constants belong to the description, so they stay out of the state_dict."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float], dimensions: int) -> None:
        super().__init__()
        shape = (-1, *[1] * (dimensions - 1))
        self.register_buffer("mean", torch.tensor(mean, device="cpu").view(shape), persistent=False)
        self.register_buffer("std", torch.tensor(std, device="cpu").view(shape), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std


class Resize(nn.Module):
    """Bilinear, as torchvision's `Resize` is by default."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, images: Tensor) -> Tensor:
        shrinks = self.side < images.shape[-1]
        return F.interpolate(images, (self.side, self.side), mode="bilinear", antialias=shrinks)


class Reorder(nn.Module):
    """From logits in the order of the names `given` to that of the names `wanted`."""

    columns: Tensor

    def __init__(self, given: Sequence[str], wanted: Sequence[str]) -> None:
        super().__init__()
        places = {name: place for place, name in enumerate(given)}
        self.register_buffer("columns", torch.tensor([places[name] for name in wanted], device="cpu"), persistent=False)

    def forward(self, logits: Tensor) -> Tensor:
        return logits[:, self.columns]


class Network(nn.Module):
    """From [0, 1] pixels to logits. A new one is freshly initialised and trainable."""

    card: ModelCard  # of a network that was loaded from a file

    def __init__(self, description: Description) -> None:
        super().__init__()
        track = description.checked_track()
        self.description = description
        self.normalize = Normalize(description.mean, description.std, len(track.shape))
        self.resize = Resize(description.resize) if description.resize else None
        self.frontend = build_frontend(description.frontend, track.shape) if description.frontend else None
        self.backbone = _backbone(description.backbone, description.backbone_channels, len(track.classes))
        self.reorder = Reorder(description.classes, track.classes) if description.classes else None

    def forward(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.backbone(self.features(pixels))
        return logits if self.reorder is None else self.reorder(logits)

    def features(self, pixels: Tensor) -> Tensor:
        """What the backbone reads."""
        x: Tensor = self.normalize(pixels)
        x = x if self.resize is None else self.resize(x)
        return x if self.frontend is None else self.frontend(x)

    def current_description(self) -> Description:
        """With any setting that was changed on the LCA layer since it was built."""
        if not (isinstance(self.frontend, LCAConv) and self.description.lca):
            return self.description
        fixed = self.description.lca.model_dump(include=SHAPE_FIELDS)
        live = {name: getattr(self.frontend, name) for name in LCAFrontend.model_fields.keys() - SHAPE_FIELDS}
        stride = self.frontend.stride
        frontend = LCAFrontend.model_validate(fixed | live | {"stride": stride if len(set(stride)) > 1 else stride[0]})
        return self.description.model_copy(update={"frontend": frontend})


def skeleton(description: Description) -> Network:
    """The network without its weights, which costs no memory however large the description claims to be."""
    with torch.device("meta"), torch.random.fork_rng([]):
        return Network(description)


def assemble(description: Description, weights: Mapping[str, Tensor]) -> Network:
    """A frozen network in evaluation mode, which shares these tensors."""
    network = skeleton(description)
    network.load_state_dict(dict(weights), assign=True)
    return network.requires_grad_(False).eval()


def _backbone(backbone: Backbone, channels: int, classes: int) -> nn.Module:
    match backbone:
        case ResNet():
            return build_resnet(backbone, channels, classes)
        case DenseNet():
            return build_densenet(backbone, channels, classes)
        case _:
            return GraphNetwork(backbone)
