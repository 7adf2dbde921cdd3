"""Small models with known answers, and short ways to run them."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

from lcabench.benchmark.attacks.classifier import Batch, Classifier
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import DIGITS
from lcabench.benchmark.evaluation.runner import run_shard
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.shards import Shard
from lcabench.benchmark.results.measurements import Measurements

CPU = torch.device("cpu")


class Wrapped(nn.Module):
    """A model with something done to its input and its output."""

    def __init__(self, model, before=lambda x: x, after=lambda logits: logits):
        super().__init__()
        self.model, self.before, self.after = model, before, after
        self.eval()

    def forward(self, pixels):
        return self.after(self.model(self.before(pixels)))


def linear_model():
    train = datasets.load(DIGITS, "train")
    fitted = LogisticRegression(max_iter=500).fit(train.pixels(slice(None)).reshape(len(train), -1), train.labels)
    layer = nn.Linear(64, 10)
    layer.load_state_dict({"weight": torch.tensor(fitted.coef_), "bias": torch.tensor(fitted.intercept_)})
    return nn.Sequential(nn.Flatten(), layer).eval()


def batch_of(dataset, indices):
    indices = np.asarray(indices)
    return Batch(*map(torch.from_numpy, (dataset.pixels(indices), dataset.labels[indices], indices)))


def measure(model, dataset, family, samples, seeds=(0,), shard_size=None, batch_size=None, paper_exact=False):
    """One family, with no audit to follow it."""
    plan = Plan.of(dataset.track, "smoke", samples=samples, seeds=seeds, only=[family], paper_exact=paper_exact)
    plan = plan.keeping([family])
    classifier, size = Classifier(model, dataset, CPU, batch_size), shard_size or samples
    shards = [Shard(family, start, min(start + size, samples)) for start in range(0, samples, size)]
    return Measurements.of(plan, (run_shard(classifier, dataset, plan, shard).measured for shard in shards))


def counts(measurements, family):
    """The samples standing in each cell."""
    return measurements.standing[family].sum(axis=(0, 1))


def linear_optimum_stands(model, batch, norm, epsilon):
    """Whether each sample survives the best possible attack on a linear model, within the pixel range."""
    weight, bias = (each.detach().double() for each in model[1].parameters())
    x = batch.pixels.flatten(1).double()[:, None]
    gain = weight[None] - weight[batch.labels][:, None]  # (sample, rival, pixel)
    if norm == "linf":
        best = (x + epsilon * gain.sign()).clamp(0, 1)
    else:  # the optimum is clip(x + t * gain), for the t that spends the whole budget
        low, high = torch.zeros(*gain.shape[:2], 1).double(), torch.full((*gain.shape[:2], 1), 1e4).double()
        for _ in range(60):
            middle = (low + high) / 2
            within = ((x + middle * gain).clamp(0, 1) - x).norm(dim=2, keepdim=True) <= epsilon
            low, high = torch.where(within, middle, low), torch.where(within, high, middle)
        best = (x + low * gain).clamp(0, 1)
    return ((best * gain).sum(dim=2) + bias[None] - bias[batch.labels][:, None] <= 0).all(dim=1)
