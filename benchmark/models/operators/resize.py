"""Resizing as one small matrix an axis, which covers the many conventions that torch's own function does not."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lcabench.benchmark.models.operators.table import Ints, operator, require

MAX_SIDE = 2048


@dataclass(frozen=True)
class _Convention:
    mode: str
    coordinates: str
    rounding: str
    cubic_a: float
    exclude_outside: bool
    antialias: bool


@operator("Resize", "roi", "scales", "sizes")
def resize(
    x: Tensor,
    *,
    roi: Sequence[float] = (),  # read only by a coordinate mode that is refused
    extrapolation_value: float = 0.0,  # likewise
    scales: Sequence[float] = (),
    sizes: Ints = (),
    axes: Ints = (),
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    require(keep_aspect_ratio_policy == "stretch", "keeping the aspect ratio")
    convention = _Convention(
        mode, coordinate_transformation_mode, nearest_mode, cubic_coeff_a, bool(exclude_outside), bool(antialias)
    )
    for axis, given in zip(axes or range(x.ndim), sizes or scales, strict=True):
        old = x.shape[axis]
        new, scale = (int(given), given / old) if sizes else (int(np.float32(given) * old), given)
        if scale != 1:
            require(max(old, new) <= MAX_SIDE and scale >= 1 / old, f"resizing from {old} to {new}")
            matrix = torch.from_numpy(_matrix(old, new, scale, convention)).to(x)
            x = (x.movedim(axis, -1) @ matrix.T).movedim(-1, axis)
    return x


@lru_cache(maxsize=32)
def _matrix(old: int, new: int, scale: float, how: _Convention) -> NDArray[np.float32]:
    """Row i holds the weights with which output i reads the inputs."""
    index, factor = np.arange(new, dtype=np.float32), np.float32(scale)  # float32 settles ties as runtimes do
    centres = {
        "half_pixel": (index + 0.5) / factor - 0.5,
        "pytorch_half_pixel": (index + 0.5) / factor - 0.5 if new > 1 else 0 * index,
        "tf_half_pixel_for_nn": (index + 0.5) / factor,
        "align_corners": index * (old - 1) / max(1, new - 1),
        "asymmetric": index / factor,
    }
    require(how.coordinates in centres, f"the coordinate mode {how.coordinates}")
    centre = centres[how.coordinates][:, None]
    if how.mode == "nearest":
        taps = {
            "round_prefer_floor": np.ceil(centre - 0.5),
            "round_prefer_ceil": np.floor(centre + 0.5),
            "floor": np.floor(centre),
            "ceil": np.ceil(centre),
        }[how.rounding]
        weights = np.ones_like(taps)
    else:
        stretch = min(scale, 1) if how.antialias else 1
        reach = int(2 / stretch) + 1
        taps = np.floor(centre) + np.arange(-reach, reach + 1)
        weights = _kernel(np.abs(taps - centre) * stretch, how)
        if how.exclude_outside:
            weights *= (taps >= 0) & (taps < old)
    matrix = np.zeros((new, old), np.float32)
    columns = taps.clip(0, old - 1).astype(np.intp)
    np.add.at(matrix, (np.arange(new)[:, None], columns), weights / weights.sum(axis=1, keepdims=True))
    return matrix


def _kernel(distance: NDArray[np.float64], how: _Convention) -> NDArray[np.float64]:
    if how.mode == "linear":
        return np.maximum(0, 1 - distance)
    require(how.mode == "cubic", f"the mode {how.mode}")
    near = ((how.cubic_a + 2) * distance - how.cubic_a - 3) * distance**2 + 1
    far = how.cubic_a * (distance - 1) * (distance - 2) ** 2
    return np.select([distance <= 1, distance < 2], [near, far])
