"""Images kept from an evaluation: what the model saw, and what it answered."""

import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from lcabench.benchmark.protocols.family import Cell, Family
from lcabench.benchmark.results.pictures import png

PER_ATTACK_CELL = 3
EVIDENCE_BYTES = 8 * 2**20  # for each attack and norm; a track's largest sample takes under 7 MiB
PICTURE_BOX = (384, 192)  # twice the size at which pages show them
PNG_MAGIC = b"\x89PNG"


class KeptImage(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", from_attributes=True)

    family: str
    condition: str
    severity: int
    sample: Annotated[int, Field(ge=0)]  # its index in the test set
    label: Annotated[int, Field(ge=0)]
    answer: Annotated[int, Field(ge=0)]
    noise_seed: int  # with torch seeded so, a randomised model gives this image, alone, the same answer
    packed: bytes  # the exact pixels, or else only a small PNG of them

    @property
    def exact(self) -> bool:
        return not self.packed.startswith(PNG_MAGIC)

    def pixels(self, shape: tuple[int, ...]) -> NDArray[np.float32]:
        return np.frombuffer(zlib.decompress(self.packed), "<f4").reshape(shape)

    def picture(self, shape: tuple[int, ...]) -> bytes:
        return png(self.pixels(shape), within=PICTURE_BOX) if self.exact else self.packed


def pack_pixels(pixels: NDArray[np.float32]) -> bytes:
    return zlib.compress(pixels.astype("<f4").tobytes(), level=1)


def to_keep(
    images: Sequence[KeptImage], family: Family, shape: tuple[int, ...], room: int = EVIDENCE_BYTES
) -> list[KeptImage]:
    """Of one family's images, oldest first, those worth storing. Every cell keeps at least a picture.

    Only exact pixels prove that an attack won. Each radius's first example goes before any second one, and the smallest
    radius before the others, since an example within it proves the break at every larger radius too.
    """
    in_cell, used = Counter[tuple[str, int]](), Counter[str]()
    placed, kept = [], []
    for image in images:
        placed.append((in_cell[cell := (image.condition, image.severity)], image))
        in_cell[cell] += 1
    for place, image in sorted(placed, key=lambda each: (each[0], each[1].severity)):
        is_evidence = family.attack and image.exact and place < PER_ATTACK_CELL
        if is_evidence and used[image.condition] + len(image.packed) <= room:
            used[image.condition] += len(image.packed)
            kept.append(image)
        elif place == 0:
            kept.append(image.model_copy(update={"packed": image.picture(shape)}))
    return kept


def kept_images_at(family: Family, cell: Cell, images: Sequence[KeptImage]) -> list[KeptImage]:
    """The cell's own. An attack's are topped up from its smaller radii, where the samples that it lacks fell."""
    mildest = 1 if family.attack else cell.severity
    found = [
        image
        for image in images
        if (image.family, image.condition) == cell[:2] and mildest <= image.severity <= cell.severity
    ]
    return sorted(found, key=lambda image: -image.severity)[:PER_ATTACK_CELL]
