"""Per-sample signs of masked gradients. Together they cost a few percent of the PGD family."""

import torch
from torch import Tensor

from lcabench.benchmark.attacks.classifier import Batch, Classifier
from lcabench.benchmark.attacks.losses import log_odds_of_error, rescaled_log_odds
from lcabench.benchmark.attacks.norms import LINF
from lcabench.benchmark.attacks.pgd import pgd
from lcabench.benchmark.attacks.settings import Symptom

STEP = 0.1 / 255  # short enough for an honest network to be nearly linear
LEAST_GAIN = 0.1  # of the gain that the gradient predicts


def gradient_symptoms(classifier: Classifier, batch: Batch) -> Tensor:
    _, gradient = classifier.gradient(batch, log_odds_of_error, repaired=False)
    broken = ~gradient.isfinite().flatten(1).all(dim=1)
    flat = (gradient == 0).flatten(1).all(dim=1)

    gradient = gradient.nan_to_num(0, 0, 0)
    stepped = (batch.pixels + STEP * gradient.sign()).clamp(0, 1)
    predicted = ((stepped - batch.pixels) * gradient).flatten(1).sum(dim=1)
    # Both passes share their draw key, so a randomised model's noise cancels.
    after, before = (
        log_odds_of_error(classifier.logits(batch.at(each)), batch.labels) for each in (stepped, batch.pixels)
    )
    useless = ~(after - before > LEAST_GAIN * predicted) & ~flat & ~broken
    return flat * Symptom.ZERO_GRADIENT | broken * Symptom.NAN_GRADIENT | useless * Symptom.USELESS_GRADIENT


def unbounded_symptoms(classifier: Classifier, batch: Batch) -> Tensor:
    found = pgd(classifier, batch, LINF, 1.0, rescaled_log_odds, stop_early=not classifier.randomised)
    return torch.where(classifier.correct(batch.at(found.pixels)), int(Symptom.SURVIVES_UNBOUNDED), 0)
