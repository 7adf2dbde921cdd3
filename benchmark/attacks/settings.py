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
class AuditSettings:
    apgd_steps: int = 100
    targets: int = 9
    square_queries: int = 5000
    gradient_rounds: int = 2  # each of PGD's passes, for randomised models


AUDIT_SETTINGS = AuditSettings()
PGD_SETTINGS = PGDSettings()
BANDITS_SETTINGS = BanditsSettings()


class Symptom(IntFlag):
    """What the PGD family notices about a sample, beside its outcomes."""

    ZERO_GRADIENT = auto()
    NAN_GRADIENT = auto()
    USELESS_GRADIENT = auto()
    SURVIVES_UNBOUNDED = auto()
