"""Corrupted images: the paper's three corruptions, and CIFAR-10-C."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from lcabench.benchmark.data import cifar10c
from lcabench.benchmark.protocols.family import Condition, Family

if TYPE_CHECKING:
    from torch import Tensor

    from lcabench.benchmark.evaluation.runner import ShardRun


def _corrupt(run: "ShardRun") -> list["Tensor"]:
    from lcabench.benchmark.corruptions.paper import corrupt

    columns = []
    for cell in run.cells:
        batch = run.batch(cell)
        pixels = corrupt(cell.condition, batch.pixels, cell.value, batch.keys.tolist(), run.dataset.track.mean)
        columns.append(run.classify(cell, batch.at(pixels)))
    return columns


def _load_cifar10c(run: "ShardRun") -> list["Tensor"]:
    import torch

    stored = cifar10c.load(run.dataset, run.indices, [condition.name for condition in run.family.conditions])
    variants = torch.from_numpy(stored).to(run.classifier.device).flatten(1, 2)
    pairs = zip(run.cells, variants.unbind(1), strict=True)
    return [run.classify(cell, run.batch(cell).at(images / 255)) for cell, images in pairs]


def _by_severity(names: Iterable[str]) -> tuple[Condition, ...]:
    return tuple(Condition(name, name.replace("_", " ").capitalize(), "severity", (1, 2, 3, 4, 5)) for name in names)


CORRUPTION = Family(
    "corruption",
    "Corruptions",
    "Clipped Gaussian noise, Gaussian blur with a kernel of 5, and one rectangle filled with the dataset's mean.",
    _corrupt,
    passes=9,
    conditions=(
        Condition("gaussian_noise", "Gaussian noise", "sigma", (0.05, 0.1, 0.2)),
        Condition("gaussian_blur", "Gaussian blur", "sigma", (0.5, 1, 2)),
        Condition("erasure", "Erasure", "area", (0.1, 0.25, 0.5)),
    ),
    levels_are_ours=True,
)
CIFAR10C = Family(
    "cifar10c",
    "CIFAR-10-C",
    "The 11 corruptions of CIFAR-10-C that the paper uses.",
    _load_cifar10c,
    passes=70,
    conditions=_by_severity(cifar10c.CORRUPTIONS),
    only_track="cifar10",
    digest=lambda _: cifar10c.digest(),
    source=cifar10c.source,
    prepare=cifar10c.prepare,
)
CIFAR10C_OTHER = Family(
    "cifar10c_other",
    "CIFAR-10-C, the other eight",
    "The corruptions that the paper leaves out. They are measured when the official files are installed.",
    _load_cifar10c,
    passes=40,
    conditions=_by_severity(cifar10c.OTHERS),
    only_track="cifar10",
    digest=lambda _: cifar10c.others_digest(),
    on_board=False,
)
