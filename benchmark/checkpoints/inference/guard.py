"""The last check of a reading, against the labels. Whatever speaks against it is a question for the user."""

from collections.abc import Callable, Mapping

from lcabench.benchmark.checkpoints.classes import TRACK
from lcabench.benchmark.checkpoints.formats.stored import ModelFile
from lcabench.benchmark.checkpoints.inference.accuracy import LOOKS, Answers
from lcabench.benchmark.checkpoints.inference.conclusions import Findings
from lcabench.benchmark.checkpoints.inference.images import IMAGENET_SIDE
from lcabench.benchmark.checkpoints.inference.labels import (
    answers_better,
    better_constants,
    better_labels,
    has_lower_loss,
    is_near_chance,
    suggest_order,
)
from lcabench.benchmark.checkpoints.settings import CONSTANTS, applicable, apply, value_of
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import ConvNet, Description, ResNet
from lcabench.benchmark.models.network import Network, assemble

CONFIRM = "If the reading is right, set claimed_accuracy to the accuracy that the model has in your own code."


def question_reading(model: ModelFile, settings: Mapping[str, str], findings: Findings, answers: Answers) -> None:
    """`answers` are those of the model under the declared and the inferred settings."""
    reading = apply(model.description, {**findings.inferred, **settings})
    undeclared = set(applicable(reading)) - settings.keys()

    def changed(changes: Mapping[str, str]) -> Network:
        return assemble(apply(reading, changes), model.weights).to(answers.device)

    if "classes" not in settings:
        _question_order(reading, answers)
    if findings.is_new and is_near_chance(answers):
        return
    if not isinstance(reading.backbone, ConvNet) and set(CONSTANTS) <= undeclared - set(model.inferred):
        _question_constants(answers)
        return  # `export_model` wrote it and checked it against its module, so a poor accuracy is the model's own
    if "resize" in undeclared:
        _question_size(model.description, changed, answers)
    if "head.activation" in undeclared and has_lower_loss(changed({"head.activation": "false"}), answers):
        raise InputError(
            "The model's answers are clearly better without the activation that ends its last block. Set "
            "head.activation=false if it has none there, and otherwise head.activation=true."
        )
    if "claimed_accuracy" in settings:
        return
    if findings.fits_loosely:
        raise InputError(
            "The batch-norm statistics fit the weights only loosely. Averaging, pruning or brief training can cause "
            f"that, but so can a wrong setting. As read, the model gets {answers.score(LOOKS[0])}. {CONFIRM}"
        )
    if is_near_chance(answers):
        raise InputError(
            f"As read, the model gets {answers.score(LOOKS[0])}, which is near chance. Check the track, "
            f"and the settings classes, mean and std. {CONFIRM}"
        )


def _question_order(reading: Description, answers: Answers) -> None:
    if (labels := better_labels(answers)) is None:
        return
    names = answers.dataset.track.classes
    renamed = {name: names[label] for name, label in zip(names, labels, strict=True)}
    raise InputError(
        f"The model's answers are clearly better under another order of the classes"
        f"{suggest_order(renamed[name] for name in reading.classes or names)}. Set classes to their names in the "
        f"order of its outputs, or classes={TRACK} if that is the track's own."
    )


def _question_constants(answers: Answers) -> None:
    if constants := better_constants(answers):
        raise InputError(
            f"The file says that it takes [0, 1] pixels, but its answers are clearly better with {constants}. Set mean "
            "and std to the constants of training, or mean=0 and std=1 if it needs none."
        )


def _question_size(usual: Description, changed: Callable[[Mapping[str, str]], Network], answers: Answers) -> None:
    """A network with a stem for large images is often fine-tuned on small ones that are enlarged for it."""
    if value_of(usual, "stem.stride") == "1" or answers.dataset.track.shape[-1] >= IMAGENET_SIDE:
        return
    scales = ("stem.stride", "stem.pool", *(["strides"] if isinstance(usual.backbone, ResNet) else []))
    enlarging = {"resize": str(IMAGENET_SIDE)} | {key: value_of(usual, key) for key in scales}
    if answers_better(changed(enlarging), answers):
        raise InputError(
            f"The model's answers are clearly better on images that are enlarged to {IMAGENET_SIDE} pixels. Set resize "
            "to the size that it was trained at, or resize=none if it takes the images as they are."
        )
