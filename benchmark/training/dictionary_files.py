"""A dictionary on disk: safetensors with the one tensor `weight`, which an LCA layer loads as its state_dict."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from lcabench.benchmark.checkpoints.formats import containers, stored
from lcabench.benchmark.data.files import replacing
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.training.recipe import DictionaryRecipe

METADATA_KEY = "lcabench.dictionary"
VERSION = 1


def write_dictionary(weight: Tensor, recipe: DictionaryRecipe, path: Path) -> None:
    description = {"version": VERSION} | asdict(recipe) | {"layer": recipe.layer.model_dump()}
    with replacing(path) as draft:
        save_file({"weight": weight.contiguous()}, draft, {METADATA_KEY: json.dumps(description)})


def read_dictionary(path: Path, shape: torch.Size) -> Tensor:
    """From our own file, lcapt's state_dict, or a whole LCANet that lcabench trained."""
    contents = containers.read(path)
    stored.check_version(contents.metadata.get(METADATA_KEY, "{}"), "dictionary file", VERSION)
    stored.check_version(contents.metadata.get(stored.METADATA_KEY, "{}"), "model file", stored.VERSION)
    tree = contents.tree
    found = [tree.get(key) for key in ("weight", "weights", "frontend.weight")] if isinstance(tree, dict) else [tree]
    weight = next((each for each in found if isinstance(each, Tensor)), None)
    if weight is None or not weight.isfinite().all():
        raise InputError(f"{path} holds no finite dictionary under `weight` or `weights`. Give an LCA layer's file.")
    if weight.shape != shape:
        raise InputError(
            f"The dictionary in {path} is shaped {tuple(weight.shape)}, and this recipe needs {tuple(shape)}. "
            "Use the --scale that it was learned with."
        )
    return weight.float()
