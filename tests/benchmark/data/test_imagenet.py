import shutil
import tracemalloc

import numpy as np
import pytest
from torchvision.datasets import ImageFolder
from torchvision.transforms import CenterCrop, Compose, PILToTensor, Resize

from lcabench import evaluate
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.built_in import imagenet
from lcabench.benchmark.data.class_names import IMAGENET_SYNSETS
from lcabench.benchmark.data.source import AddOptions
from lcabench.benchmark.data.tracks import IMAGENET
from lcabench.benchmark.errors import InputError
from tests.media import ColourReader, write_image

pytestmark = pytest.mark.usefixtures("empty_home")

TENCH, GOLDFISH, PAPER = "n01440764", "n01443537", "n15075141"
IMAGES = {f"ILSVRC2012_val_0000000{number}": synset for number, synset in enumerate([PAPER, TENCH, GOLDFISH], 1)}
CSV = "file,synset\n" + "".join(f"{name}.JPEG,{synset}\n" for name, synset in IMAGES.items())


def write(folder, by_synset=False):
    for seed, (name, synset) in enumerate(IMAGES.items()):
        pixels = np.random.default_rng(seed).integers(0, 256, (60, 45 + 20 * seed, 3), np.uint8)
        write_image((folder / synset if by_synset else folder) / f"{name}.JPEG", pixels, format="JPEG")
    return folder


def add(folder, ids=None):
    return datasets.load(datasets.add(IMAGENET, folder, AddOptions(ids=ids, replace=True)).track)


def test_the_classes_are_timms_and_torchvisions():
    from timm.data import ImageNetInfo
    from torchvision.models import ResNet18_Weights

    assert list(IMAGENET_SYNSETS) == ImageNetInfo().label_names()
    assert list(IMAGENET.classes) == ResNet18_Weights.DEFAULT.meta["categories"]


def test_synset_folders_give_torchvisions_pixels_and_the_whole_sets_labels(tmp_path):
    folder = write(tmp_path / "set/val", by_synset=True)
    ours, theirs = add(folder.parent), ImageFolder(folder, Compose([Resize(256), CenterCrop(224), PILToTensor()]))
    np.testing.assert_array_equal(ours.images, np.stack([pixels for pixels, _ in theirs]))
    assert (ours.labels.tolist(), ours.track.label) == ([0, 1, 999], "ImageNet (partial: 3 of 50,000 test images)")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("val/labels.csv", "\ufeff" + CSV.replace(",", ";")),
        ("LOC_val_solution.csv", CSV.replace(".JPEG", "").replace("\n", " 1 2 3 4\r\n")),
        ("imagenet_2012_validation_synset_labels.txt", "\n".join(IMAGES.values())),
    ],
)
def test_a_flat_copy_ranks_with_a_sorted_one(tmp_path, monkeypatch, name, text):
    monkeypatch.setattr(imagenet, "VALIDATION_SIZE", len(IMAGES))
    expected, flat = add(write(tmp_path / "sorted", by_synset=True)).track, write(tmp_path / "flat/val")
    (flat.parent / name).write_text(text)
    assert add(flat).track == add(flat.parent).track == expected
    assert expected.label == "ImageNet"


def test_a_list_chooses_the_images_and_their_order(tmp_path):
    (ids := tmp_path / "ids.txt").write_text(f"{PAPER}/ILSVRC2012_val_00000001.JPEG\nILSVRC2012_val_00000003\n")
    dataset = add(write(tmp_path / "val", by_synset=True), ids)
    assert (dataset.labels.tolist(), dataset.track.label) == ([999, 1], "ImageNet, list of 2")


def test_a_model_of_1000_classes_is_scored_by_the_whole_sets_labels(tmp_path):
    colours = np.zeros((1000, 3))
    for label, name, colour in zip((999, 1), IMAGES, ((200, 0, 0), (0, 200, 0)), strict=False):
        colours[label] = colour
        write_image(tmp_path / "val" / IMAGENET_SYNSETS[label] / f"{name}.png", np.full((9, 9, 3), colour, np.uint8))
    add(tmp_path / "val")
    result = evaluate(ColourReader(colours), "imagenet", seeds=[0], only="clean", progress=False)
    assert [(row.correct, row.total) for row in result.results] == [(2, 2)]


def test_real_images_cut_to_robustbenchs_list(shared):
    folder = shared / "data/imagenet"
    dataset = add(folder, folder / "robustbench_ids.txt")
    listed = [line.split("/") for line in (folder / "robustbench_ids.txt").read_text().split()]
    expected = [synset for synset, name in listed if (folder / "val" / name).exists()]
    assert [IMAGENET_SYNSETS[label] for label in dataset.labels] == expected
    assert dataset.track.label == "ImageNet, list of 5,000 (partial: 60 of 5,000 test images)"


@pytest.mark.slow
def test_memory_stays_flat(tmp_path):
    first = next(write(tmp_path / "one").iterdir())
    peaks = []
    for count in (300, 3000):
        (folder := tmp_path / str(count) / TENCH).mkdir(parents=True)
        for number in range(1, count + 1):
            shutil.copy(first, folder / f"ILSVRC2012_val_{number:08}.JPEG")
        tracemalloc.start()
        assert len(add(folder.parent)) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    datasets.remove("imagenet")
    assert peaks[1] - peaks[0] < 10e6  # the added pixels take 406 MB


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "have no labels"),
        ({"ILSVRC2012_validation_ground_truth.txt": "490\n361\n171"}, "number the classes differently"),
        ({"labels.csv": CSV.replace(PAPER, "n00000001")}, "Line 2 .* none of ImageNet's"),
        ({"labels.csv": CSV, "ids": f"{TENCH}/ILSVRC2012_val_00000001.JPEG"}, f"as {TENCH}, and .* as {PAPER}"),
        ({"labels.csv": CSV, "ids": "<html>"}, "Line 1 .* names no validation image"),
        ({"labels.csv": CSV, "ids": "ILSVRC2012_val_00000009"}, "None of the 1 test files"),
    ],
)
def test_what_cannot_be_used_is_refused_with_the_cause(tmp_path, files, message):
    folder = write(tmp_path / "val")
    for name, text in files.items():
        (folder / name).write_text(text)
    with pytest.raises(InputError, match=message):
        add(folder, folder / "ids" if "ids" in files else None)
