"""VOneNet's fixed filters, drawn from the distributions that Dapello et al. (2020) take from primate V1."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr
from torch import Tensor

from lcabench.benchmark.models.description import VOneFrontend

Values = NDArray[np.float64]

ORIENTATION_EDGES = (-22.5, 22.5, 67.5, 112.5, 157.5)  # degrees
ORIENTATION_COUNTS = (66, 49, 77, 54)
FREQUENCY_EDGES = np.array([0.5, 0.7, 1, 1.4, 2, 2.8, 4, 5.6, 8])  # cycles a degree
FREQUENCY_COUNTS = (4, 4, 8, 25, 32, 26, 28, 12)
EXTENT_EDGES = np.linspace(-1, 0.2, 6)  # log10 of the envelope's deviation, in periods
EXTENT_COUNTS = np.array(  # across the stripes by row, along them by column
    [(2, 0, 1, 0, 0), (8, 9, 4, 1, 0), (1, 2, 19, 17, 3), (0, 0, 1, 7, 4)]
)
EXTENT_FREQUENCY_CORRELATION = 0.75
FIELD_OF_VIEW = 2  # degrees; the original's 8 are for 224 pixels
FINEST = 32  # pixels a degree, near the original's 28; large images cover more degrees


def draw_gabors(cells: VOneFrontend, shape: tuple[int, ...], random: np.random.Generator) -> Tensor:
    """(filters, channels, side, side), in the order that `VOneCells` reads."""
    count, channels, pixels_a_degree = cells.features, shape[0], min(shape[-1] / FIELD_OF_VIEW, FINEST)
    coupling = [[1, EXTENT_FREQUENCY_CORRELATION], [EXTENT_FREQUENCY_CORRELATION, 1]]
    across_rank, frequency_rank = ndtr(random.multivariate_normal([0, 0], coupling, count)).T

    visible = FREQUENCY_EDGES[pixels_a_degree / 2 > FREQUENCY_EDGES]  # finer stripes would alias
    frequency = np.exp(_quantile(frequency_rank, np.log(visible), FREQUENCY_COUNTS[: len(visible) - 1]))
    frequency /= pixels_a_degree
    across = _quantile(across_rank, EXTENT_EDGES[:-1], EXTENT_COUNTS.sum(axis=1))
    rows = EXTENT_COUNTS[np.digitize(across, EXTENT_EDGES[1:-2])]
    along = np.array([_quantile(random.random(), EXTENT_EDGES, row) for row in rows])
    angle = np.radians(_quantile(random.random(count), ORIENTATION_EDGES, ORIENTATION_COUNTS))
    phase = random.uniform(0, 2 * np.pi, count)

    shapes = (frequency, angle, 10**across / frequency, 10**along / frequency)
    in_phase, quadrature = (gabors(cells.kernel, *shapes, phase + lag) for lag in (0, np.pi / 2))
    bank = np.concatenate([in_phase, quadrature[cells.simple :]])
    colours = np.eye(channels)[random.integers(channels, size=len(bank))]  # each filter reads one channel
    return torch.from_numpy(colours[:, :, None, None] * bank[:, None]).float()


def gabors(side: int, frequency: Values, angle: Values, across: Values, along: Values, phase: Values) -> Values:
    """One filter for each entry. `frequency` is in cycles a pixel; `across` and `along` are deviations in pixels."""
    y, x = np.mgrid[:side, :side][..., None] - side // 2
    p, q = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    envelope = np.exp(-((p / across) ** 2 + (q / along) ** 2) / 2) / (2 * np.pi * across * along)
    filters: Values = envelope * np.cos(2 * np.pi * frequency * p + phase)
    return np.moveaxis(filters, -1, 0)


def _quantile(rank: Values | float, edges: ArrayLike, counts: ArrayLike) -> Values:
    """Of a histogram, taken as uniform inside each bin."""
    shares = np.concatenate([[0], np.cumsum(counts) / np.sum(counts)])
    return np.asarray(np.interp(rank, shares, np.asarray(edges, float)))
