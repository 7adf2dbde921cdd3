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
from scipy import ndimage, sparse

Image = NDArray[np.float64]

SIDE = 32


def corrupt(name: str, image: NDArray[np.uint8], severity: int, random: Generator) -> NDArray[np.uint8]:
    """The image under one corruption, at a severity from 1 to 5. Like the original, this truncates to bytes."""
    function, constants = RECIPES[name]
    corrupted = function(image / 255, constants[severity - 1], random)
    return np.asarray(corrupted.clip(0, 1) * 255, np.uint8)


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
    total = _zoom_sum(copies) @ image.reshape(3, -1).T
    return np.asarray(total.T.reshape(image.shape) / (copies + 1))


@cache
def _zoom_sum(copies: int) -> sparse.csr_array:
    """The map from a flat channel to the sum of itself and its zoomed copies, in which a pixel reads few others."""
    if copies == 0:
        return sparse.eye_array(SIDE**2, format="csr")
    zoom = sparse.coo_array(_zoom_matrix(copies - 1))
    return _zoom_sum(copies - 1) + sparse.kron(zoom, zoom, format="csr")


def _zoom_matrix(step: int) -> Image:
    """Enlarge the centre of one axis linearly by `step` percent, then trim it to the image's side."""
    factor = 1 + step * (1.01 - 1)  # the step as np.arange rounds it, which decides the crop at some factors
    crop = math.ceil(SIDE / factor)
    start = (SIDE - crop) // 2
    enlarged = ndimage.zoom(np.eye(SIDE)[start : start + crop], (factor, 1), order=1)
    start = (len(enlarged) - SIDE) // 2
    return np.asarray(enlarged[start : start + SIDE])


def fog(image: Image, weather: tuple[float, float], random: Generator) -> Image:
    density, decay = weather
    brightest = image.max()
    return np.asarray((image + density * _plasma(decay, random)) * brightest / (brightest + density))


def _plasma(decay: float, random: Generator) -> Image:
    """A diamond-square height map that wraps around, scaled to [0, 1]."""
    heights, noise = np.zeros(SIDE**2), random.uniform(-1, 1, SIDE**2 - 1)
    for level, points, neighbours, draws in _plasma_steps():
        heights[points] = heights[neighbours].sum(0) / 4 + noise[draws] / decay ** (2 * level)
    return np.asarray((heights - heights.min()) / np.ptp(heights)).reshape(SIDE, SIDE)


@cache
def _plasma_steps() -> list[tuple[int, NDArray[np.intp], NDArray[np.intp], slice]]:
    """At each level the squares' centres, then their edges' midpoints, each with its four neighbours and its draws."""
    grid, steps, drawn = np.arange(SIDE**2).reshape(SIDE, SIDE), [], 0
    for level, half in enumerate((16, 8, 4, 2, 1)):
        even, odd = slice(0, None, 2 * half), slice(half, None, 2 * half)
        centres = grid[odd, odd].ravel(), [(-half, -half), (-half, half), (half, -half), (half, half)]
        edges = np.append(grid[even, odd], grid[odd, even]), [(-half, 0), (half, 0), (0, -half), (0, half)]
        for points, shifts in (centres, edges):
            neighbours = np.stack([np.roll(grid, shift, (0, 1)).take(points) for shift in shifts])
            steps.append((level, points, neighbours, slice(drawn, drawn := drawn + len(points))))
    return steps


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
