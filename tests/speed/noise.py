"""Randomised models beside the same model without noise, and beside plain torch: `python -m tests.speed.noise`."""

import sys
from functools import partial

import torch

from lcabench.benchmark.attacks.classifier import Batch
from lcabench.benchmark.attacks.losses import cross_entropy
from lcabench.benchmark.attacks.settings import PGD_SETTINGS
from lcabench.benchmark.checkpoints.loading import load_model
from lcabench.benchmark.pretrained.references import available
from tests.benchmark.helpers import Wrapped
from tests.speed.harness import Case, Run, report
from tests.speed.workload import Workload

SAMPLES = 192
DEVIATION = 0.1


def add_noise(x):
    return x + DEVIATION * torch.randn_like(x)


def batch_of(work):
    return Batch(work.pixels, work.labels, torch.from_numpy(work.indices))


def one_pass(work):
    return Run(partial(work.classifier.logits, batch_of(work)), len(work))


@torch.no_grad()
def plain_logits(work):
    """Sample by sample, which is how plain torch keeps each one's noise apart."""
    logits = []
    for pixels, key in zip(work.pixels, work.indices, strict=True):
        torch.manual_seed(key)
        logits.append(work.model(pixels[None]))
    return torch.cat(logits)


def plain_gradient(work):
    gradients, passes = [], PGD_SETTINGS.gradient_passes
    for pixels, label, key in zip(work.pixels.clone().requires_grad_(), work.labels, work.indices, strict=True):
        torch.manual_seed(key)
        loss = cross_entropy(work.model(pixels.repeat(passes, 1, 1, 1)), label.expand(passes))
        gradients += torch.autograd.grad(loss.mean(), pixels)
    return torch.stack(gradients)


def agrees(tolerance, ours, theirs):
    return bool((ours - theirs).norm() <= tolerance * theirs.norm())


def cases():
    resnet = load_model(available()["resnet18"].weights)
    without = one_pass(Workload(resnet, SAMPLES))
    for place, wrapper in (("input", {"before": add_noise}), ("logits", {"after": add_noise})):
        noisy = one_pass(Workload(Wrapped(resnet, **wrapper), SAMPLES))
        yield Case(f"One pass of a ResNet with noise on its {place}", noisy, {"no noise": lambda: [without]}, goal=0.5)

    work = Workload(load_model(available()["vonenet"].weights), SAMPLES // 4)
    logits = Run(partial(plain_logits, work), len(work), agrees=partial(agrees, 1e-4))
    yield Case("One pass of VOneNet", one_pass(work), {"torch": lambda: [logits]})
    ours = Run(lambda: work.classifier.gradient(batch_of(work), cross_entropy)[1], len(work))
    gradient = Run(partial(plain_gradient, work), len(work), agrees=partial(agrees, 1e-2))
    yield Case("VOneNet's mean gradient", ours, {"torch": lambda: [gradient]})


if __name__ == "__main__":
    sys.exit(report(cases()))
