"""The module that a description stands for."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.lca.layers import LCAConv2d
from lcabench.benchmark.models.densenet import build_densenet
from lcabench.benchmark.models.description import Backbone, DenseNet, Description, LCAFrontend, ModelCard, ResNet
from lcabench.benchmark.models.graph import GraphNetwork
from lcabench.benchmark.models.resnet import build_resnet

SHAPE_FIELDS = {"kind", "features", "kernel"}  # the other fields of a frontend are arguments of its layer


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


class Network(nn.Module):
    """From [0, 1] pixels to logits. A new one is freshly initialised and trainable."""

    card: ModelCard  # of a network that was loaded from a file

    def __init__(self, description: Description) -> None:
        super().__init__()
        track = get_track(description.track)
        frontend, channels = description.frontend, track.shape[0]
        self.description = description
        self.normalize = Normalize(description.mean, description.std, len(track.shape))
        self.frontend = build_frontend(frontend, channels) if frontend else None
        self.backbone = _backbone(description.backbone, frontend.features if frontend else channels, len(track.classes))

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.normalize(pixels)
        logits: Tensor = self.backbone(x if self.frontend is None else self.frontend(x))
        return logits

    def current_description(self) -> Description:
        """With any setting that was changed on the LCA layer since it was built."""
        if self.frontend is None or self.description.frontend is None:
            return self.description
        fixed = self.description.frontend.model_dump(include=SHAPE_FIELDS)
        live = {name: getattr(self.frontend, name) for name in LCAFrontend.model_fields.keys() - SHAPE_FIELDS}
        frontend = LCAFrontend.model_validate(fixed | live | {"stride": self.frontend.stride[0]})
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


def build_frontend(lca: LCAFrontend, channels: int) -> LCAConv2d:
    with torch.device("cpu"):  # it is small, and on the meta device its initialiser takes a second to import
        return LCAConv2d(channels, lca.features, lca.kernel, **lca.model_dump(exclude=SHAPE_FIELDS))


def _backbone(backbone: Backbone, channels: int, classes: int) -> nn.Module:
    match backbone:
        case ResNet():
            return build_resnet(backbone, channels, classes)
        case DenseNet():
            return build_densenet(backbone, channels, classes)
        case _:
            return GraphNetwork(backbone)
