"""Test images as a network would have met them in training, ordered so that a few stand for all."""

from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from lcabench.benchmark.data.datasets import Dataset

POOL = 1500  # images to choose from
CHOSEN = 256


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
class View:
    """Representative images under one augmentation."""

    planes: Tensor  # with one more channel, which is 0 where the normalised input is blanked and 1 elsewhere
    labels: Tensor

    def inputs(self, rows: slice, mean: tuple[float, ...], std: tuple[float, ...]) -> Tensor:
        pixels, shown = self.planes[rows, :-1], self.planes[rows, -1:]
        return (pixels - torch.tensor(mean).view(-1, 1, 1)) / torch.tensor(std).view(-1, 1, 1) * shown


@lru_cache(maxsize=2 * len(AUGMENTATIONS))
def view(dataset: Dataset, augmentation: Augmentation) -> View:
    pixels = torch.from_numpy(dataset.pixels(slice(POOL)))
    planes = _augment(torch.cat([pixels, torch.ones_like(pixels[:, :1])], dim=1), augmentation)
    chosen = _representative(_traits(planes), min(CHOSEN, len(planes)))
    return View(planes[chosen], torch.from_numpy(dataset.labels[chosen]))


def enlarged(small: View, factor: int) -> View:
    count = CHOSEN // 2 // factor
    return View(F.interpolate(small.planes[:count], scale_factor=factor, mode="bilinear"), small.labels[:count])


def shifted(maps: Tensor) -> Tensor:
    """Padded with zeros by an eighth of the side, and cropped. Any few rows have a fair mix of offsets."""
    side, margin = maps.shape[-1], maps.shape[-1] // 8
    rows = torch.arange(len(maps))
    top, left = (
        ((0.5 + rows * step) % 1 * (2 * margin + 1)).long() for step in (0.7548777, 0.5698403)
    )  # Roberts' sequence
    return F.pad(maps, (margin,) * 4).unfold(2, side, 1).unfold(3, side, 1)[rows, :, top, left]


def _augment(planes: Tensor, augmentation: Augmentation) -> Tensor:
    side, random = planes.shape[-1], torch.Generator().manual_seed(0)
    if augmentation.crop:
        planes = shifted(planes)
        planes[:, -1].clamp_(min=float(augmentation.black))
        planes[::2] = planes[::2].flip(3)
    if augmentation.zoom:
        planes = F.interpolate(planes[..., 1:-1, 1:-1], side, mode="bilinear")
    if augmentation.cutout:
        offsets = torch.arange(side) - torch.randint(side, (2, len(planes), 1), generator=random)
        rows, columns = (-side // 4 <= offsets) & (offsets < side // 4)
        planes = planes * ~(rows[:, None, :, None] & columns[:, None, None, :])
    return planes


def _traits(planes: Tensor) -> Tensor:
    """What the statistics of early layers mostly depend on: colour, contrast and fine detail."""
    pixels = planes[:, :-1]
    grey = pixels.mean(1, keepdim=True)
    colours = (pixels - grey).flatten(2)
    edges = [grey.diff(n, dim=axis).flatten(1) for n in (1, 2) for axis in (2, 3)]
    detail = torch.stack([edge.square().mean(1) for edge in edges], dim=1)
    contrast = grey.flatten(1).var(1, keepdim=True)
    power = [colours.square().mean(2), grey.flatten(1).square().mean(1, keepdim=True), contrast, detail]
    relative = (detail / (contrast + 1e-4)).sqrt()  # what is left once LCA has standardised the image
    return torch.cat([planes.mean((2, 3)), *power, detail.sqrt(), relative], dim=1)


def _representative(traits: Tensor, count: int) -> list[int]:
    """Herding: each next row is the one that brings the mean of those chosen nearest to the mean of all."""
    traits = (traits - traits.mean(0)) / (traits.std(0) + 1e-9)
    chosen, total, lengths = [], torch.zeros(traits.shape[1]), traits.square().sum(1)
    for _ in range(count):
        chosen.append(int((2 * traits @ total + lengths).argmin()))
        total += traits[chosen[-1]]
        lengths[chosen[-1]] = torch.inf
    return chosen
