"""A small CNN, trained briefly with TRADES (Zhang et al., 2019): a model on which no attack here was tuned."""

import torch
import torch.nn.functional as F
from torch import nn

from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import CIFAR10
from lcabench.benchmark.runtime.torch_generators import seeded

STEPS, BATCH, RADIUS, INNER_STEPS, BETA = 900, 128, 8 / 255, 4, 6


def network():
    def block(inputs, outputs, stride):
        return [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]

    blocks = [*block(3, 24, 2), *block(24, 48, 2), *block(48, 48, 1), *block(48, 64, 2)]
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(1024, 128), nn.ReLU(), nn.Linear(128, 10))


def trained(path):
    """Training takes a few minutes on one core, so the weights are kept at `path`."""
    if not path.exists():
        with seeded(0, torch.device("cpu")):
            torch.save(train(network(), datasets.load(CIFAR10, "train")).state_dict(), path)
    model = network()
    model.load_state_dict(torch.load(path))
    return model.eval()


def train(model, dataset):
    optimiser = torch.optim.AdamW(model.to(memory_format=torch.channels_last).parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=STEPS)
    for _ in range(STEPS):
        rows = torch.randint(len(dataset), [BATCH]).numpy()
        pixels, labels = torch.from_numpy(dataset.pixels(rows)), torch.from_numpy(dataset.labels[rows])
        moved = most_divergent(model.eval(), pixels)
        logits = model.train()(pixels)
        optimiser.zero_grad()
        (F.cross_entropy(logits, labels) + BETA * divergence(logits, model(moved))).backward()
        optimiser.step()
        schedule.step()
    return model


def most_divergent(model, pixels):
    clean, moved = model(pixels).detach(), pixels + 0.001 * torch.randn_like(pixels)
    for _ in range(INNER_STEPS):
        (gradient,) = torch.autograd.grad(divergence(clean, model(moved.requires_grad_())), moved)
        moved = (moved.detach() + RADIUS / 3 * gradient.sign()).clamp(pixels - RADIUS, pixels + RADIUS).clamp(0, 1)
    return moved


def divergence(clean, moved):
    return F.kl_div(moved.log_softmax(dim=1), clean.log_softmax(dim=1), reduction="batchmean", log_target=True)
