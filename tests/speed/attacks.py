"""PGD beside the attack libraries, and Bandits beside a plain torch loop: `python -m tests.speed.attacks`.

Needs `lcabench data add cifar10`. An item is one sample at every radius. The peers get the model as torch runs it, with
frozen weights, and attack every sample at every radius, since none of them carries a result from one to the next.
"""

import sys
from functools import partial
from unittest.mock import Mock

import torch
import torch.nn.functional as F
from torch import nn

from lcabench.benchmark.attacks.settings import BANDITS_SETTINGS, PGD_SETTINGS
from lcabench.benchmark.checkpoints.loading import load_model
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.network import Normalize
from lcabench.benchmark.protocols.families.bandits import BANDITS
from lcabench.benchmark.protocols.families.pgd import PGD
from tests.speed.harness import Case, Run, report
from tests.speed.workload import Workload, checkpoint

MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616)  # of ResNet-2B
FEW_STEPS, MORE_STEPS = 1, 5  # a peer's cost for a step is taken from the difference


def cases():
    if path := checkpoint("akamaster_resnet20.th"):
        model = load_model(path)
        yield pgd_case("PGD ladders, ResNet-20", Workload(model, samples=48), model, (16, 32, 64), goal=10)
        yield bandits_case("Bandits, ResNet-20", Workload(model, samples=32), (16, 32, 64), goal=2)
    if (path := checkpoint("vnncomp_resnet2b.onnx")) and (twin := checkpoint("vnncomp_resnet2b.pth")):
        work = Workload(load_model(path, settings={"mean": MEAN, "std": STD}), samples=192)
        yield pgd_case("PGD ladders, ResNet-2B", work, ResNet2B(twin), (64, 192, 512), goal=2)


def pgd_case(title, work, model, batches, goal):
    def runs(attack):
        attack(model, *work.first(1), PGD.cells[0], 1)  # imports the library
        for size in batches:
            # One radius of each norm stands for them all.
            cells = PGD.cells[0], PGD.cells[-1]
            few, more = (
                partial(attack_at, attack, model, *work.first(size), cells, n) for n in (FEW_STEPS, MORE_STEPS)
            )
            share = len(cells) / len(PGD.cells) * (MORE_STEPS - FEW_STEPS) / PGD_SETTINGS.steps
            yield Run(more, size * share, f"batch {size}, extrapolated", overhead=few)
        if attack is with_torchattacks:
            whole = partial(standing_after_pgd, attack, model, work.pixels, work.labels)
            yield Run(whole, len(work), f"batch {len(work)}", agrees=partial(no_more_standing, title, each_cell=True))

    peers = {"ART": with_art, "torchattacks": with_torchattacks, "foolbox": with_foolbox, "adv-lib": with_adv_lib}
    ours = Run(partial(work.standing, PGD), len(work))
    return Case(title, ours, {name: partial(runs, attack) for name, attack in peers.items()}, goal)


def bandits_case(title, work, batches, goal):
    steps = BANDITS_SETTINGS.queries // 2

    def whole():
        torch.manual_seed(0)
        return torch.stack(
            [plain_bandits(work.model, work.pixels, work.labels, c.value, steps) for c in BANDITS.cells], 1
        )

    def runs():
        # The two draw different noise, so a single radius could go either way by chance.
        yield Run(whole, len(work), f"batch {len(work)}", agrees=partial(no_more_standing, title, each_cell=False))
        for size in batches:
            few, more = (
                partial(plain_bandits, work.model, *work.first(size), 0.03, n) for n in (FEW_STEPS, MORE_STEPS)
            )
            share = (MORE_STEPS - FEW_STEPS) / steps / len(BANDITS.cells)
            yield Run(more, size * share, f"batch {size}, extrapolated", overhead=few)

    return Case(title, Run(partial(work.standing, BANDITS), len(work)), {"torch loop": runs}, goal)


def no_more_standing(title, ours, theirs, *, each_cell):
    ours, theirs = ours.sum(dim=0), theirs.sum(dim=0)
    print(f"{title}: {ours.tolist()} stand at each radius, and the peer leaves {theirs.tolist()}", file=sys.stderr)
    return bool((ours <= theirs).all() if each_cell else ours.sum() <= theirs.sum())


def attack_at(attack, model, pixels, labels, cells, steps):
    return [attack(model, pixels, labels, cell, steps) for cell in cells]


def standing_after_pgd(attack, model, pixels, labels):
    found = attack_at(attack, model, pixels, labels, PGD.cells, PGD_SETTINGS.steps)
    with torch.no_grad():
        return torch.stack([model(each).argmax(dim=1) == labels for each in found], dim=1)


def with_art(model, pixels, labels, cell, steps):
    from art.attacks.evasion import ProjectedGradientDescentPyTorch
    from art.estimators.classification import PyTorchClassifier

    classifier = PyTorchClassifier(
        model, nn.CrossEntropyLoss(), pixels.shape[1:], 10, clip_values=(0, 1), preprocessing=None, device_type="cpu"
    )
    norm, stride = {"linf": "inf", "l2": 2}[cell.condition], cell.value * PGD_SETTINGS.step_fraction
    attack = ProjectedGradientDescentPyTorch(
        classifier, norm, cell.value, stride, max_iter=steps, batch_size=len(pixels), verbose=False
    )
    return torch.from_numpy(attack.generate(pixels.numpy(), labels.numpy()))


def with_torchattacks(model, pixels, labels, cell, steps):
    import torchattacks

    kind = {"linf": torchattacks.PGD, "l2": torchattacks.PGDL2}[cell.condition]
    return kind(model, cell.value, cell.value * PGD_SETTINGS.step_fraction, steps, random_start=False)(pixels, labels)


def with_foolbox(model, pixels, labels, cell, steps):
    import foolbox

    kind = {"linf": foolbox.attacks.LinfPGD, "l2": foolbox.attacks.L2PGD}[cell.condition]
    attack = kind(rel_stepsize=PGD_SETTINGS.step_fraction, steps=steps, random_start=False)
    return attack.run(foolbox.PyTorchModel(model, (0, 1), device="cpu"), pixels, labels, epsilon=cell.value)


def with_adv_lib(model, pixels, labels, cell, steps):
    """It has no PGD in L2, so its cheaper L-infinity step is timed at those radii too."""
    sys.modules.setdefault("visdom", Mock())  # imported for plots that are not drawn here
    from adv_lib.attacks import pgd_linf

    fraction = PGD_SETTINGS.step_fraction
    return pgd_linf(model, pixels, labels, cell.value, steps=steps, random_init=False, relative_step_size=fraction)


@torch.no_grad()
def plain_bandits(model, pixels, labels, radius, steps):
    """The published algorithm, on a whole batch. Returns the samples that no iterate broke."""
    settings, image, prior = BANDITS_SETTINGS, pixels, torch.zeros_like(pixels)
    standing = model(pixels).argmax(dim=1) == labels

    def loss_along(direction):
        unit = F.normalize(direction.flatten(1)).view_as(direction)
        return F.cross_entropy(model(image + settings.probe_length * unit), labels, reduction="none")

    for _ in range(steps):
        noise = settings.exploration * torch.randn_like(prior) / prior[0].numel() ** 0.5
        slope = (loss_along(prior + noise) - loss_along(prior - noise)) / (settings.probe_length * settings.exploration)
        prior = (
            (prior.atanh() + settings.prior_rate * slope.view(-1, 1, 1, 1) * noise).tanh().clamp(-0.9999999, 0.9999999)
        )
        image = (image + settings.image_step * prior.sign()).clamp(pixels - radius, pixels + radius).clamp(0, 1)
        standing &= model(image).argmax(dim=1) == labels
    return standing


class ResNet2B(nn.Module):
    """The ONNX file's network in plain torch, so that the peers do not pay for our reading of the graph."""

    def __init__(self, path):
        super().__init__()
        self.normalize = Normalize(MEAN, STD, 3)
        self.weights = nn.ParameterList(torch.load(path, map_location="cpu")["state_dict"].values())
        self.requires_grad_(False).eval()

    def forward(self, pixels):
        weights = iter(self.weights)

        def conv(x, stride=1, padding=1):
            return F.conv2d(x, next(weights), next(weights), stride, padding)

        x = conv(self.normalize(pixels), 2).relu_()
        x = (conv(conv(x, 2).relu_()) + conv(x, 2, 0)).relu_()
        x = (conv(conv(x).relu_()) + x).relu_()
        return F.linear(F.linear(x.flatten(1), next(weights), next(weights)).relu_(), next(weights), next(weights))


if __name__ == "__main__":
    try:
        sys.exit(report(cases()))
    except InputError as error:
        sys.exit(str(error))
