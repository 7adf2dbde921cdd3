"""The reference board: the paper's CIFAR-10 models at the small scale, each with its exported `quick` result."""

from dataclasses import dataclass
from pathlib import Path

from lcabench.benchmark.training.recipes import RECIPES

FOLDER = Path(__file__).parent
SCALE = "small"
HARDWARE = "one core of an AMD EPYC (Zen 5)"


@dataclass(frozen=True)
class Reference:
    name: str
    title: str
    result: Path
    weights: Path

    @property
    def command(self) -> str:
        return f"lcabench train {self.name} --scale {SCALE}"


def shipped() -> dict[str, Reference]:
    """By name, in the recipes' order."""
    possible = (
        Reference(name, recipe.title, FOLDER / f"{name}.json", FOLDER / f"{name}.safetensors")
        for name, recipe in RECIPES[SCALE].items()
    )
    return {each.name: each for each in possible if each.result.is_file() and each.weights.is_file()}
