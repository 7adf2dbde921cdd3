"""The reference board: the paper's CIFAR-10 models at the small scale, each with its exported `quick` result."""

from dataclasses import dataclass
from pathlib import Path

from lcabench.benchmark.training.recipes import get_recipe

FOLDER = Path(__file__).parent
SCALE = "small"
HARDWARE = "one core of an AMD EPYC (Zen 5)"


@dataclass(frozen=True)
class Reference:
    name: str
    result: Path
    weights: Path

    @property
    def title(self) -> str:
        return get_recipe(self.name, SCALE).title

    @property
    def command(self) -> str:
        return f"lcabench train {self.name} --scale {SCALE}"


def available() -> dict[str, Reference]:
    """By name. Each is NAME.json with NAME.safetensors, and NAME is its recipe's."""
    found = (Reference(path.stem, path, path.with_suffix(".safetensors")) for path in sorted(FOLDER.glob("*.json")))
    return {each.name: each for each in found if each.weights.is_file()}
