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


@dataclass(frozen=True)
class Stage:
    """More steps for the pairs of a sample and a rival class that came close to a break."""

    closeness: float  # the margin that is left, over the margin that was taken away
    rivals: int  # the most for one sample
    steps: int
    stride: float  # of the first step, in radii
    restart: bool = False  # from a random point, and not from the pair's best image


@dataclass(frozen=True)
class WorstCaseSettings:
    rivals: int = 9
    first_steps: int = 4  # toward the likeliest rival
    other_steps: int = 2
    reach: float = 4  # a rival is left out if its margin is this many times the most that the sample has lost
    stages: tuple[Stage, ...] = (
        Stage(0.6, 9, 10, 1),
        Stage(0.12, 9, 40, 1),
        Stage(0.04, 3, 100, 2, restart=True),
        Stage(0.02, 3, 100, 2, restart=True),
        Stage(0.01, 3, 100, 2, restart=True),
    )
    rescue: Stage = Stage(1e9, 3, 10, 1, restart=True)  # for samples whose gradient led nowhere
    randomised_stages: tuple[Stage, ...] = (
        Stage(1.5, 2, 10, 1),
        Stage(0.4, 1, 30, 0.5),
        Stage(0.04, 1, 60, 2, restart=True),
    )
    gradient_passes: int = 6  # averaged, for randomised models
    trial_passes: int = 12  # by which their images are compared


WORST_CASE_SETTINGS = WorstCaseSettings()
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
