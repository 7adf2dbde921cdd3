"""The clean family's pass over the whole test set, which sharpens every other score."""

import logging
from enum import IntEnum
from typing import TYPE_CHECKING

from lcabench.benchmark.protocols.family import STANDING, Condition, Family

if TYPE_CHECKING:
    from torch import Tensor

    from lcabench.benchmark.evaluation.runner import ShardRun

# A distance is stored as a level: MIDDLE + STEPS * asinh(distance / FINEST), so a level is a step of about 3%.
MIDDLE, STEPS, FINEST = 1024, 32, 1e-5
UNIT_LIMIT = 2**15  # recordings past this share a number with another, which can only widen an interval

log = logging.getLogger(__name__)


class Column(IntEnum):
    OUTCOME = 0
    LEVEL = 1  # above MIDDLE on the right side of the decision boundary
    RECORDING = 2  # on video; otherwise 0
    RANDOMISED = 3  # 1 if the model might have answered otherwise


def _measure(run: "ShardRun") -> list["Tensor"]:
    """Each sample's L-infinity distance to the decision boundary, were the model linear: margin over slope."""
    import torch

    from lcabench.benchmark.attacks.losses import margin
    from lcabench.benchmark.attacks.views import margin_and_gradient

    try:
        margins, gradient, correct = margin_and_gradient(run.classifier, run.clean_batch)
        distances = (margins.abs() / gradient.flatten(1).abs().sum(dim=1)).nan_to_num(0)
    except RuntimeError as error:  # a model that cannot be differentiated can still be measured without attacks
        log.info("The survey sorts by margin, as the model gives no gradient: %s", error)
        distances, correct = margin(run.classifier.logits(run.clean_batch), run.labels).abs().nan_to_num(0), run.correct
    steps = (STEPS * (distances / FINEST).asinh()).clamp(1, MIDDLE - 1).round().long()
    recordings = torch.from_numpy(run.recordings % UNIT_LIMIT).to(run.labels)
    randomised = torch.full_like(run.labels, run.classifier.randomised)
    return [torch.where(correct, STANDING, 0), MIDDLE + torch.where(correct, steps, -steps), recordings, randomised]


SURVEY = Family(
    "survey",
    "Whole test set",
    "One pass with a gradient over the whole test set.",
    _measure,
    passes=2,
    conditions=(Condition("survey", "Survey", "column", tuple(map(int, Column))),),
    draws="test set",
)
