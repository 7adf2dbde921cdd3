"""`lcabench train`."""

import ctypes
import platform
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.runtime.startup import lasting
from lcabench.cli import options

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def train(
    recipe: Annotated[str, typer.Argument(help="Such as resnet18, lca-dictionary or lcanet-0.5; `list` shows all.")],
    scale: Annotated[str, typer.Option(help="paper, or small for a laptop.")] = "paper",
    track: Annotated[
        str | None, typer.Option(help="Train on this track, such as ucf101 or one of your own, and not on CIFAR-10.")
    ] = None,
    output: Annotated[Path | None, typer.Option(dir_okay=False, help="[default: RECIPE.safetensors]")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1)] = 0,
    epochs: Annotated[int | None, typer.Option(min=1, help="For a model, in place of the recipe's.")] = None,
    updates: Annotated[int | None, typer.Option(min=1, help="For a dictionary, in place of the recipe's.")] = None,
    dictionary: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Use this one, and do not learn it first.")
    ] = None,
    start: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Fine-tune this model, which may be of another track."),
    ] = None,
    device: options.Device = None,
) -> None:
    """Train a model or a dictionary. After a kill, the same command goes on where it stopped."""
    from lcabench.benchmark.data.files import replacing
    from lcabench.benchmark.training.recipe import DictionaryRecipe, ModelRecipe
    from lcabench.benchmark.training.recipes import all_recipes, get_recipe

    if recipe.strip().lower() == "list":
        print("\n".join(f"{name:24}{each.title}" for name, each in all_recipes(scale, track).items()))
        return
    match chosen := get_recipe(recipe, scale, track, fine_tuning=start is not None):
        case ModelRecipe() if not updates:
            chosen = replace(chosen, epochs=epochs or chosen.epochs)
        case DictionaryRecipe() if not epochs:
            chosen = replace(chosen, updates=updates or chosen.updates)
        case _:
            raise InputError("A model's length is set with --epochs, and a dictionary's with --updates.")
    output = output or Path(f"{chosen.name}.safetensors")
    output.parent.mkdir(parents=True, exist_ok=True)

    with lasting():
        from safetensors.torch import load_file

        from lcabench.benchmark.attacks.classifier import best_device
        from lcabench.benchmark.evaluation.lca_report import feature_sheet
        from lcabench.benchmark.training import pipeline

    _keep_freed_memory()
    trained = pipeline.train(chosen, seed, best_device(device), pipeline.Sources(dictionary, start))
    with replacing(output) as draft:
        shutil.copyfile(trained, draft)
    print(output)
    if isinstance(chosen, DictionaryRecipe):
        picture = output.with_name(f"{output.name.removesuffix('.safetensors')}.png")
        picture.write_bytes(feature_sheet(load_file(trained)["weight"], zoom=6))
        print(picture)


def _keep_freed_memory() -> None:
    """glibc would return each step's activations to the kernel, and fault them in again for the next."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((M_TRIM_THRESHOLD, 2**30), (M_MMAP_THRESHOLD, 2**25)):
            ctypes.CDLL(None).mallopt(option, value)
