"""The fixed first layers that the paper compares. None is trained with labels."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lcabench.benchmark.lca.layers import LCAConv, LCAConv2d, LCAConv3d, standardise
from lcabench.benchmark.models.description import (
    FeatureFrontend,
    Frontend,
    LCAFrontend,
    Standardization,
    StandardizeFrontend,
    VOneFrontend,
)

SHAPE_FIELDS = {"kind", "features", "kernel"}  # the other fields of an LCA frontend are arguments of its layer
LEAST_ENERGY = 1e-30  # its root has no gradient at zero, where the original's is NaN
LEAST_VARIANCE = 1e-4


class Standardize(nn.Module):
    def __init__(self, over: Standardization) -> None:
        super().__init__()
        self.over = over

    def forward(self, x: Tensor) -> Tensor:
        return standardise(x, self.over)


class VOneCells(nn.Module):
    """VOneNet's model of V1 (Dapello et al., 2020), from its Gabor responses to its mean firing rates.

    The responses come as the simple cells', the complex cells', and those of the complex cells' quadrature partners.
    """

    def __init__(self, cells: VOneFrontend) -> None:
        super().__init__()
        self.cells = cells

    def forward(self, responses: Tensor) -> Tensor:
        cells = self.cells
        simple, in_phase, quadrature = responses.split([cells.simple, cells.complex, cells.complex], dim=1)
        energy = torch.addcmul(in_phase.square(), quadrature, quadrature).clamp_min(LEAST_ENERGY).div(2).sqrt()
        return torch.cat([simple.relu(), energy], dim=1) * cells.gain


class VOneNoise(nn.Module):
    """The cells' noise, which stays on at test time."""

    def __init__(self, cells: VOneFrontend) -> None:
        super().__init__()
        self.cells = cells

    def forward(self, rates: Tensor) -> Tensor:
        cells = self.cells
        noise = torch.randn(rates.shape, dtype=rates.dtype, device=rates.device)  # the same in any memory layout
        if cells.noise_model == "gaussian":
            return rates.add(noise, alpha=cells.noise_scale).relu()
        deviation = (rates * cells.noise_scale + (cells.noise_level + LEAST_VARIANCE)).sqrt()
        return torch.addcmul(rates, noise, deviation, value=1 / cells.noise_scale).relu()


def build_frontend(frontend: Frontend, shape: Sequence[int]) -> nn.Module:
    """A frozen layer for samples of this shape. Its weights still have to be learned, drawn or loaded."""
    layers: dict[str, nn.Module]
    match frontend:
        case LCAFrontend():
            return build_lca(frontend, shape)
        case StandardizeFrontend():
            return Standardize(frontend.standardize)
        case FeatureFrontend():
            filters = _filters(shape, frontend.features, frontend.kernel, frontend.stride)
            layers = {"standardize": Standardize(frontend.standardize), "filters": filters, "activation": nn.ReLU()}
        case VOneFrontend():
            frames = (1,) * (len(shape) - 3)  # a clip's frames are filtered one by one
            kernel, stride = ((*frames, size, size) for size in (frontend.kernel, frontend.stride))
            filters = _filters(shape, frontend.simple + 2 * frontend.complex, kernel, stride)
            layers = {"filters": filters, "cells": VOneCells(frontend)}
            if frontend.noise:
                layers["noise"] = VOneNoise(frontend)
    return nn.Sequential(OrderedDict(layers)).requires_grad_(False)


def build_lca(lca: LCAFrontend, shape: Sequence[int]) -> LCAConv:
    layer = LCAConv2d if len(shape) == 3 else LCAConv3d
    with torch.device("cpu"):  # it is small, and on the meta device its initialiser takes a second to import
        return layer(shape[0], lca.features, lca.kernel, **lca.model_dump(exclude=SHAPE_FIELDS))


def _filters(
    shape: Sequence[int], outputs: int, kernel: int | tuple[int, ...], stride: int | tuple[int, ...]
) -> nn.Module:
    sides = (kernel,) * (len(shape) - 1) if isinstance(kernel, int) else kernel
    convolution: type[nn.Module] = nn.Conv2d if len(shape) == 3 else nn.Conv3d
    return convolution(shape[0], outputs, sides, stride, padding=tuple(side // 2 for side in sides), bias=False)
