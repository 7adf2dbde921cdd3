"""What a recipe states. Imports no torch."""

from dataclasses import dataclass
from typing import Literal

from lcabench.benchmark.models.description import Description, LCAFrontend

Scale = Literal["paper", "small"]

LAMBDAS = (0.1, 0.5, 1.0)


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
    crop: tuple[int, ...] | None = None  # the sides of a random part of each sample, which is cheaper to encode


@dataclass(frozen=True)
class PGDAdversary:
    radius: float  # L2
    steps: int


@dataclass(frozen=True)
class BanditsAdversary:
    radius: float  # L-infinity
    queries: int


@dataclass(frozen=True, kw_only=True)
class ModelRecipe:
    name: str
    title: str
    model: Description
    epochs: int
    batch_size: int = 128
    peak_rate: float = 0.12
    schedule: Literal["one-cycle", "drops"] = "one-cycle"  # `drops` divides the rate by ten after each quarter
    weight_decay: float = 1e-3
    images: int | None = None  # a random part of the training set, in place of all of it
    one_clip_a_video: bool = False  # in each epoch, drawn at random; otherwise every clip
    # `crop` is the paper's random crop and mirror image. `shift` moves the frontend's output, so LCA's can be kept.
    augmentation: Literal["crop", "shift", "none"] = "crop"
    half_precision: bool = False  # whether the backbone trains in bfloat16, where the hardware has it
    adversary: PGDAdversary | BanditsAdversary | None = None
    dictionary: DictionaryRecipe | None = None
    start: "ModelRecipe | None" = None  # whose backbone it begins with, in every layer of the same shape


Recipe = DictionaryRecipe | ModelRecipe
