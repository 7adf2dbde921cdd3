"""Training: an LCA dictionary without labels, if the model has one, and then the backbone."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.lca.dictionary import update_dictionary
from lcabench.benchmark.lca.layers import LCAConv
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.progress import progress_bar
from lcabench.benchmark.training.recipes import Recipe


def train(recipe: Recipe, seed: int, device: torch.device) -> Network:
    dataset = datasets.ensure(get_track(recipe.model.track), "train")
    torch.manual_seed(seed)
    model = Network(recipe.model).to(device)
    inputs = model.normalize(torch.from_numpy(dataset.pixels(slice(None))).to(device))
    if model.frontend:
        _learn_dictionary(model.frontend, inputs, recipe)
        with torch.no_grad():  # the dictionary is frozen from here on, so each image is coded once
            inputs = torch.cat([model.frontend(chunk) for chunk in inputs.split(recipe.batch_size)])
    _fit(model.backbone, inputs, torch.from_numpy(dataset.labels).to(device), recipe)
    return model.cpu().eval()


def _learn_dictionary(layer: LCAConv, images: Tensor, recipe: Recipe) -> None:
    with progress_bar("Learning the dictionary") as report:
        for update in range(recipe.dictionary_updates):
            update_dictionary(layer, images[torch.randint(len(images), (recipe.batch_size,))], recipe.dictionary_rate)
            report(update + 1, recipe.dictionary_updates)


def _fit(backbone: nn.Module, inputs: Tensor, labels: Tensor, recipe: Recipe) -> None:
    batches = math.ceil(len(inputs) / recipe.batch_size)
    optimiser = torch.optim.SGD(backbone.parameters(), recipe.peak_rate, momentum=0.9, weight_decay=recipe.weight_decay)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, recipe.peak_rate, total_steps=recipe.epochs * batches)
    with progress_bar(f"Training {recipe.name}") as report:
        for epoch in range(recipe.epochs):
            # Even batches: a small remainder would throw batch-norm's running statistics off.
            for rows in torch.randperm(len(inputs)).tensor_split(batches):
                optimiser.zero_grad()
                F.cross_entropy(backbone(inputs[rows]), labels[rows]).backward()
                optimiser.step()
                schedule.step()
            report(epoch + 1, recipe.epochs)
