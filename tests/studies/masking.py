"""Tricks against PGD on a real ResNet-20, and the scores that they get: `python -m tests.studies.masking`.

Too slow for the test suite, which does the same on the digits. Needs `lcabench data add cifar10`.
"""

import tempfile
from pathlib import Path

import torch

from lcabench import evaluate, export_model, load_model
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import CIFAR10
from tests.benchmark.helpers import Wrapped, measure
from tests.speed.workload import checkpoint


def rounded(x):
    return (x * 7).round() / 7


# Each trick, and the model on which plain PGD is an attack written for it.
TRICKS = {
    "none": ({}, {}),
    "input rounded to 8 levels": ({"before": rounded}, {"before": lambda x: x + (rounded(x) - x).detach()}),
    "logits times 1,000": ({"after": lambda logits: 1000 * logits}, {}),
    "logits over 1,000": ({"after": lambda logits: logits / 1000}, {}),
    "softmax on the output": ({"after": lambda logits: logits.softmax(dim=1)}, {}),
    "NaN gradients": ({"before": lambda x: x + 0 * (x - x).sqrt()}, {}),
    "output noise of 0.01": ({"after": lambda logits: logits + 0.01 * torch.randn_like(logits)}, {}),
}


def main(folder):
    resnet, dataset = load_model(checkpoint("akamaster_resnet20.th")), datasets.load(CIFAR10)
    print("| Trick | Plain PGD | White-box score | Attack written for it | Checks that fire |")
    for name, (trick, tailored) in TRICKS.items():
        export_model(Wrapped(resnet, **trick), folder / "model.onnx", track="cifar10")
        result = evaluate(load_model(folder / "model.onnx"), profile="smoke", only="pgd", progress=False)
        rows = [row for row in result.results if row.family == "pgd"]
        scores = (
            sum(row.correct for row in rows) / sum(row.total for row in rows),
            result.scores.families["pgd"].accuracy,
            measure(Wrapped(resnet, **tailored), dataset, "pgd", 16, seeds=(0, 1, 2)).standing["pgd"].mean(),
        )
        checks = ", ".join(finding.check for finding in result.findings) or "none"
        print(f"| {name} |", *(f"{100 * score:.1f} |" for score in scores), f"{checks} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
