"""Settling every setting of a model, and writing its card."""

from collections.abc import Callable, Mapping

import torch

from lcabench.benchmark.checkpoints.settings import applicable, apply, value_of
from lcabench.benchmark.checkpoints.stored import Stored
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import ModelCard, Setting


def resolve(
    model: Stored, dataset: Callable[[], Dataset], settings: Mapping[str, str], device: torch.device
) -> ModelCard:
    description = apply(model.description, settings)
    undecided = [key for key in model.undecided if key not in settings]
    if "mean" in undecided and not description.frontend:
        raise InputError("Set mean and std.")
    return ModelCard(
        architecture=description.architecture,
        mean=description.mean,
        std=description.std,
        parameters=sum(
            x.numel() for key, x in model.weights.items() if "running_" not in key and x.is_floating_point()
        ),
        weights_sha256=model.digest(),
        description=description,
        settings=[
            Setting(key=key, value=value_of(description, key), source="assumed" if key in undecided else "declared")
            for key in applicable(description)
        ],
        warnings=model.notes,
    )
