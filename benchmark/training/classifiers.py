"""Fitting a backbone to labels, behind a frozen frontend and against an adversary if the recipe has them."""

import math
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import lr_scheduler

from lcabench.benchmark.attacks.bandits import bandits
from lcabench.benchmark.attacks.classifier import Batch, Classifier
from lcabench.benchmark.attacks.losses import cross_entropy, log_odds_of_error
from lcabench.benchmark.attacks.norms import L2
from lcabench.benchmark.attacks.pgd import pgd
from lcabench.benchmark.attacks.settings import BanditsSettings, PGDSettings
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.training.augmentation import mirrored, shifted
from lcabench.benchmark.training.codes import Codes
from lcabench.benchmark.training.loop import TrainingRun
from lcabench.benchmark.training.recipe import BanditsAdversary, ModelRecipe, PGDAdversary

ATTACK_PATH = 2.5  # radii that an adversary's steps add up to, as in Madry et al.
WARM_UP = 0.02  # of the steps; a new ResNet50's first gradient is many times as long as its weights


class _Trainee(nn.Module):
    """A network with its backbone in the fastest layout and, if the recipe allows, precision. LCA keeps float32."""

    def __init__(self, network: Network, half_precision: bool, device: torch.device) -> None:
        super().__init__()
        is_video = network.description.checked_track().video
        self.layout = torch.channels_last_3d if is_video else torch.channels_last
        self.network = network.to(device)
        network.backbone.to(memory_format=self.layout)
        self.half_precision = half_precision and _has_bfloat16(device)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.classify(self.network.features(pixels))

    def classify(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, torch.bfloat16, enabled=self.half_precision):
            logits: Tensor = self.network.backbone(features.contiguous(memory_format=self.layout))
        return logits.float()


def fit(network: Network, recipe: ModelRecipe, dataset: Dataset, run: TrainingRun) -> None:
    if recipe.images:
        with run.seeded("images"):
            chosen = torch.randperm(len(dataset))[: recipe.images].sort().values.numpy()
        videos = None if dataset.videos is None else dataset.videos[chosen]
        dataset = Dataset(dataset.track, dataset.images[chosen], dataset.labels[chosen], videos)
    trainee = _Trainee(network, recipe.half_precision, run.device)
    classifier = recipe.adversary and Classifier(trainee.eval(), dataset, run.device, recipe.batch_size, frozen=False)
    pixels_stay = recipe.augmentation != "crop" and not recipe.adversary
    codes = Codes(network, dataset, run) if network.description.lca and pixels_stay else None

    firsts, lengths = _runs_to_draw_from(dataset, recipe)
    if len(firsts) < 2:
        raise InputError(
            f"Batch-norm cannot be trained on one sample. Add more to {dataset.track.name}'s training set."
        )
    batches = math.ceil(len(firsts) / recipe.batch_size)
    optimiser = torch.optim.SGD(
        network.backbone.parameters(), recipe.peak_rate, momentum=0.9, weight_decay=recipe.weight_decay
    )
    schedule = _schedule(optimiser, recipe, recipe.epochs * batches)

    @lru_cache(maxsize=1)
    def order(epoch: int) -> tuple[Tensor, ...]:
        with run.seeded("order", epoch):  # even batches: a small remainder would throw batch-norm's statistics off
            runs = torch.randperm(len(firsts))
            return (firsts + torch.randint(2**62, firsts.shape) % lengths)[runs].tensor_split(batches)

    @torch.no_grad()
    def features_of(rows: Tensor, labels: Tensor) -> Tensor:
        if codes:
            return codes[rows.numpy()].to(run.device)
        pixels = torch.from_numpy(dataset.pixels(rows.numpy())).to(run.device)
        if recipe.augmentation == "crop":
            pixels = mirrored(shifted(pixels))
        if classifier and recipe.adversary:
            trainee.eval()
            pixels = _attack(classifier, Batch(pixels, labels, torch.randint(2**62, rows.shape)), recipe.adversary)
        return network.features(pixels)

    def step(number: int) -> None:
        rows = order(number // batches)[number % batches]
        labels = torch.from_numpy(dataset.labels[rows.numpy()]).to(run.device)
        features = features_of(rows, labels)
        logits = trainee.train().classify(shifted(features) if recipe.augmentation == "shift" else features)
        optimiser.zero_grad()
        F.cross_entropy(logits, labels).backward()
        optimiser.step()
        schedule.step()

    run.repeat(step, recipe.epochs * batches, [network, optimiser, schedule])


def _runs_to_draw_from(dataset: Dataset, recipe: ModelRecipe) -> tuple[Tensor, Tensor]:
    """The first row and the length of each run of rows. An epoch takes one row from every run."""
    runs = dataset.videos if recipe.one_clip_a_video and dataset.videos is not None else np.arange(len(dataset))
    _, firsts, lengths = np.unique(runs, return_index=True, return_counts=True)
    return torch.from_numpy(firsts), torch.from_numpy(lengths)


def _schedule(optimiser: torch.optim.Optimizer, recipe: ModelRecipe, steps: int) -> lr_scheduler.LRScheduler:
    if recipe.schedule == "drops":
        return lr_scheduler.LambdaLR(optimiser, lambda n: min(1, (n + 1) / (WARM_UP * steps)) / 10 ** (4 * n // steps))
    return lr_scheduler.OneCycleLR(optimiser, recipe.peak_rate, total_steps=steps)


def _attack(classifier: Classifier, batch: Batch, adversary: PGDAdversary | BanditsAdversary) -> Tensor:
    if isinstance(adversary, BanditsAdversary):
        radii, budget = batch.pixels.new_full([len(batch)], adversary.radius), BanditsSettings(adversary.queries)
        return bandits(classifier, batch, radii, log_odds_of_error, stop_early=False, settings=budget).pixels
    settings = PGDSettings(steps=adversary.steps, step_fraction=ATTACK_PATH / adversary.steps)
    return pgd(classifier, batch, L2, adversary.radius, cross_entropy, stop_early=False, settings=settings).pixels


def _has_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is many times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())
