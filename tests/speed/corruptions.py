"""The corruption families beside a plain batched torch loop: `python -m tests.speed.corruptions`.

Needs `lcabench data add cifar10`. An item is one sample in every cell. The loop is given CIFAR-10-C in memory; lcabench
reads it from the files that all models share, which are made before the timing starts.
"""

import sys
from functools import partial

import torch
from torchvision.transforms import GaussianBlur, RandomErasing

from lcabench.benchmark.checkpoints.loading import load_model
from lcabench.benchmark.data import cifar10c
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocols.families.corruptions import CIFAR10C, CORRUPTION
from tests.speed.harness import Case, Run, report
from tests.speed.workload import Workload, checkpoint

BATCHES = (16, 32, 64, 128)


def cases():
    if not (path := checkpoint("akamaster_resnet20.th")):
        return
    work = Workload(load_model(path), samples=384)
    yield case("Corruptions, ResNet-20", work, CORRUPTION, partial(corrupted, work))
    work = Workload(work.model, samples=128)
    stored = torch.from_numpy(cifar10c.load(work.dataset, work.indices)).flatten(1, 2).transpose(0, 1).contiguous()
    yield case("CIFAR-10-C, ResNet-20", work, CIFAR10C, lambda: (images / 255 for images in stored))


def case(title, work, family, cells):
    @torch.no_grad()
    def loop(batch):
        answers = [torch.cat([work.model(part).argmax(dim=1) for part in images.split(batch)]) for images in cells()]
        return torch.stack(answers, dim=1) == work.labels[:, None]

    def agrees(ours, theirs):
        """The same verdicts where the images are the same, and elsewhere the same accuracy within four errors."""
        drawn = torch.tensor([family is CORRUPTION and cell.condition != "gaussian_blur" for cell in family.cells])
        differences = ours.int() - theirs.int()
        within = differences.sum(dim=0).abs() <= 4 * differences.abs().sum(dim=0).sqrt()
        return not differences[:, ~drawn].any() and bool(within.all())

    runs = [Run(partial(loop, batch), len(work), f"batch {batch}", agrees=agrees) for batch in BATCHES]
    return Case(title, Run(partial(work.standing, family), len(work)), {"torch loop": lambda: runs}, goal=2)


def corrupted(work):
    torch.manual_seed(0)
    for cell in CORRUPTION.cells:
        if cell.condition == "gaussian_noise":
            yield (work.pixels + cell.value * torch.randn_like(work.pixels)).clamp(0, 1)
        elif cell.condition == "gaussian_blur":
            yield GaussianBlur(5, cell.value)(work.pixels)
        else:
            erase = RandomErasing(p=1, scale=(cell.value, cell.value), value=list(work.dataset.track.mean))
            yield torch.stack([erase(image) for image in work.pixels])


if __name__ == "__main__":
    try:
        sys.exit(report(cases()))
    except InputError as error:
        sys.exit(str(error))
