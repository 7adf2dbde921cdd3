"""Images kept from an evaluation: what the model saw, and what it answered."""

import zlib
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from lcabench.benchmark.protocol import FAMILIES, Cell

PER_ATTACK_CELL = 3


class Exhibit(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", from_attributes=True)

    family: str
    condition: str
    severity: int
    sample: Annotated[int, Field(ge=0)]  # its index in the test set
    label: Annotated[int, Field(ge=0)]
    answer: Annotated[int, Field(ge=0)]
    noise_seed: int  # with torch seeded so, a randomised model gives this image, alone, the same answer
    packed: bytes

    def pixels(self, shape: tuple[int, ...]) -> NDArray[np.float32]:
        return np.frombuffer(zlib.decompress(self.packed), "<f4").reshape(shape)


def pack_pixels(pixels: NDArray[np.float32]) -> bytes:
    return zlib.compress(pixels.astype("<f4").tobytes(), level=1)


def exhibits_at(cell: Cell, exhibits: Sequence[Exhibit]) -> list[Exhibit]:
    """The cell's own. An attack's are topped up from its smaller radii, where the samples that it lacks fell."""
    mildest = 1 if FAMILIES[cell.family].attack else cell.severity
    found = [
        exhibit
        for exhibit in exhibits
        if (exhibit.family, exhibit.condition) == cell[:2] and mildest <= exhibit.severity <= cell.severity
    ]
    return sorted(found, key=lambda exhibit: -exhibit.severity)[:PER_ATTACK_CELL]
