"""Arrays as small PNG pictures."""

import base64
import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def png_base64(pixels: NDArray[np.float32]) -> str:
    return base64.b64encode(png(pixels)).decode()


def png(pixels: NDArray[np.float32]) -> bytes:
    """A (channels, height, width) array in [0, 1], with one or three channels."""
    levels = np.rint(np.nan_to_num(pixels).clip(0, 1) * 255).astype(np.uint8)
    file = io.BytesIO()
    Image.fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0)).save(file, "PNG")
    return file.getvalue()
