from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from lcabench import LCAConv2d, evaluate, load_model
from lcabench.benchmark.checkpoints import loading
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import CIFAR10
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.pretrained.examples import EXAMPLES
from lcabench.benchmark.training.pipeline import Sources, train
from lcabench.benchmark.training.recipe import DictionaryRecipe, PGDAdversary
from lcabench.benchmark.training.recipes import get_recipe
from tests.benchmark.helpers import CPU

MODELS = [
    *("resnet18", "resnet18-at-0.25", "resnet18-at-0.5", "resnet18-at-1.0"),
    *("lcanet-0.1", "lcanet-0.5", "lcanet-1.0", "lcanet-at"),
    *("lcanet-f", "krotov", "vonenet", "resnet18-standardised"),
]


def brief(recipe):
    """Two steps on two images each, and so for all that it builds on."""
    if isinstance(recipe, DictionaryRecipe):
        return replace(recipe, updates=2, batch_size=2)
    earlier = {name: brief(value) for name in ("dictionary", "start") if (value := getattr(recipe, name))}
    return replace(recipe, epochs=1, images=4, batch_size=2, **earlier)


@pytest.fixture
def blobs(monkeypatch):
    """Smooth random pictures stand in for CIFAR-10's training set."""
    random = np.random.default_rng(0)
    images = random.integers(256, size=(8, 3, 8, 8), dtype=np.uint8).repeat(4, axis=2).repeat(4, axis=3)
    dataset = datasets.Dataset(CIFAR10, images, np.arange(8))
    monkeypatch.setattr(datasets, "ensure", lambda *_: dataset)
    return dataset


def accuracies(path, family):
    result = evaluate(load_model(path), "digits", samples=200, seeds=[0], only=family, progress=False)
    return {(row.condition, row.value): row.correct / row.total for row in result.results}


@pytest.mark.parametrize("scale", ["small", "paper"])
@pytest.mark.parametrize("name", MODELS)
def test_a_recipe_trains_and_a_worker_reads_its_file_with_no_settings(name, scale, blobs, tmp_path):
    recipe = brief(get_recipe(name, scale))
    trained, converted = train(recipe, 0, CPU), tmp_path / "converted"
    loading.convert(trained, converted, blobs, {})
    model = loading.open_converted(converted, blobs, {}, CPU)
    card = model.card
    assert card.description == recipe.model
    assert {setting.source for setting in card.settings} == {"declared"}
    assert model.backbone.stage3[1].branch.norm1.num_batches_tracked == (4 if recipe.start else 2)
    assert (model.backbone.stage3[1].branch.norm1.weight != 1).any()
    assert model(torch.from_numpy(blobs.pixels([0]))).isfinite().all()
    converted.unlink()


def test_the_defaults_are_the_papers():
    lcanet, robust = get_recipe("LCANet_0.5"), get_recipe("resnet-18-at-1")
    lca = lcanet.model.lca
    assert (lca.features, lca.kernel, lca.stride, lca.lambda_, lca.tau, lca.iterations) == (128, 7, 2, 0.5, 100, 600)
    assert (lcanet.epochs, lcanet.batch_size, lcanet.peak_rate, lcanet.augmentation) == (60, 128, 0.12, "crop")
    assert robust.adversary == PGDAdversary(radius=1, steps=20)
    assert sum(weight.numel() for weight in Network(robust.model).parameters()) == 11_173_962  # CIFAR's ResNet-18


def test_the_lcanets_share_one_frozen_dictionary(blobs):
    dictionary = load_file(train(brief(get_recipe("lca-dictionary", "small")), 0, CPU))
    LCAConv2d(3, 64).load_state_dict(dictionary)
    for name in ("lcanet-0.1", "lcanet-1.0", "lcanet-at", "lcanet-f"):
        (filters,) = load_model(train(brief(get_recipe(name, "small")), 0, CPU)).frontend.parameters()
        assert filters.equal(dictionary["weight"])


def test_a_users_own_dictionary_is_used_and_a_misfit_is_named(blobs, tmp_path):
    recipe, own = brief(get_recipe("lcanet-1.0", "small")), LCAConv2d(3, 64).weight.data
    torch.save({"weights": own, "forward_pass": torch.tensor(9)}, path := tmp_path / "lcapt.pt")
    assert load_model(train(recipe, 0, CPU, Sources(dictionary=path))).frontend.weight.equal(own)
    with pytest.raises(InputError, match=r"shaped \(64, 3, 7, 7\), and this recipe needs \(128, 3, 7, 7\)"):
        train(get_recipe("lcanet-1.0"), 0, CPU, Sources(dictionary=path))
    with pytest.raises(InputError, match="has no dictionary"):
        train(get_recipe("resnet18"), 0, CPU, Sources(dictionary=path))
    with pytest.raises(InputError, match="another backbone"):
        train(recipe, 0, CPU, Sources(path, start=EXAMPLES["digits-resnet"].path))


def test_adversarial_training_buys_robustness(digits):
    plain = replace(get_recipe("digits-resnet"), epochs=8)
    robust = replace(plain, adversary=PGDAdversary(radius=0.5, steps=2))
    before, after = (accuracies(train(recipe, 0, CPU), "pgd")["l2", 0.5] for recipe in (plain, robust))
    assert after > before + 0.1


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_digits_examples_are_their_recipes(name, digits):
    assert load_model(EXAMPLES[name].path).description == get_recipe(name).model
    assert accuracies(EXAMPLES[name].path, "clean")["clean", 0] > 0.92
