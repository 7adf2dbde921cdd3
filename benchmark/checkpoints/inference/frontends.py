"""What has to be known about a frontend before its settings are searched, or instead of that."""

import math
from collections.abc import Collection, Iterator

import torch
from torch import Tensor

from lcabench.benchmark.checkpoints.formats.networks import Weights
from lcabench.benchmark.checkpoints.inference.constants import in_use
from lcabench.benchmark.checkpoints.inference.fingerprint import recorded
from lcabench.benchmark.checkpoints.inference.images import CROP, PLAIN, is_large, view
from lcabench.benchmark.checkpoints.inference.trace import Candidate, Trace
from lcabench.benchmark.checkpoints.settings import CONSTANTS, SETTINGS, applicable, value_of
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.lca.layers import standardise
from lcabench.benchmark.models.description import ConvNet, Description, VOneFrontend

IMAGES = 48
UNLESS_PLAIN = "If the first layer is an ordinary convolution and a ReLU, as in LCANet-F, set frontend=features."


def unsearched(description: Description) -> list[str]:
    """The settings that the search leaves alone.

    Statistics say little about VOneNet's noise, and LCA's candidates cost too much on clips and large images.
    """
    track = get_track(description.track)
    if not description.frontend or (description.lca and not track.video and not is_large(track)):
        return []
    return [key for key in applicable(description) if key in CONSTANTS or SETTINGS[key].place[0] == "frontend"]


def require_declared(description: Description, undeclared: Collection[str]) -> None:
    frontend, idle = description.frontend, set[str]()
    if not isinstance(frontend, VOneFrontend):
        idle = set(CONSTANTS) if frontend and frontend.standardize == "channel" else idle
    elif not frontend.noise:
        idle = {"vone.noise_model", "vone.noise_scale", "vone.noise_level"}
    elif frontend.noise_model == "gaussian":
        idle = {"vone.noise_level"}
    if wanted := [key for key in unsearched(description) if key in undeclared and key not in idle]:
        usual = " ".join(f"{key}={value_of(description, key)}" for key in wanted)
        raise InputError(
            f"The file does not record how the first layer of this network, {description.architecture}, is set up. "
            f"Supply each of these settings, with the usual value given here if it is right: {usual}."
            + (f" {UNLESS_PLAIN}" if description.lca else "")
        )


def misfit_without_competition(
    description: Description, weights: Weights, dataset: Dataset, device: torch.device
) -> float:
    """The least median residual of the first batch-norm, if the supposed dictionary is an ordinary convolution."""
    candidate, least = Candidate(description, weights, recorded(weights)), math.inf
    for features in _plain_features(description, weights["frontend.weight"], dataset):
        residuals = Trace(candidate, features.to(device)).residuals(norms=1)[0]
        least = min(least, float(residuals.abs().median()))
    return least


def ask_whether_features_compete() -> InputError:
    return InputError(
        "The first layer could be LCA's dictionary, but the batch-norm statistics fit a convolution without "
        f"competition. {UNLESS_PLAIN} If batch-norm follows it directly, set frontend=none. If it is LCA, set "
        "frontend=lca."
    )


def _plain_features(description: Description, filters: Tensor, dataset: Dataset) -> Iterator[Tensor]:
    assert isinstance(description.backbone, ConvNet)
    sets = [(description.mean, description.std), *((x.mean, x.std) for x in in_use(dataset.track) if x.usual)]
    for augmentation in (CROP, PLAIN):
        inputs = [view(dataset, augmentation).inputs(slice(IMAGES), *constants) for constants in sets]
        for x in (*inputs, standardise(inputs[0], "channel"), standardise(inputs[0], "sample")):
            responses = torch.conv2d(x, filters, stride=2, padding=filters.shape[-1] // 2)
            yield responses.relu()
            if not description.backbone.stem:
                yield responses
