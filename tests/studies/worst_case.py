"""What `lcabench.attack` and standard AutoAttack leave standing: `python -m tests.studies.worst_case FOLDER [NAME...]`.

Needs `lcabench data add cifar10`, with the training set for the TRADES model. AutoAttack takes minutes for each row,
so its survivors are kept in FOLDER. It runs on the optimised copy, and the plain model judges both attacks.
"""

import sys
from pathlib import Path

import numpy as np
import torch

from lcabench import load_model
from lcabench.benchmark.acceleration.optimise import optimised
from lcabench.benchmark.attacks.standalone import attack
from lcabench.benchmark.pretrained import references
from tests.speed.attacks import MEAN, STD
from tests.speed.workload import checkpoint
from tests.speed.worst_case import autoattack, first_images, robust_resnet20
from tests.studies import trades

REFERENCES = Path(references.__file__).parent
USUAL = {"Linf": 8 / 255, "L2": 0.5}

# Each model's loader, its radii, and how many of the first test images it gets.
MODELS = {
    "resnet20-adv": (lambda _: robust_resnet20(), USUAL, 400),
    "resnet18-at-1.0": (lambda _: load_model(REFERENCES / "resnet18-at-1.0.safetensors"), USUAL, 400),
    "resnet2b": (
        lambda _: load_model(checkpoint("vnncomp_resnet2b.onnx"), settings={"mean": MEAN, "std": STD}),
        {"Linf": 2 / 255, "L2": 0.25},
        400,
    ),
    "trades": (lambda folder: trades.trained(folder / "trades.pt"), USUAL, 400),
    "lcanet-0.5": (lambda _: load_model(REFERENCES / "lcanet-0.5.safetensors"), {"Linf": 2 / 255}, 30),
}


@torch.no_grad()
def standing(model, images, labels):
    return (model(images).argmax(dim=1) == labels).numpy()


def standing_after_autoattack(path, model, pixels, labels, norm, radius):
    if not path.exists():
        images = autoattack(optimised(model, pixels[:16]), pixels, labels, norm, radius, batch_size=len(labels))
        np.save(path, standing(model, images, labels))
    return np.load(path)


def main(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    weaker = False
    print("| Model | Budget | Images | Correct | AutoAttack | lcabench | Broken by AutoAttack alone |")
    for name in names:
        load, radii, count = MODELS[name]
        model = load(folder)
        pixels, labels = first_images(count)
        for norm, radius in radii.items():
            ours = standing(model, attack(model, pixels, labels, norm, radius), labels)
            theirs = standing_after_autoattack(folder / f"{name}-{norm}.npy", model, pixels, labels, norm, radius)
            counts = (each.sum() for each in (standing(model, pixels, labels), theirs, ours, ours & ~theirs))
            print(f"| {name} | {norm} {radius:.3g} | {count} |", *(f"{each} |" for each in counts), flush=True)
            weaker |= ours.sum() > theirs.sum() + count // 400
    return int(weaker)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:] or MODELS) if sys.argv[1:] else __doc__)
