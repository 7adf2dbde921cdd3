"""The whole protocol on an LCANet, beside lcapt: `python -m tests.speed.protocol`.

Needs lcapt importable and `lcabench data add cifar10`. An item is one sample in every cell. lcapt would need about an
hour for it, so its time is extrapolated from the cost of an iteration. It is charged for its iterations alone: the
backbone and the attack library are free, which makes the figure a bound for whichever library is fastest.
"""

import copy
import sys
from functools import partial

import torch
from torch import nn

from lcabench.benchmark.attacks.settings import BANDITS_SETTINGS, PGD_SETTINGS
from lcabench.benchmark.checkpoints.loading import load_model
from lcabench.benchmark.data import cifar10c
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocols.families.bandits import BANDITS
from lcabench.benchmark.protocols.families.clean import CLEAN
from lcabench.benchmark.protocols.families.corruptions import CIFAR10C, CORRUPTION
from lcabench.benchmark.protocols.families.pgd import PGD
from tests.speed.attacks import with_torchattacks
from tests.speed.harness import Case, Run, report
from tests.speed.lca import altered, as_lcapt
from tests.speed.workload import Workload, checkpoint

FAMILIES = CLEAN, CORRUPTION, CIFAR10C, PGD, BANDITS
SAMPLES = 8
BATCHES = (1, 4, 16)
FEW_ITERATIONS, MORE_ITERATIONS = 2, 22

GRADIENTS = len(PGD.cells) * PGD_SETTINGS.steps
# A verdict for each cell. Each step of Bandits makes two queries and checks its iterate.
PASSES = sum(len(family.cells) for family in FAMILIES) + len(BANDITS.cells) * BANDITS_SETTINGS.queries * 3 // 2


def cases():
    if not (path := checkpoint("lcanet_small.pt")):
        return
    work = Workload(load_model(path), SAMPLES)
    cifar10c.load(work.dataset, work.indices)  # made once for all models
    iterations = work.model.frontend.iterations

    @torch.no_grad()
    def agrees(*_):
        ours, theirs = (model(work.pixels[:2]) for model in (work.classifier.model, on_lcapt(work.model, iterations)))
        return bool((ours - theirs).abs().max() < 1e-3 * theirs.abs().max())

    def runs():
        shortened = [on_lcapt(work.model, count) for count in (FEW_ITERATIONS, MORE_ITERATIONS)]
        share = (MORE_ITERATIONS - FEW_ITERATIONS) / iterations / GRADIENTS
        for size in BATCHES:
            few, more = (partial(one_share, model, *work.first(size)) for model in shortened)
            yield Run(more, size * share, f"batch {size}, extrapolated", few, agrees if size == 1 else None)

    ours = Run(lambda: [work.standing(family) for family in FAMILIES], len(work))
    note = f"{SAMPLES} samples; logits compared"
    yield Case("The whole protocol, small LCANet", ours, {"lcapt": runs}, goal=300, note=note)


def one_share(model, pixels, labels):
    """One PGD step, and the forward passes that the protocol has for each, rounded down."""
    with_torchattacks(model, pixels, labels, PGD.cells[0], steps=1)
    with torch.no_grad():
        for _ in range(PASSES // GRADIENTS):
            model(pixels)


def on_lcapt(network, iterations):
    peer = as_lcapt(altered(network.frontend, iterations=iterations))
    peer.input_zero_mean = peer.input_unit_var = False
    return nn.Sequential(network.normalize, StandardiseChannels(), peer, copy.deepcopy(network.backbone)).eval()


class StandardiseChannels(nn.Module):
    """As the paper does. Today's lcapt standardises whole samples."""

    def forward(self, x):
        return (x - x.mean((2, 3), keepdim=True)) / (x.std((2, 3), keepdim=True) + 1e-12)


if __name__ == "__main__":
    try:
        sys.exit(report(cases()))
    except InputError as error:
        sys.exit(str(error))
