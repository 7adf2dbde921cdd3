"""What the labels say about a model's answers: whether they are chance, and whether a change would improve them."""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from lcabench.benchmark.checkpoints.classes import spell_names
from lcabench.benchmark.checkpoints.inference.accuracy import LOOKS, Answers, Model, is_well_above_chance
from lcabench.benchmark.checkpoints.inference.constants import Constants, in_use
from lcabench.benchmark.checkpoints.inference.images import is_large
from lcabench.benchmark.checkpoints.inference.probe import CERTAIN, Lead
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.models.network import Normalize
from lcabench.benchmark.runtime.torch_generators import seeded

Classes = NDArray[np.int64]

FIRST_LOOK = 32  # images, where each is costly or most changes are plainly no better
PROMISING = 0.5  # standard errors; a change that leads by less is given no more images
GOOD = 0.85  # an accuracy that a wrongly prepared input does not reach
CLEAR_SHARE = 0.25  # of the way from chance to perfect; above it a model is not near chance, however few the images
CONVINCING = 0.5  # an accuracy that no renaming gives to random weights, although it does lift them above chance
TEMPERATURES = torch.logspace(-4, 4, 33, base=2)
CLEARLY_LOWER_LOSS = 1.05  # as a ratio


def is_near_chance(answers: Answers) -> bool:
    for count in (FIRST_LOOK, LOOKS[0]):
        chance = answers.chance(count)
        if answers.right(count).mean() > chance + CLEAR_SHARE * (1 - chance):
            return False
    return not is_well_above_chance(answers)


def better_labels(answers: Answers) -> Classes | None:
    """The class that each of the model's outputs seems to stand for, if renaming them clearly improves its answers."""
    classes = len(answers.dataset.track.classes)
    for count in _looks(answers):
        said, labels = answers.classes(count), answers.labels(count)
        # Each half is judged by the renaming that suits the other, since some renaming always suits a few images.
        renamed = np.empty_like(said)
        for half, other in ((np.s_[::2], np.s_[1::2]), (np.s_[1::2], np.s_[::2])):
            renamed[half] = _best_renaming(said[other], labels[other], classes)[said[half]]
        if (renamed == labels).mean() < CONVINCING and is_near_chance(answers):
            break
        lead = _sign_test(renamed == labels, said == labels)
        if lead >= CERTAIN:
            return _best_renaming(answers.classes(2 * count), answers.labels(2 * count), classes)
        if lead < PROMISING:
            break
    return None


def answers_better(other: Model, answers: Answers) -> bool:
    """Whether another way of preparing the input is clearly right more often."""
    if answers.right(_looks(answers)[0]).mean() > GOOD:
        return False
    theirs = Answers(other, answers.dataset, answers.device)
    for count in (FIRST_LOOK, 2 * FIRST_LOOK, *LOOKS[:2]):
        if not PROMISING <= (lead := _sign_test(theirs.right(count), answers.right(count))) < CERTAIN:
            break
    return lead >= CERTAIN


def has_lower_loss(other: Model, answers: Answers) -> bool:
    """A finer test, for a change after the last batch-norm. A mere change in the logits' scale does not count."""
    theirs = Answers(other, answers.dataset, answers.device)
    for count in _looks(answers):
        lead = Lead.of(_calibrated_losses(theirs, count), _calibrated_losses(answers, count))
        if not PROMISING <= lead.z < CERTAIN:
            break
    return lead.z >= CERTAIN and lead.ratio >= CLEARLY_LOWER_LOSS


def better_constants(answers: Answers) -> Constants | None:
    """Usual constants under which a model that is said to take [0, 1] pixels does clearly better."""
    track = answers.dataset.track
    for constants in in_use(track):
        if constants.usual and any(constants.mean):
            normalise = Normalize(constants.mean, constants.std, len(track.shape)).to(answers.device)
            if answers_better(partial(_after, normalise, answers.model), answers):
                return constants
    return None


def hint_for(model: Model, dataset: Dataset, device: torch.device) -> str | None:
    """A sentence for the author of a module, if it seems to lack its normalisation or to order its classes otherwise.

    The module takes [0, 1] pixels on `device`, and is in evaluation mode. The caller's random state is left alone.
    """
    answers = Answers(model, dataset, device)
    with seeded(0, device):
        if (labels := better_labels(answers)) is not None:
            return (
                f"The model's answers are clearly better under another order of the classes"
                f"{suggest_order(dataset.track.classes[label] for label in labels)}. Its logits must come in the "
                f"order that `lcabench data list {dataset.track.name}` prints."
            )
        if constants := better_constants(answers):
            return (
                f"The model's answers are clearly better if its input is normalised, as with {constants}. It is given "
                "[0, 1] pixels, so put the normalisation of its training inside the module."
            )
    return None


def suggest_order(names: Iterable[str], most: int = 20) -> str:
    """Among many classes, a few hundred images do not show the whole order."""
    listed = list(names)
    return f", perhaps {spell_names(listed)}" if len(listed) <= most else ""


def _looks(answers: Answers) -> tuple[int, ...]:
    return (FIRST_LOOK, *LOOKS[:2]) if is_large(answers.dataset.track) else LOOKS


def _after(first: Model, second: Model, pixels: Tensor) -> Tensor:
    return second(first(pixels))


def _sign_test(right: NDArray[np.bool], baseline: NDArray[np.bool]) -> float:
    """The lead over the baseline, in standard errors."""
    return (int(right.sum()) - int(baseline.sum())) / math.sqrt(max((right != baseline).sum(), 1))


def _best_renaming(said: Classes, labels: Classes, classes: int) -> Classes:
    agreement = np.eye(classes) / 2  # a tie keeps an output's name
    np.add.at(agreement, (said, labels), 1)
    renaming: Classes = linear_sum_assignment(agreement, maximize=True)[1]
    return renaming


def _calibrated_losses(answers: Answers, count: int) -> Tensor:
    """Each image's cross-entropy, at the temperature that suits these logits best."""
    logits, labels = answers.logits(count), torch.from_numpy(answers.labels(count))
    return min((F.cross_entropy(logits / each, labels, reduction="none") for each in TEMPERATURES), key=torch.sum)
