"""Settling every setting of a model, and writing its card."""

from collections.abc import Callable, Mapping

import torch

from lcabench.benchmark.checkpoints.classes import ASCII, TRACK
from lcabench.benchmark.checkpoints.formats.stored import ModelFile
from lcabench.benchmark.checkpoints.inference.accuracy import Answers, check_claim
from lcabench.benchmark.checkpoints.inference.class_order import ask_for_order, likelier_order
from lcabench.benchmark.checkpoints.inference.conclusions import Findings, Inference
from lcabench.benchmark.checkpoints.inference.constants import Constants
from lcabench.benchmark.checkpoints.inference.guard import question_reading
from lcabench.benchmark.checkpoints.inference.normalisation import ask_for_constants
from lcabench.benchmark.checkpoints.settings import CONSTANTS, applicable, apply, value_of
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import ConvNet, Description, ModelCard, Setting, Source
from lcabench.benchmark.models.network import Network, assemble
from lcabench.benchmark.runtime.precision import full_precision
from lcabench.benchmark.runtime.torch_generators import seeded


def resolve(
    model: ModelFile, dataset: Callable[[], Dataset], settings: Mapping[str, str], device: torch.device
) -> ModelCard:
    """Calls `dataset` only if images are needed."""
    with full_precision(device), seeded(0, device):  # so that a noisy model gets the same card each time
        findings = _examine(model, dataset, settings, device)
    description = apply(model.description, {**findings.inferred, **settings})

    def source(key: str) -> Source:
        if key not in settings and key in (*findings.inferred, *model.inferred):
            return "inferred"
        return "assumed" if key not in settings and key in model.undecided else "declared"

    learned = [x for key, x in model.weights.items() if x.is_floating_point() and ".running_" not in key]
    return ModelCard(
        architecture=description.architecture,
        mean=description.mean,
        std=description.std,
        parameters=sum(tensor.numel() for tensor in learned),
        weights_sha256=model.digest(),
        description=description,
        settings=[
            Setting(key=key, value=value_of(description, key), source=source(key)) for key in applicable(description)
        ],
        warnings=[*model.notes, *findings.warnings],
    )


def _examine(
    model: ModelFile, dataset: Callable[[], Dataset], settings: Mapping[str, str], device: torch.device
) -> Findings:
    def network(**changes: str) -> Network:
        return assemble(apply(model.description, {**findings.inferred, **settings, **changes}), model.weights)

    _check_runs(apply(model.description, settings), model)
    findings = Findings()
    if not isinstance(model.description.backbone, ConvNet):
        findings = _constants_of_graph(model, settings)
    elif model.undecided:
        findings = Inference(model, dataset(), settings, device).run()
    if "classes" in model.undecided and (declared := settings.get("classes")) in (None, TRACK, ASCII):
        order, is_clear = likelier_order(network(classes=TRACK), dataset(), device)
        if order and not declared:
            if not is_clear:
                raise ask_for_order(dataset())
            findings.inferred["classes"] = order
        elif is_clear and order != declared:
            findings.warnings.append(f"The model's answers suggest classes={order}, not {declared} as declared.")
    if model.is_reading or "claimed_accuracy" in settings:
        answers = Answers(network().to(device), dataset(), device)
        if model.is_reading:
            question_reading(model, settings, findings, answers)
        if "claimed_accuracy" in settings:
            check_claim(answers, float(settings["claimed_accuracy"]))
    return findings


def _constants_of_graph(model: ModelFile, settings: Mapping[str, str]) -> Findings:
    """Declared constants come before any that the graph applies itself."""
    if set(model.undecided) & set(CONSTANTS) - settings.keys():
        raise ask_for_constants("the graph does not show it")
    own, declared = (Constants(x.mean, x.std) for x in (model.description, apply(model.description, settings)))
    if "mean" in model.undecided or own.resembles(declared):
        return Findings()
    return Findings(
        warnings=[f"The graph suggests {own}, not {declared} as declared: the images may be normalised twice."]
    )


@torch.no_grad()
def _check_runs(description: Description, model: ModelFile) -> None:
    track = get_track(description.track)
    try:
        assemble(description, model.weights)(torch.zeros(1, *track.shape))
    except InputError:
        raise
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"With these settings the network does not run on {track.title}'s input shape, "
            f"{'x'.join(map(str, track.shape))} ({str(error)[:150]}). Check the strides, the padding and the track."
        ) from None
