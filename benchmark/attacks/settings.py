"""What can be said of the attacks without loading torch: their budgets, and the symptoms that they notice."""

from dataclasses import dataclass
from enum import IntFlag, auto


@dataclass(frozen=True)
class PGDSettings:
    steps: int = 64
    step_fraction: float = 1 / 32  # of the radius
    logit_spread: float = 8  # from the first logit to the third, after rescaling
    gradient_passes: int = 10  # averaged, for randomised models


@dataclass(frozen=True)
class BanditsSettings:
    queries: int = 400
    image_step: float = 0.01
    probe_length: float = 0.1
    exploration: float = 1.0
    prior_rate: float = 100.0
    prior_side: int = 50  # or the image's side, if that is smaller


@dataclass(frozen=True)
class ScaleFreeSettings:
    """What the scale-free Bandits uses in place of the original's rate."""

    prior_rate: float = 0.1  # for a slope as steep as the recent ones
    memory: float = 0.9  # of their running mean
    grade: float = 0.5  # slopes are rounded to multiples of this


@dataclass(frozen=True)
class AuditSettings:
    apgd_steps: int = 100
    targets: int = 9
    square_queries: int = 5000
    gradient_rounds: int = 2  # each of PGD's passes, for randomised models


AUDIT_SETTINGS = AuditSettings()
PGD_SETTINGS = PGDSettings()
BANDITS_SETTINGS = BanditsSettings()
SCALE_FREE_SETTINGS = ScaleFreeSettings()


class Symptom(IntFlag):
    """What the attacks notice about a sample, beside their outcomes."""

    ZERO_GRADIENT = auto()
    NAN_GRADIENT = auto()
    USELESS_GRADIENT = auto()
    SURVIVES_UNBOUNDED = auto()
    FLAT_OUTPUTS = auto()  # in most of its steps, Bandits got the same answer to both probes
