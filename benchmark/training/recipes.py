"""Every recipe, at the paper's scale and at a small one. Imports no torch."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from lcabench.benchmark.data.tracks import CIFAR10, DIGITS, Track, get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import (
    Description,
    FeatureFrontend,
    Frontend,
    LCAFrontend,
    StandardizeFrontend,
    VOneFrontend,
)
from lcabench.benchmark.models.presets import describe_resnet
from lcabench.benchmark.training.recipe import LAMBDAS, DictionaryRecipe, ModelRecipe, PGDAdversary, Recipe, Scale
from lcabench.benchmark.training.video_recipes import video_recipes

SCALES: tuple[Scale, ...] = ("paper", "small")
TRAINING_RADII = (0.25, 0.5, 1.0)


def _images(track: Track, scale: Scale) -> Iterator[Recipe]:
    """The paper's CIFAR-10 models."""
    small = scale == "small"
    # Half the features allow steps of twice the size, so the small layer covers the same six time constants.
    lca = LCAFrontend(features=64, tau=50, iterations=300) if small else LCAFrontend()
    cells = 32 if small else 256
    attack_steps = 2 if small else 20

    def resnet18(frontend: Frontend | None = None) -> Description:
        return describe_resnet(track, (16, 32, 64, 64) if small else (64, 128, 256, 512), (2, 2, 2, 2), frontend)

    standard = partial(ModelRecipe, epochs=60)
    robust = standard
    if small:
        standard = partial(ModelRecipe, epochs=10, augmentation="shift", half_precision=True)
        robust = partial(ModelRecipe, epochs=5, half_precision=True)

    features = partial(DictionaryRecipe, track=track.name, layer=lca)
    dictionary = features(
        name="lca-dictionary",
        title="LCA dictionary",
        rule="lca",
        updates=2000 if small else 10_000,
        batch_size=8 if small else 32,
        rate=0.2,
    )
    hebbian = features(
        name="krotov-dictionary",
        title="Krotov-Hebbian features",
        rule="krotov",
        updates=20_000 if small else 100_000,
        batch_size=100,
        rate=0.02,
    )
    yield from (dictionary, hebbian)

    yield standard(name="resnet18", title="ResNet-18", model=resnet18())
    adversarial = {
        radius: robust(
            name=f"resnet18-at-{radius}",
            title=f"ResNet-18-AT {radius}",
            model=resnet18(),
            adversary=PGDAdversary(radius, attack_steps),
        )
        for radius in TRAINING_RADII
    }
    yield from adversarial.values()
    for lambda_ in LAMBDAS:
        model = resnet18(lca.model_copy(update={"lambda_": lambda_}))
        yield standard(name=f"lcanet-{lambda_}", title=f"LCANet {lambda_}", model=model, dictionary=dictionary)
    fine_tuned = replace(
        adversarial[0.5],
        name="lcanet-at",
        title="LCANet-AT",
        model=resnet18(lca),
        epochs=20,
        peak_rate=0.05,
        dictionary=dictionary,
        start=adversarial[0.5],
    )
    yield replace(fine_tuned, epochs=1, images=20_000, batch_size=32) if small else fine_tuned
    for name, title, learned in (("lcanet-f", "LCANet-F", dictionary), ("krotov", "Krotov-Hebbian", hebbian)):
        model = resnet18(FeatureFrontend(rule=learned.rule, features=lca.features))
        yield standard(name=name, title=title, model=model, dictionary=learned)
    v1 = VOneFrontend(simple=cells, complex=cells, kernel=11, stride=2)
    yield standard(name="vonenet", title="VOneNet", model=resnet18(v1))
    yield standard(name="resnet18-standardised", title="Standardised ResNet-18", model=resnet18(StandardizeFrontend()))


def _digits() -> Iterator[Recipe]:
    lca = LCAFrontend(features=32, kernel=5, tau=20, iterations=40)
    dictionary = DictionaryRecipe(
        name="digits-dictionary",
        title="LCA dictionary",
        track=DIGITS.name,
        rule="lca",
        layer=lca,
        updates=300,
        batch_size=64,
        rate=0.1,
    )
    recipe = partial(ModelRecipe, epochs=30, batch_size=64, weight_decay=5e-4, augmentation="none")
    resnet = partial(describe_resnet, DIGITS, (16, 32), (1, 1))
    yield dictionary
    yield recipe(name="digits-resnet", title="Small ResNet", model=resnet())
    yield recipe(name="digits-lcanet", title="Small LCANet", model=resnet(lca), dictionary=dictionary)


def all_recipes(scale: str = "paper", track: str | None = None, *, fine_tuning: bool = False) -> dict[str, Recipe]:
    """Those for this track. Without one, those for CIFAR-10 and the digits."""
    if (size := next((each for each in SCALES if each == scale.strip().lower()), None)) is None:
        raise InputError(f"There is no scale {scale!r}. Choose from {', '.join(SCALES)}.")
    chosen = get_track(track) if track else CIFAR10
    recipes = [*video_recipes(chosen, size, fine_tuning)] if chosen.video else [*_images(chosen, size)]
    if not track or chosen == DIGITS:
        recipes += _digits()
    return {recipe.name: recipe for recipe in recipes}


RECIPES: dict[str, dict[str, Recipe]] = {scale: all_recipes(scale) for scale in SCALES}


def get_recipe(name: str, scale: str = "paper", track: str | None = None, *, fine_tuning: bool = False) -> Recipe:
    recipes = all_recipes(scale, track, fine_tuning=fine_tuning)
    spelled = name.strip().lower().replace("_", "-").replace("resnet-", "resnet").replace("dized", "dised")
    if recipe := recipes.get(spelled) or recipes.get(f"{spelled}.0"):
        return recipe
    advice = "" if track else " The video recipes need --track, as in --track ucf101."
    raise InputError(f"There is no recipe {name!r}. Choose from {', '.join(recipes)}.{advice}")
