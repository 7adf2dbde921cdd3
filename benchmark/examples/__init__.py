"""The models that come with lcabench, each made by the recipe of its name."""

from dataclasses import dataclass
from pathlib import Path

from lcabench.benchmark.training.recipes import RECIPES


@dataclass(frozen=True)
class Example:
    title: str
    track: str
    path: Path


EXAMPLES = {
    name: Example(recipe.title, recipe.model.track, Path(__file__).with_name(f"{name}.safetensors"))
    for name, recipe in RECIPES.items()
}
