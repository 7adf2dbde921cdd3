"""CIFAR-10-C's corruptions, each stated again with other tools and with the published constants."""

import hashlib
import math
from collections import defaultdict
from itertools import product

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from skimage import color, data, filters, util

from lcabench.benchmark.corruptions.common import corrupt

PHOTO = data.astronaut()[::16, ::16].copy()  # channels last, as the other libraries like it
PHOTO[:2] = np.arange(0, 256, 8)[:, None]  # greys have no hue, which is a special case
X = PHOTO / 255


def severities(*constants):
    return pytest.mark.parametrize(("severity", "c"), list(enumerate(constants, start=1)))


def corrupted(name, severity, random=None, image=PHOTO):
    return corrupt(name, image.transpose(2, 0, 1), severity, random or np.random.default_rng(0)).transpose(1, 2, 0)


def assert_truncates(found, expected):
    """Bytes are cut off, never rounded. The slack is float32's, which some of the statements use."""
    lost = expected.clip(0, 1) * 255 - found
    assert -1e-3 < lost.min() <= lost.max() < 1 + 1e-3


def assert_distributed(name, severity, level, below):
    """`below(t)` is the chance that the value is under t before it is clipped and truncated."""
    found = corrupted(name, severity, image=np.full((256, 256, 3), level, np.uint8))
    shares = np.bincount(found.ravel(), minlength=256).cumsum()[:-1] / found.size
    assert np.abs(shares - below(np.arange(1, 256) / 255)).max() < 0.004
    assert np.abs(np.corrcoef(found.reshape(-1, 3).T) - np.eye(3)).max() < 0.02


@severities(0.04, 0.06, 0.08, 0.09, 0.10)
@pytest.mark.parametrize("level", [20, 200])
def test_gaussian_noise(severity, c, level):
    assert_distributed("gaussian_noise", severity, level, stats.norm(level / 255, c).cdf)


@severities(0.06, 0.10, 0.12, 0.16, 0.20)
@pytest.mark.parametrize("level", [20, 200])
def test_speckle_noise(severity, c, level):
    assert_distributed("speckle_noise", severity, level, stats.norm(level / 255, c * level / 255).cdf)


@severities(500, 250, 100, 75, 50)
@pytest.mark.parametrize("level", [20, 200])
def test_shot_noise(severity, c, level):
    photons = stats.poisson(c * level / 255)
    assert_distributed("shot_noise", severity, level, lambda t: photons.cdf(np.ceil(t * c - 1e-9) - 1))


@severities(0.01, 0.02, 0.03, 0.05, 0.07)
def test_impulse_noise(severity, c):
    image = np.tile(PHOTO.clip(1, 254), (16, 16, 1))
    found = corrupted("impulse_noise", severity, image=image)
    expected = util.random_noise(image / 255, "s&p", rng=1, amount=c) * 255
    for extreme in (0, 255):
        assert (found == extreme).mean() == pytest.approx((expected == extreme).mean(), rel=0.08)
    hit = np.isin(found, (0, 255))
    assert (found[~hit] == image[~hit]).all()
    assert hit.all(axis=2).mean() < c / 10  # channel by channel


@severities(0.4, 0.6, 0.7, 0.8, 1)
def test_gaussian_blur(severity, c):
    assert_truncates(corrupted("gaussian_blur", severity), filters.gaussian(X, c, channel_axis=2))


@severities((0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1))
def test_defocus_blur(severity, c):
    disc = np.array([[math.dist((row, column), (8, 8)) <= c[0] for column in range(17)] for row in range(17)])
    lens = cv2.GaussianBlur(disc / disc.sum(), (3, 3), c[1])
    assert_truncates(corrupted("defocus_blur", severity), cv2.filter2D(X, -1, lens))


class Aimed:
    """In place of a generator, for a chosen angle."""

    def __init__(self, degrees):
        self.degrees = degrees

    def uniform(self, low, high):
        assert (low, high) == (-45, 45)
        return self.degrees


@severities((6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5))
@pytest.mark.parametrize("degrees", [-44, -10, 0, 23])
def test_motion_blur(severity, c, degrees):
    streak = np.zeros((41, 41))
    for tap in range(2 * c[0] + 1):
        row, column = (round(tap * side(math.radians(degrees))) for side in (math.sin, math.cos))
        streak[20 + row, 20 + column] += stats.norm(0, c[1]).pdf(tap)
    expected = cv2.filter2D(X, -1, streak / streak.sum(), borderType=cv2.BORDER_REPLICATE)
    assert_truncates(corrupted("motion_blur", severity, Aimed(degrees)), np.rint(expected * 65535) / 65535)


def test_motion_blur_gives_imagemagicks_bytes():
    """The digest is of the pixels from ImageMagick 6.9.11 Q16: convert in.png -motion-blur 9x2.5+23 out.png"""
    image = (np.arange(3072) ** 2 % 251).astype(np.uint8).reshape(32, 32, 3)
    found = corrupted("motion_blur", 5, Aimed(23), image)
    assert hashlib.sha256(found.tobytes()).hexdigest()[:16] == "a7d34f1f3ba88571"


@severities(1.06, 1.11, 1.16, 1.21, 1.26)
def test_zoom_blur(severity, c):
    def centre(image, side):
        start = (image.shape[-1] - side) // 2
        return image[..., start : start + side, start : start + side]

    copies = [x := torch.from_numpy(X).permute(2, 0, 1)[None]]
    for factor in np.arange(1, c, 0.01):
        side = math.ceil(32 / factor)
        copies.append(
            centre(F.interpolate(centre(x, side), round(side * factor), mode="bilinear", align_corners=True), 32)
        )
    assert_truncates(corrupted("zoom_blur", severity), torch.cat(copies).mean(dim=0).permute(1, 2, 0).numpy())


def diamond_square(decay, random):
    """Point by point, as textbooks give it."""
    heights, wibble = defaultdict(float), 100
    corners, sides = list(product((-1, 1), repeat=2)), [(-1, 0), (1, 0), (0, -1), (0, 1)]
    for half in (16, 8, 4, 2, 1):
        for top, left, neighbours in ((half, half, corners), (0, half, sides), (half, 0, sides)):
            for row, column in product(range(top, 32, 2 * half), range(left, 32, 2 * half)):
                around = [heights[(row + down * half) % 32, (column + right * half) % 32] for down, right in neighbours]
                heights[row, column] = sum(around) / 4 + random.uniform(-(wibble**2), wibble**2)
        wibble /= decay
    grid = np.reshape([heights[point] for point in product(range(32), repeat=2)], (32, 32, 1))
    return (grid - grid.min()) / np.ptp(grid)


@severities((0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75))
def test_fog(severity, c):
    dim = PHOTO.clip(0, 180)
    haze, peak = c[0] * diamond_square(c[1], np.random.default_rng(0)), 180 / 255
    assert_truncates(corrupted("fog", severity, image=dim), (dim / 255 + haze) * peak / (peak + c[0]))


@severities(0.75, 0.5, 0.4, 0.3, 0.15)
def test_contrast(severity, c):
    flat = np.broadcast_to(cv2.mean(X)[:3], X.shape).copy()
    assert_truncates(corrupted("contrast", severity), cv2.addWeighted(X, c, flat, 1 - c, 0))


@severities((0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2))
def test_saturate(severity, c):
    hue, saturation, value = color.rgb2hsv(X).transpose(2, 0, 1)
    expected = color.hsv2rgb(np.dstack([hue, (saturation * c[0] + c[1]).clip(0, 1), value]))
    assert_truncates(corrupted("saturate", severity), expected)
