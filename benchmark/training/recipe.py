"""What a recipe states. Imports no torch."""

from dataclasses import dataclass
from typing import Literal

from lcabench.benchmark.models.description import Description, LCAFrontend


@dataclass(frozen=True, kw_only=True)
class DictionaryRecipe:
    """Features that are learned without labels."""

    name: str
    title: str
    track: str
    rule: Literal["lca", "krotov"]
    layer: LCAFrontend  # Krotov's rule takes only the shape and the standardisation from it
    updates: int
    batch_size: int
    rate: float  # at the first update; it falls linearly to zero


@dataclass(frozen=True)
class PGDAdversary:
    radius: float  # L2
    steps: int


@dataclass(frozen=True, kw_only=True)
class ModelRecipe:
    name: str
    title: str
    model: Description
    epochs: int
    batch_size: int = 128
    peak_rate: float = 0.12  # of a one-cycle schedule
    weight_decay: float = 1e-3
    images: int | None = None  # a random part of the training set, in place of all of it
    # `crop` is the paper's random crop and mirror image. `shift` moves the frontend's output, so LCA's can be kept.
    augmentation: Literal["crop", "shift", "none"] = "crop"
    half_precision: bool = False  # whether the backbone trains in bfloat16, where the hardware has it
    adversary: PGDAdversary | None = None
    dictionary: DictionaryRecipe | None = None
    start: "ModelRecipe | None" = None  # whose backbone it begins with, in every layer of the same shape


Recipe = DictionaryRecipe | ModelRecipe
