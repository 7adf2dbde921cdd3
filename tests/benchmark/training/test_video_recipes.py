from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from typer.testing import CliRunner

from lcabench import load_model
from lcabench.benchmark.data import datasets, preparation
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.evaluation.lca_report import report_on_lca
from lcabench.benchmark.models.network import skeleton
from lcabench.benchmark.training import classifiers
from lcabench.benchmark.training.pipeline import Sources, train
from lcabench.benchmark.training.recipe import BanditsAdversary, DictionaryRecipe
from lcabench.benchmark.training.recipes import all_recipes, get_recipe
from lcabench.cli import app
from tests.benchmark.checkpoints import video_authors
from tests.benchmark.clips import add_track, stripes  # noqa: F401
from tests.benchmark.helpers import CPU

pytestmark = pytest.mark.usefixtures("stripes")
MODELS = [
    "resnet50",
    "resnet50-at",
    "resnet50-2plus1d",
    "lcanet-0.1",
    "lcanet-0.5",
    "lcanet-1.0",
    "lcanet-f",
    "vonenet",
]


def brief(recipe, epochs=1):
    if isinstance(recipe, DictionaryRecipe):
        return replace(recipe, updates=1, batch_size=1)
    return replace(recipe, epochs=epochs, dictionary=recipe.dictionary and brief(recipe.dictionary))


def small(name, track="stripes", **options):
    return brief(get_recipe(name, "small", track, **options))


@pytest.fixture(scope="module")
def specks(tmp_path_factory):
    """Two training clips of eight pixels a side."""
    folder = tmp_path_factory.mktemp("specks")
    add_track("specks", folder, train_frames=12, classes=("down", "left"))
    return datasets.load(preparation.add_own("specks", folder, 8, may_replace=True).track)


@pytest.mark.parametrize("scale", ["small", "paper"])
@pytest.mark.parametrize("name", MODELS)
def test_a_recipe_trains_and_its_file_loads_with_no_settings(name, scale, specks):
    recipe = replace(brief(get_recipe(name, scale, "specks")), peak_rate=1e-18)  # batch-norms of 2 values are steep
    if scale == "paper" and recipe.adversary:  # each query reads 46 million weights
        recipe = replace(recipe, adversary=replace(recipe.adversary, queries=4))
    model = load_model(path := train(recipe, 0, CPU))
    assert model.description == recipe.model
    assert {setting.source for setting in model.card.settings} == {"declared"}
    assert model.backbone.stage2[0].branch.norm2.num_batches_tracked == 1
    assert (model.backbone.stage2[0].branch.norm2.bias != 0).any()
    assert model(torch.from_numpy(specks.pixels([0]))).isfinite().all()
    path.unlink()


def test_the_defaults_are_the_papers():
    recipes = all_recipes("paper", "ucf101")
    assert list(recipes) == ["lca-dictionary", *MODELS]
    lca, robust = recipes["lcanet-1.0"].model.lca, recipes["resnet50-at"]
    assert (lca.features, lca.kernel, lca.stride, lca.tau, lca.iterations) == (256, (5, 9, 9), (1, 2, 2), 250, 600)
    assert (recipes["lca-dictionary"].updates, recipes["lca-dictionary"].layer.lambda_) == (10_000, 0.5)
    assert robust.adversary == BanditsAdversary(13 / 255, 200)
    assert (robust.epochs, robust.batch_size, robust.peak_rate, robust.schedule) == (200, 128, 0.1, "drops")
    sizes = [sum(x.numel() for x in skeleton(recipes[name].model).parameters()) for name in MODELS[:3:2]]
    assert sizes == [46_405_925, 46_422_731]  # of 3D-ResNets-PyTorch's two classes


def test_the_papers_rate_warms_up_and_then_drops_tenfold_each_quarter():
    optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1)
    schedule, rates = classifiers._schedule(optimiser, get_recipe("resnet50", track="hmdb51"), steps=200), []
    for _ in range(200):
        rates += schedule.get_last_lr()
        optimiser.step()
        schedule.step()
    assert rates == pytest.approx([0.025, 0.05, 0.075, *[0.1] * 47, *[0.01] * 50, *[1e-3] * 50, *[1e-4] * 50])


def test_an_epoch_takes_one_clip_of_each_video_and_bandits_spends_its_radius(monkeypatch):
    seen, bandits = [], classifiers.bandits

    def watched(classifier, batch, *args, **options):
        proposal = bandits(classifier, batch, *args, **options)
        seen.append((batch, proposal.pixels))
        return proposal

    monkeypatch.setattr(classifiers, "bandits", watched)
    train(replace(small("resnet50-at"), epochs=4, one_clip_a_video=True, augmentation="none"), 0, CPU)
    assert [sorted(batch.labels.tolist()) for batch, _ in seen] == [[0, 1, 2]] * 4
    assert len(torch.cat([batch.pixels for batch, _ in seen]).unique(dim=0)) > 3
    assert [float((pixels - batch.pixels).abs().max()) for batch, pixels in seen] == pytest.approx([13 / 255] * 4)


def test_fine_tuning_keeps_the_dictionary_and_the_backbone_of_another_track(specks):
    start = train(small("lcanet-0.5"), 0, CPU)
    recipe = small("lcanet-0.5", "specks", fine_tuning=True)
    before, after = load_file(start), load_file(train(replace(recipe, peak_rate=1e-12), 0, CPU, Sources(start=start)))
    for key in ("frontend.weight", "backbone.stage1.0.branch.conv1.weight"):
        torch.testing.assert_close(after[key], before[key])
    assert len(after["backbone.head.linear.weight"]) == 2
    assert recipe.peak_rate == pytest.approx(small("lcanet-0.5").peak_rate / 10)


def test_fine_tuning_starts_from_a_strangers_checkpoint_with_other_classes(tmp_path):
    source = video_authors.ResNet(widths=(8, 16, 32), bottleneck=True, classes=700)
    torch.save({"arch": "resnet-50", "state_dict": source.state_dict()}, start := tmp_path / "kinetics.pth")
    tuned = load_model(train(replace(small("resnet50"), peak_rate=1e-12), 0, CPU, Sources(start=start)))
    torch.testing.assert_close(tuned.backbone.stage2[0].branch.conv1.weight, source.layer3[0].conv2.weight)
    with pytest.raises(InputError, match="another backbone"):
        train(small("resnet50-2plus1d"), 0, CPU, Sources(start=start))


def test_other_training_files_are_not_answered_from_the_cache(tmp_path):
    files = []
    for seed in (0, 0, 1):
        add_track("changing", tmp_path / str(len(files)), train_frames=12, seed=seed)
        files.append(train(small("lca-dictionary", "changing"), 0, CPU))
    assert files[0] == files[1] != files[2]


def test_the_command_draws_a_dictionary_and_the_portrait_shows_clips(stripes, tmp_path):  # noqa: F811
    def run(*words):
        result = CliRunner().invoke(app, ["train", *map(str, words), "--track", "stripes", "--scale", "small"])
        assert result.exit_code == 0, result.output

    run("lca-dictionary", "--updates", 10, "--output", dictionary := tmp_path / "features.safetensors")
    assert Image.open(tmp_path / "features.png").size == (4 * (3 * 5 * 6 + 1) - 1, 4 * (5 * 6 + 1) - 1)
    run("lcanet-0.5", "--epochs", 1, "--dictionary", dictionary, "--output", tmp_path / "model")
    portrait = report_on_lca(load_model(tmp_path / "model"), stripes)
    assert 0.3 < portrait.sparsity < 1
    assert 0 < portrait.reconstruction_error < 1


@pytest.mark.parametrize(("name", "side"), [("resnet18", 128), ("lcanet-f", 24), ("vonenet", 128)])
def test_an_image_recipe_trains_on_an_own_track(name, side, tmp_path):
    random = np.random.default_rng(0)
    for folder in (tmp_path / split / label for split in ("train", "test") for label in "ab"):
        folder.mkdir(parents=True)
        Image.fromarray(random.integers(256, size=(side, side, 3), dtype=np.uint8)).save(folder / "0.png")
    track = preparation.add_own(f"own-{name}", tmp_path, side).track
    model = load_model(train(small(name, track.name), 0, CPU))
    assert model.description.backbone.stem_pool == ("max3" if side == 128 else "none")
    assert model(torch.rand(1, *track.shape)).shape == (1, 2)
