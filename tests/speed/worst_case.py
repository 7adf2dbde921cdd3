"""`lcabench.attack` beside standard AutoAttack, on a robust ResNet-20: `python -m tests.speed.worst_case [IMAGES]`.

Both get the plain model and the first test images. Our time includes probing the model and making its optimised copy.
"""

import sys
from functools import partial

import torch

from lcabench.benchmark.attacks.standalone import attack
from lcabench.benchmark.checkpoints.loading import load_model
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import CIFAR10
from tests.speed.harness import Case, Run, report
from tests.speed.workload import checkpoint

IMAGES, RADIUS = 400, 8 / 255
TITLE = "lcabench.attack, robust ResNet-20, L∞ 8/255"


def robust_resnet20():
    path = checkpoint("../more-checkpoints/cifar10_resnet20_adv.pth")
    return path and load_model(path, settings={"mean": "0", "std": "1"})


def first_images(count):
    dataset = datasets.load(CIFAR10)
    return torch.from_numpy(dataset.pixels(slice(count))), torch.from_numpy(dataset.labels[:count])


def cases(count):
    if model := robust_resnet20():
        pixels, labels = first_images(count)

        def no_weaker(*images):
            with torch.no_grad():
                ours, theirs = (int((model(each).argmax(dim=1) == labels).sum()) for each in images)
            print(f"{TITLE}: {ours} of {count} stand, and AutoAttack leaves {theirs}", file=sys.stderr)
            return ours <= theirs + count // 400

        ours = Run(partial(attack, model, pixels, labels, "linf", RADIUS), count)
        peer = Run(partial(autoattack, model, pixels, labels, "Linf", RADIUS), count, agrees=no_weaker)
        yield Case(TITLE, ours, {"AutoAttack": lambda: [peer]}, goal=100)


def autoattack(model, pixels, labels, norm, radius, batch_size=None):
    """On a CPU, it is slower with its default batches of 250."""
    from pyautoattack import AutoAttack

    peer = AutoAttack(model, norm=norm, eps=radius, version="standard", seed=0, device="cpu")
    return peer.run_standard_evaluation(pixels, labels, batch_size=batch_size or 32 * torch.get_num_threads())[0]


if __name__ == "__main__":
    sys.exit(report(cases(int(sys.argv[1]) if sys.argv[1:] else IMAGES)))
