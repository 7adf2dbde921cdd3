"""What a model gains from tricks that hardly change its answers: `python -m tests.studies.masking [MODEL] [SAMPLES]`.

Too slow for the test suite, which does the same on the digits. MODEL is a reference's name or a checkpoint.
"""

import sys

import torch

from lcabench import evaluate, load_model
from lcabench.benchmark.pretrained import references
from tests.benchmark.helpers import Wrapped


def sawtooth(logits):
    """The lead of the best class falls where it should rise, within each period, and stays positive."""
    top = logits.topk(2, dim=1)
    lead = top.values[:, :1] - top.values[:, 1:]
    return logits.scatter_add(1, top.indices[:, :1], 2 * (lead.detach().floor() + 0.5 - lead))


TRICKS = {
    "none": {},
    "noise of 0.05 on the logits": {"after": lambda logits: logits + 0.05 * torch.randn_like(logits)},
    "noise of 0.002 on the input": {"before": lambda x: x + 0.002 * torch.randn_like(x)},
    "logits rounded to tenths": {"after": lambda logits: (10 * logits).round() / 10},
    "input rounded to 8 bits": {"before": lambda x: (255 * x).round() / 255},
    "logits times 1,000": {"after": lambda logits: 1000 * logits},
    "sigmoid of twice the logits": {"after": lambda logits: (2 * logits).sigmoid()},
    "tanh of the logits": {"after": torch.tanh},
    "sawtooth on the margin": {"after": sawtooth},
    "NaN gradients": {"before": lambda x: x + 0 * (x - x).sqrt()},
}


def main(model="resnet18", samples="16"):
    known = references.available()
    network = load_model(known[model].weights if model in known else model)
    print("| Trick | Clean | PGD alone | Worst case | Overall | Checks that fire |")
    for name, trick in TRICKS.items():
        only = ["clean", "corruption", "worst_case", *["cifar10c"] * (network.description.track == "cifar10")]
        result = evaluate(Wrapped(network, **trick), samples=int(samples), only=only, progress=False)
        pgd = [point.accuracy for curve in result.scores.curves["pgd"].values() for point in curve]
        families, overall = result.scores.families, result.scores.overall
        scores = families["clean"].accuracy, sum(pgd) / len(pgd), families["worst_case"].accuracy, overall.accuracy
        checks = ", ".join(f"`{finding.check}`" for finding in result.findings) or "none"
        print(f"| {name} |", *(f"{100 * score:.1f} |" for score in scores), f"{checks} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
