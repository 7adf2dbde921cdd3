"""The paper-size video models on real clips: `python -m tests.studies.video dictionary|sparsity|resnet50|lcanet-0.5`.

Needs the ucf101 track. The dictionary is learned on first use, and then comes from the training cache.
"""

import resource
import sys
import time
from dataclasses import replace

import numpy as np
import torch
from safetensors.torch import load_file

from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.training.pipeline import train
from lcabench.benchmark.training.recipe import LAMBDAS
from lcabench.benchmark.training.recipes import get_recipe

CLIPS = 4


def dictionary():
    recipe = replace(get_recipe("lca-dictionary", track="ucf101"), updates=220, batch_size=2, crop=(8, 24, 24))
    return train(recipe, 0, torch.device("cpu"))


def model(name):
    network = Network(get_recipe(name, track="ucf101").model).eval().requires_grad_(False)
    if network.frontend:
        network.frontend.load_state_dict(load_file(dictionary()))
    return network


def clips():
    test = datasets.load(get_track("ucf101"))
    return torch.from_numpy(test.pixels(np.linspace(0, len(test) - 1, CLIPS).astype(int)))


def sparsity():
    network = model("lcanet-0.5")
    for network.frontend.lambda_ in LAMBDAS:
        zeros = (network.features(clips()) == 0).flatten(1).double().mean(dim=1)
        print(f"lambda {network.frontend.lambda_}: {zeros.mean():.2%} zeros ({zeros.min():.2%} to {zeros.max():.2%})")


def one_pass(name):
    network, clip = model(name), clips()[:1].requires_grad_()
    for _ in range(2):  # the first loads the kernels
        started = time.process_time()
        (gradient,) = torch.autograd.grad(network(clip).logsumexp(dim=1).sum(), clip)
    assert gradient.isfinite().all()
    assert gradient.any()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{network.description.architecture}: {time.process_time() - started:.2f} s, peak {peak:.2f} GB")


if __name__ == "__main__":
    (wanted,) = sys.argv[1:]
    if wanted == "dictionary":
        print(dictionary())
    elif wanted == "sparsity":
        sparsity()
    else:
        one_pass(wanted)
