"""What each recipe trains, and with which hyper-parameters. Imports no torch."""

from dataclasses import dataclass

from lcabench.benchmark.data.tracks import DIGITS
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import Description, LCAFrontend
from lcabench.benchmark.models.presets import describe_resnet


@dataclass(frozen=True)
class Recipe:
    name: str
    title: str
    model: Description
    epochs: int
    batch_size: int = 64
    peak_rate: float = 0.12  # of a one-cycle schedule, as in the paper
    weight_decay: float = 5e-4
    dictionary_updates: int = 300  # for a model with an LCA layer
    dictionary_rate: float = 0.05


_DIGITS_BACKBONE = {"widths": (16, 32), "depths": (1, 1)}
_DIGITS_LCA = LCAFrontend(features=32, kernel=5, stride=2, lambda_=0.5, tau=20, iterations=40)

RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe("digits-resnet", "Small ResNet", describe_resnet(DIGITS, **_DIGITS_BACKBONE, frontend=None), epochs=30),
        Recipe(
            "digits-lcanet",
            "Small LCANet",
            describe_resnet(DIGITS, **_DIGITS_BACKBONE, frontend=_DIGITS_LCA),
            epochs=30,
        ),
    )
}


def get_recipe(name: str) -> Recipe:
    try:
        return RECIPES[name.strip().lower().replace("_", "-")]
    except KeyError:
        raise InputError(f"There is no recipe {name!r}. Choose from {', '.join(RECIPES)}.") from None
