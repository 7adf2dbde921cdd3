"""Features without labels: LCA's dictionary, and Krotov and Hopfield's Hebbian ones."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.lca.dictionary import update_dictionary
from lcabench.benchmark.lca.layers import LCAConv, standardise
from lcabench.benchmark.models.frontends import build_lca
from lcabench.benchmark.models.network import Normalize
from lcabench.benchmark.training.augmentation import cropped
from lcabench.benchmark.training.loop import TrainingRun
from lcabench.benchmark.training.recipe import DictionaryRecipe

ANTI_HEBBIAN = 0.4  # how hard the runner-up is pushed away


def learn_dictionary(recipe: DictionaryRecipe, dataset: Dataset, run: TrainingRun) -> Tensor:
    track = dataset.track
    normalize = Normalize(track.mean, track.std, len(track.shape)).to(run.device)
    with run.seeded("weights"):
        layer = build_lca(recipe.layer, track.shape)
        if recipe.rule == "krotov":
            layer.weight.normal_()  # long at first, so that every feature gets its turn to win
    layer.to(run.device).standardize = "none"  # a crop is cut from the sample as the layer would see all of it
    update = update_dictionary if recipe.rule == "lca" else _update_on_patches

    def step(number: int) -> None:
        pixels = dataset.pixels(torch.randint(len(dataset), (recipe.batch_size,)).numpy())
        batch = standardise(normalize(torch.from_numpy(pixels).to(run.device)), recipe.layer.standardize)
        update(
            layer, cropped(batch, recipe.crop) if recipe.crop else batch, recipe.rate * (1 - number / recipe.updates)
        )

    run.repeat(step, recipe.updates, [layer])
    return layer.weight.data.cpu()


def hebbian_change(features: Tensor, patches: Tensor) -> Tensor:
    """Krotov and Hopfield's rule (2019) with p = 2 and k = 2, scaled so that its largest entry is 1."""
    currents = patches @ features.T
    winner, runner_up = F.one_hot(currents.topk(2).indices, len(features)).to(currents.dtype).unbind(1)
    gains = winner - ANTI_HEBBIAN * runner_up
    change = gains.T @ patches - (gains * currents).sum(0)[:, None] * features
    return change / change.abs().max().clamp_min(1e-30)


def _update_on_patches(layer: LCAConv, images: Tensor, rate: float) -> None:
    """One random patch of each image, as the layer would see it."""
    windows = layer.canvas(images)
    for axis, (side, stride) in enumerate(zip(layer.kernel_size, layer.stride, strict=True), start=2):
        windows = windows.unfold(axis, side, stride)
    places = [torch.randint(count, (len(images),)) for count in windows.shape[2 : images.ndim]]
    patches = windows.movedim(1, images.ndim - 1)[torch.arange(len(images)), *places].flatten(1)
    patches -= patches.mean(dim=1, keepdim=True)  # or nearly every feature would learn brightness alone
    layer.weight.add_(hebbian_change(layer.weight.flatten(1), patches).view_as(layer.weight), alpha=rate)
