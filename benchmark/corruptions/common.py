"""The 11 of Hendrycks and Dietterich's common corruptions that the paper uses, with CIFAR-10-C's constants.

Each function takes one (3, 32, 32) image in [0, 1], a severity's constant and a random generator.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

Image = NDArray[np.float64]

SIDE = 32


def corrupt(name: str, image: NDArray[np.uint8], severity: int, random: Generator) -> NDArray[np.uint8]:
    """The image under one corruption, at a severity from 1 to 5. Like the original, this truncates to bytes."""
    function, constants = RECIPES[name]
    return (function(image / 255, constants[severity - 1], random).clip(0, 1) * 255).astype(np.uint8)


def gaussian_noise(image: Image, sigma: float, random: Generator) -> Image:
    return image + random.normal(0, sigma, image.shape)


def shot_noise(image: Image, photons: int, random: Generator) -> Image:
    return random.poisson(image * photons) / photons


def impulse_noise(image: Image, share: float, random: Generator) -> Image:
    draws = random.random(image.shape)
    return np.where(draws < share, draws < share / 2, image)


def speckle_noise(image: Image, sigma: float, random: Generator) -> Image:
    return image * random.normal(1, sigma, image.shape)


def gaussian_blur(image: Image, sigma: float, _: Generator) -> Image:
    return np.asarray(ndimage.gaussian_filter(image, sigma, mode="nearest", axes=(1, 2)))


def defocus_blur(image: Image, lens: tuple[float, float], _: Generator) -> Image:
    return np.asarray(ndimage.correlate(image, _defocus_kernel(*lens)[None], mode="mirror"))


@cache
def _defocus_kernel(radius: float, sigma: float) -> Image:
    """A disc smoothed by a 3x3 Gaussian. No radius here reaches the edge of the 5x5 grid."""
    disc = np.hypot(*np.mgrid[-2:3, -2:3]) <= radius
    return np.asarray(ndimage.gaussian_filter(disc / disc.sum(), sigma, radius=1, mode="constant"))


def motion_blur(image: Image, streak: tuple[int, float], random: Generator) -> Image:
    """ImageMagick's motion blur: a one-sided Gaussian average along a line, with replicated edges."""
    radius, sigma = streak
    angle = math.radians(random.uniform(-45, 45))
    taps = np.arange(2 * radius + 1)
    weights = np.exp(-0.5 * (taps / sigma) ** 2)
    rows, columns = (
        (np.arange(SIDE) + np.ceil(taps * step - 0.5).astype(int)[:, None]).clip(0, SIDE - 1)
        for step in (math.sin(angle), math.cos(angle))
    )
    shifted = image.reshape(3, -1).take(rows[:, :, None] * SIDE + columns[:, None, :], axis=1)
    blurred = np.einsum("ctij,t->cij", shifted, weights / weights.sum())
    return np.asarray(np.rint(blurred * 65535) / 65535)  # ImageMagick works in 16 bits


def zoom_blur(image: Image, copies: int, _: Generator) -> Image:
    zooms = np.stack([_zoom_matrix(step) for step in range(copies)])[:, None]
    return np.asarray((image + (zooms @ image @ zooms.mT).sum(0)) / (copies + 1))


@cache
def _zoom_matrix(step: int) -> Image:
    """Along one axis: enlarge the centre linearly by `step` percent, then trim it to the image's side."""
    factor = 1 + step * (1.01 - 1)  # the step as np.arange rounds it, which decides the crop at some factors
    crop = math.ceil(SIDE / factor)
    start = (SIDE - crop) // 2
    enlarged = ndimage.zoom(np.eye(SIDE)[start : start + crop], (factor, 1), order=1)
    start = (len(enlarged) - SIDE) // 2
    return np.asarray(enlarged[start : start + SIDE])


def fog(image: Image, weather: tuple[float, float], random: Generator) -> Image:
    density, decay = weather
    brightest = image.max()
    return (image + density * _plasma(decay, random)) * brightest / (brightest + density)


def _plasma(decay: float, random: Generator) -> Image:
    """A diamond-square height map that wraps around, scaled to [0, 1]."""
    corners, roughness = np.zeros((1, 1)), 1.0
    while (side := len(corners)) < SIDE:
        after, before = (np.arange(side) + 1) % side, np.arange(side) - 1
        noise = random.uniform(-roughness, roughness, (3, side, side))
        across, down = corners + corners[:, after], corners + corners[after]
        centres = (across + across[after]) / 4 + noise[0]
        finer = np.empty((2 * side, 2 * side))
        finer[::2, ::2] = corners
        finer[1::2, 1::2] = centres
        finer[::2, 1::2] = (across + centres + centres[before]) / 4 + noise[1]
        finer[1::2, ::2] = (down + centres + centres[:, before]) / 4 + noise[2]
        corners, roughness = finer, roughness / decay**2
    return np.asarray((corners - corners.min()) / np.ptp(corners))


def contrast(image: Image, factor: float, _: Generator) -> Image:
    means = image.mean((1, 2), keepdims=True)
    return np.asarray((image - means) * factor + means)


def saturate(image: Image, change: tuple[float, float], _: Generator) -> Image:
    """Scale and raise HSV saturation. Hue fixes where each channel lies between the brightest and the darkest."""
    scale, lift = change
    value, chroma = image.max(0), np.ptp(image, axis=0)
    coloured = chroma > 0
    saturation = np.divide(chroma, value, out=np.zeros_like(value), where=coloured)
    depth = np.ones_like(image)
    depth[0] = 0  # grey has hue 0, so it turns red
    np.divide(value - image, chroma, out=depth, where=coloured)
    return np.asarray(value * (1 - (saturation * scale + lift).clip(0, 1) * depth))


RECIPES: dict[str, tuple[Callable[[Image, Any, Generator], Image], Sequence[Any]]] = {
    "gaussian_noise": (gaussian_noise, (0.04, 0.06, 0.08, 0.09, 0.10)),
    "shot_noise": (shot_noise, (500, 250, 100, 75, 50)),
    "impulse_noise": (impulse_noise, (0.01, 0.02, 0.03, 0.05, 0.07)),
    "speckle_noise": (speckle_noise, (0.06, 0.10, 0.12, 0.16, 0.20)),
    "gaussian_blur": (gaussian_blur, (0.4, 0.6, 0.7, 0.8, 1.0)),
    "defocus_blur": (defocus_blur, ((0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1))),
    "motion_blur": (motion_blur, ((6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5))),
    "zoom_blur": (zoom_blur, (7, 12, 16, 21, 26)),
    "fog": (fog, ((0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75))),
    "contrast": (contrast, (0.75, 0.5, 0.4, 0.3, 0.15)),
    "saturate": (saturate, ((0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2))),
}
