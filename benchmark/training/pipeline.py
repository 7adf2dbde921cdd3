"""From a recipe to its file, by way of the dictionary and the starting weights that it builds on."""

import hashlib
import shutil
from dataclasses import dataclass
from importlib.metadata import version
from itertools import chain
from pathlib import Path

import torch
from filelock import FileLock

from lcabench.benchmark.checkpoints.export import export_model
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import VOneFrontend
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.runtime.draws import draw_key, generator
from lcabench.benchmark.runtime.home import cache_folder
from lcabench.benchmark.runtime.torch_generators import seeded
from lcabench.benchmark.training.classifiers import fit
from lcabench.benchmark.training.dictionaries import learn_dictionary
from lcabench.benchmark.training.dictionary_files import read_dictionary, write_dictionary
from lcabench.benchmark.training.gabors import draw_gabors
from lcabench.benchmark.training.loop import TrainingRun
from lcabench.benchmark.training.recipe import DictionaryRecipe, ModelRecipe, Recipe
from lcabench.benchmark.training.starts import Start


@dataclass(frozen=True)
class Sources:
    """The user's own files, in place of what a recipe would train first."""

    dictionary: Path | None = None
    start: Path | None = None


def train(recipe: Recipe, seed: int, device: torch.device, sources: Sources | None = None) -> Path:
    """The recipe's file, in the cache. Work that an earlier call did, finished or not, is not done again."""
    sources = sources or Sources()
    if isinstance(recipe, DictionaryRecipe) and sources != Sources():
        raise InputError(f"{recipe.name} starts from random features, so it takes no --dictionary or --start.")
    track = get_track(recipe.track if isinstance(recipe, DictionaryRecipe) else recipe.model.track)
    dataset = datasets.ensure(track, "train")
    network = _untrained(recipe, seed, device, sources) if isinstance(recipe, ModelRecipe) else None

    identity = hashlib.sha256(repr((recipe, seed, version("lcabench"), _digest(dataset))).encode())
    for tensor in network.state_dict().values() if network else ():
        identity.update(tensor.numpy().tobytes())
    folder = cache_folder() / "training" / f"{recipe.name}-{identity.hexdigest()[:16]}"
    finished, run = folder / "trained.safetensors", TrainingRun(recipe.title, seed, device, folder / "unfinished")
    with FileLock(folder / "lock"):  # two models that wait for one dictionary learn it once
        if not finished.exists():
            run.folder.mkdir(exist_ok=True)
            if isinstance(recipe, DictionaryRecipe):
                write_dictionary(learn_dictionary(recipe, dataset, run), recipe, finished)
            elif network:
                fit(network, recipe, dataset, run)
                export_model(network.cpu(), finished)
            shutil.rmtree(run.folder)
    return finished


def _digest(dataset: Dataset) -> str:
    """A hash of the training set itself: a track may be added again with other files, and the same test set."""
    digest = hashlib.sha256(repr((dataset.track.shape, dataset.track.classes)).encode())
    for array in chain([dataset.labels], [] if dataset.videos is None else [dataset.videos], dataset.images):
        digest.update(array.tobytes())
    return digest.hexdigest()


def _untrained(recipe: ModelRecipe, seed: int, device: torch.device, sources: Sources) -> Network:
    if sources.dictionary and not recipe.dictionary:
        raise InputError(f"{recipe.name} has no dictionary. Remove --dictionary, or choose an LCANet's recipe.")
    with seeded(draw_key(seed, "weights"), torch.device("cpu")):
        network = Network(recipe.model)
    track = get_track(recipe.model.track)
    start = sources.start or (train(recipe.start, seed, device) if recipe.start else None)
    # A backbone is of no use behind other filters than those that it was trained with.
    keeps_filters = start is not None and Start.read(start, track).give_to(network) and not sources.dictionary
    if network.frontend and not keeps_filters and (filters := next(network.frontend.parameters(), None)) is not None:
        if isinstance(cells := recipe.model.frontend, VOneFrontend):
            filters.copy_(draw_gabors(cells, track.shape, generator(draw_key(seed, "gabors"))).view_as(filters))
        elif recipe.dictionary:
            filters.copy_(read_dictionary(sources.dictionary or train(recipe.dictionary, seed, device), filters.shape))
    return network
