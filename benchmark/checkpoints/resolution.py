"""Settling every setting of a model, and writing its card."""

from collections.abc import Callable, Mapping

import torch

from lcabench.benchmark.checkpoints.evidence.accuracy import check_claim
from lcabench.benchmark.checkpoints.evidence.inference import Findings, Inference
from lcabench.benchmark.checkpoints.evidence.normalisation import ask_for_constants
from lcabench.benchmark.checkpoints.settings import CONSTANTS, applicable, apply, value_of
from lcabench.benchmark.checkpoints.stored import Stored
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import ConvNet, Description, ModelCard, Setting, Source
from lcabench.benchmark.models.network import assemble


def resolve(
    model: Stored, dataset: Callable[[], Dataset], settings: Mapping[str, str], device: torch.device
) -> ModelCard:
    """Calls `dataset` only if images are needed."""
    _check_runs(apply(model.description, settings), model)
    findings = Findings()
    if model.undecided and isinstance(model.description.backbone, ConvNet):
        findings = Inference(model, dataset(), settings, device).run()
    elif set(model.undecided) & set(CONSTANTS) - settings.keys():
        raise ask_for_constants("the graph does not show it")
    description = apply(model.description, {**findings.inferred, **settings})
    if "claimed_accuracy" in settings:
        check_claim(assemble(description, model.weights), dataset(), device, float(settings["claimed_accuracy"]))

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


@torch.no_grad()
def _check_runs(description: Description, model: Stored) -> None:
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
