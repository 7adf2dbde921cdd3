"""Test images or clips as a network would have met them in training, ordered so that a few stand for all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.data.tracks import Track
from lcabench.benchmark.lca.layers import standardise

POOL = 1500  # images to choose from
CHOSEN = 256
LARGE = 3 * 64 * 64  # values of a sample, above which fewer must do
LARGE_POOL, LARGE_CHOSEN = 512, 48
IMAGENET_SIDE = 224
NOISE = 0.12  # the least that randomised smoothing usually trains with


@dataclass(frozen=True)
class Augmentation:
    crop: bool = False  # pad by an eighth of the side, crop at random, and flip
    black: bool = True  # whether that padding is added before normalisation, or is zero after it
    cutout: bool = False  # a square of half the side is zero after normalisation
    zoom: bool = False  # a slightly smaller crop is resized to the full side


PLAIN, CROP = Augmentation(), Augmentation(crop=True)
AUGMENTATIONS = (
    CROP,
    PLAIN,
    Augmentation(crop=True, black=False),
    Augmentation(crop=True, cutout=True),
    Augmentation(zoom=True),
)


@dataclass(frozen=True, eq=False)
class Augmented:
    """Representative images under one augmentation."""

    planes: Tensor  # with one more channel, which is 0 where the normalised input is blanked and 1 elsewhere
    labels: Tensor

    def inputs(self, rows: slice, mean: tuple[float, ...], std: tuple[float, ...]) -> Tensor:
        pixels, shown = self.planes[rows, :-1], self.planes[rows, -1:]
        each = (-1, *[1] * (pixels.ndim - 2))
        return (pixels - torch.tensor(mean).view(each)) / torch.tensor(std).view(each) * shown


def is_large(track: Track, side: int | None = None) -> bool:
    return math.prod((track.shape[0], side, side) if side else track.shape) > LARGE


@lru_cache(maxsize=2 * len(AUGMENTATIONS))
def view(dataset: Dataset, augmentation: Augmentation) -> Augmented:
    rows = _pool(dataset)
    planes = _augment(_planes(dataset, rows), augmentation)
    chosen = _representative(_traits(planes), min(CHOSEN, len(planes)))
    return Augmented(planes[chosen], torch.from_numpy(dataset.labels[rows[chosen]]))


def resized(whole: Augmented, side: int) -> Augmented:
    """Fewer images will do, the more positions each has."""
    count = max(1, len(whole.labels) * whole.planes.shape[-1] // (2 * side))
    return Augmented(_resized(whole.planes[:count], (side, side)), whole.labels[:count])


def mixed(plain: Augmented) -> Augmented:
    """The view with the mean and covariance that mixup leaves, where its weights are uniform."""
    return Augmented(torch.lerp(plain.planes.mean(0), plain.planes, math.sqrt(2 / 3)), plain.labels)


def noisy(plain: Augmented) -> Augmented:
    noise = NOISE * torch.randn(plain.planes.shape, generator=torch.Generator().manual_seed(0))
    noise[:, -1] = 0
    return Augmented(plain.planes + noise, plain.labels)


def standardised(plain: Augmented, over: str) -> Augmented:
    return Augmented(torch.cat([standardise(plain.planes[:, :-1], over), plain.planes[:, -1:]], dim=1), plain.labels)


def shifted(maps: Tensor) -> Tensor:
    """Padded with zeros by an eighth of the side, and cropped. Any few rows have a fair mix of offsets."""
    (height, width), margin = maps.shape[-2:], maps.shape[-1] // 8
    rows = torch.arange(len(maps))
    top, left = (
        ((0.5 + rows * step) % 1 * (2 * margin + 1)).long() for step in (0.7548777, 0.5698403)
    )  # Roberts' sequence
    crops = F.pad(maps.flatten(1, -3), (margin,) * 4).unfold(2, height, 1).unfold(3, width, 1)
    return crops[rows, :, top, left].view(maps.shape)


@lru_cache(maxsize=2)
def _pool(dataset: Dataset) -> NDArray[np.intp]:
    """The rows that a view is chosen from."""
    large, rows = is_large(dataset.track), np.arange(len(dataset))
    if 2 * np.count_nonzero(np.diff(dataset.labels)) < len(dataset):  # sorted by class, so no prefix is fair
        rows = np.random.default_rng(0).permutation(rows)
    if not large:
        return rows[:POOL]
    rows = rows[:LARGE_POOL]
    traits = torch.cat([_traits(_planes(dataset, rows[at : at + 8])) for at in range(0, len(rows), 8)])
    return rows[_representative(traits, min(LARGE_CHOSEN, len(rows)))]


def _planes(dataset: Dataset, rows: NDArray[np.intp]) -> Tensor:
    pixels = torch.from_numpy(dataset.pixels(rows))
    return torch.cat([pixels, torch.ones_like(pixels[:, :1])], dim=1)


def _resized(planes: Tensor, sides: Sequence[int]) -> Tensor:
    return F.interpolate(planes.flatten(1, -3), list(sides), mode="bilinear").view(*planes.shape[:-2], *sides)


def _augment(planes: Tensor, augmentation: Augmentation) -> Tensor:
    side, random = planes.shape[-1], torch.Generator().manual_seed(0)
    if augmentation.crop:
        planes = shifted(planes)
        planes[:, -1].clamp_(min=float(augmentation.black))
        planes[::2] = planes[::2].flip(-1)
    if augmentation.zoom:
        planes = _resized(planes[..., 1:-1, 1:-1], planes.shape[-2:])
    if augmentation.cutout:
        offsets = torch.arange(side) - torch.randint(side, (2, len(planes), 1), generator=random)
        rows, columns = (-side // 4 <= offsets) & (offsets < side // 4)
        square = rows[:, :, None] & columns[:, None, :]
        planes = planes * ~square.view(len(planes), *[1] * (planes.ndim - 3), side, side)
    return planes


def _traits(planes: Tensor) -> Tensor:
    """What the statistics of early layers mostly depend on: colour, contrast and fine detail."""
    pixels = planes[:, :-1]
    grey = pixels.mean(1, keepdim=True)
    colours = (pixels - grey).flatten(2)
    edges = [grey.diff(n, dim=axis).flatten(1) for n in (1, 2) for axis in range(2, grey.ndim) if grey.shape[axis] > n]
    detail = torch.stack([edge.square().mean(1) for edge in edges], dim=1)
    contrast = grey.flatten(1).var(1, keepdim=True)
    power = [colours.square().mean(2), grey.flatten(1).square().mean(1, keepdim=True), contrast, detail]
    relative = (detail / (contrast + 1e-4)).sqrt()  # what is left once LCA has standardised the image
    return torch.cat([planes.flatten(2).mean(2), *power, detail.sqrt(), relative], dim=1)


def _representative(traits: Tensor, count: int) -> list[int]:
    """Herding: each next row is the one that brings the mean of those chosen nearest to the mean of all."""
    traits = (traits - traits.mean(0)) / (traits.std(0, correction=int(len(traits) > 1)) + 1e-9)
    chosen, total, lengths = [], torch.zeros(traits.shape[1]), traits.square().sum(1)
    for _ in range(count):
        chosen.append(int((2 * traits @ total + lengths).argmin()))
        total += traits[chosen[-1]]
        lengths[chosen[-1]] = torch.inf
    return chosen
