"""Arrays as small PNG pictures."""

import base64
import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SHOWN_FRAMES = 3


def png_base64(pixels: NDArray[np.float32]) -> str:
    return base64.b64encode(png(pixels)).decode()


def png(pixels: NDArray[np.float32], within: tuple[int, int] | None = None) -> bytes:
    """An image in [0, 1], with one or three channels first. A clip's first, middle and last frame stand in a row."""
    if pixels.ndim == 4:
        shown = np.linspace(0, pixels.shape[1] - 1, SHOWN_FRAMES).round().astype(int)
        pixels = np.concatenate([pixels[:, frame] for frame in shown], axis=-1)
    levels = np.rint(np.nan_to_num(pixels).clip(0, 1) * 255).astype(np.uint8)
    picture = Image.fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0))
    picture.thumbnail(within or picture.size)
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue()
