"""A model and its samples, for timing the protocol's families beside a peer."""

import sys
from pathlib import Path

import torch

from lcabench.benchmark.attacks.classifier import Classifier
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import CIFAR10
from lcabench.benchmark.evaluation.runner import run_shard
from lcabench.benchmark.protocols.family import STANDING
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.shards import Shard

CHECKPOINTS = Path(__file__).parents[3] / "shared" / "checkpoints"


def checkpoint(name):
    if (path := CHECKPOINTS / name).is_file():
        return path
    print(f"Leaving out the cases that need {path}", file=sys.stderr)
    return None


class Workload:
    """The first samples of seed 0, as one shard."""

    def __init__(self, model, samples):
        self.model, self.dataset = model, datasets.load(CIFAR10)
        self.classifier = Classifier(model, self.dataset, torch.device("cpu"))
        self.plan = Plan.of(CIFAR10, "quick", samples=samples, seeds=[0])
        self.indices = self.plan.indices[0]
        self.pixels, self.labels = self.first(samples)

    def __len__(self):
        return len(self.labels)

    def first(self, count):
        """The pixels and labels of that many samples, which may be more than the shard's."""
        indices = Plan.of(CIFAR10, "quick", samples=count, seeds=[0]).indices[0]
        return torch.from_numpy(self.dataset.pixels(indices)), torch.from_numpy(self.dataset.labels[indices])

    def standing(self, family):
        """Run one family, and tell for each sample and cell whether the model was right."""
        measured, _ = run_shard(self.classifier, self.dataset, self.plan, Shard(family.name, 0, len(self)))
        return torch.from_numpy(measured.outcomes[0] == STANDING)
