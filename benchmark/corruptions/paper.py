"""The paper's three corruptions, on batches of shape (samples, channels, *frames, height, width) in [0, 1]."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lcabench.benchmark.runtime.draws import generator

BLUR_RADIUS = 2
ASPECT_RANGE = (0.3, 3.3)  # height over width, as in torchvision's RandomErasing
AREA_SLACK = 0.025  # without it, only a square would erase a quarter of 32x32


def corrupt(condition: str, pixels: Tensor, value: float, keys: Sequence[int], fill: Sequence[float]) -> Tensor:
    """A corrupted copy of `pixels`. A sample's draws depend on its key alone; `fill` is erasure's colour."""
    if len(keys) != len(pixels):
        raise ValueError(f"Got {len(keys)} keys for {len(pixels)} samples.")
    match condition:
        case "gaussian_noise":
            return gaussian_noise(pixels, value, keys)
        case "gaussian_blur":
            return gaussian_blur(pixels, value)
        case "erasure":
            return erasure(pixels, value, keys, fill)
    raise ValueError(f"There is no corruption {condition!r}.")


def gaussian_noise(pixels: Tensor, sigma: float, keys: Sequence[int]) -> Tensor:
    noise = np.empty(pixels.shape, np.float32)
    for sample, key in zip(noise, keys, strict=True):
        generator(key).standard_normal(dtype=np.float32, out=sample)
    return (pixels + sigma * torch.from_numpy(noise).to(pixels)).clamp(0, 1)


def gaussian_blur(pixels: Tensor, sigma: float) -> Tensor:
    """torchvision's GaussianBlur with a kernel of 5, frame by frame."""
    weights = torch.softmax(-0.5 * (torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1) / sigma) ** 2, 0).tolist()
    blurred = F.pad(pixels.flatten(0, -3), (BLUR_RADIUS,) * 4, mode="reflect")
    # Shifted sums round alike at every batch size and on every device, which a convolution does not.
    for axis in (-2, -1):
        taps = [weight * blurred.narrow(axis, shift, pixels.shape[axis]) for shift, weight in enumerate(weights)]
        blurred = sum(taps[1:], taps[0])
    return blurred.reshape(pixels.shape).clamp(0, 1)


def erasure(pixels: Tensor, area: float, keys: Sequence[int], fill: Sequence[float]) -> Tensor:
    """Fill one rectangle in each frame."""
    _, channels, *frames, height, width = pixels.shape
    sides = _rectangles(height, width, area)
    aspects = np.log(sides[:, 0] / sides[:, 1])
    lowest = math.log(max(ASPECT_RANGE[0], area * height / width))  # any flatter would not fit in the frame
    highest = math.log(min(ASPECT_RANGE[1], height / (area * width)))

    erased = np.zeros((len(pixels), math.prod(frames), height, width), bool)
    for sample, key in zip(erased, keys, strict=True):
        random = generator(key)
        for frame in sample:
            rows, columns = sides[np.abs(aspects - random.uniform(lowest, highest)).argmin()]
            top, left = random.integers(height - rows + 1), random.integers(width - columns + 1)
            frame[top : top + rows, left : left + columns] = True
    mask = torch.from_numpy(erased).to(pixels.device).reshape(len(pixels), 1, *frames, height, width)
    return torch.where(mask, pixels.new_tensor(fill).reshape(channels, *[1] * (pixels.ndim - 2)), pixels)


@cache
def _rectangles(height: int, width: int, area: float) -> np.ndarray:
    """The (rows, columns) of allowed aspect that cover `area` of the frame, or come nearest to it."""
    sides = np.indices((height, width)).reshape(2, -1).T + 1
    aspects = sides[:, 0] / sides[:, 1]
    sides = sides[(aspects >= ASPECT_RANGE[0]) & (aspects <= ASPECT_RANGE[1])]
    errors = np.abs(sides.prod(1) / (area * height * width) - 1)
    return np.asarray(sides[errors <= max(errors.min(), AREA_SLACK)])
