from dataclasses import replace

import pytest
import torch

from lcabench import evaluate, export_model, load_model
from lcabench.benchmark.examples import EXAMPLES
from lcabench.benchmark.training.loop import train
from lcabench.benchmark.training.recipes import RECIPES
from tests.benchmark.helpers import CPU


def clean_accuracy(model):
    return evaluate(model, "digits", "full", seeds=[0], only="clean", progress=False).scores.families["clean"].accuracy


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_learns_repeatably_and_its_file_needs_no_settings(name, tmp_path):
    recipe = replace(RECIPES[name], epochs=4, dictionary_updates=20)
    first, second = (train(recipe, 0, CPU) for _ in range(2))
    assert all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))
    export_model(first, tmp_path / "model.safetensors", track="digits")
    loaded = load_model(tmp_path / "model.safetensors")
    assert {setting.source for setting in loaded.card.settings} == {"declared"}
    assert clean_accuracy(loaded) == clean_accuracy(first) > 0.8


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_shipped_models_are_their_recipes(name):
    model = load_model(EXAMPLES[name].path)
    assert model.description == RECIPES[name].model
    assert clean_accuracy(model) > 0.92
