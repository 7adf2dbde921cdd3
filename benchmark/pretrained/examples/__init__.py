"""The digits models that come with lcabench, each with the architecture of the recipe of its name."""

from dataclasses import dataclass
from pathlib import Path

from lcabench.benchmark.data.tracks import DIGITS
from lcabench.benchmark.training.recipes import get_recipe


@dataclass(frozen=True)
class Example:
    title: str
    track: str
    path: Path


EXAMPLES = {
    name: Example(get_recipe(name).title, DIGITS.name, Path(__file__).with_name(f"{name}.safetensors"))
    for name in ("digits-resnet", "digits-lcanet")
}
