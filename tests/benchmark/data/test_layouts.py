"""Folders as people have them. Each image is one grey level, so a test can tell which file got which label."""

import numpy as np
import pytest
from typer.testing import CliRunner

from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.tracks import all_tracks, get_track
from lcabench.benchmark.errors import InputError
from lcabench.cli.data import app
from tests.media import write_image

pytestmark = pytest.mark.usefixtures("empty_home")

TEST, TRAIN = {1: "cat", 2: "dog"}, {3: "cat", 4: "dog"}


@pytest.fixture
def add(tmp_path):
    """Installs images, whose grey level is the number in their name, and text files."""

    def run(images, texts=None, *options):
        for name in images.split():
            level = int(name.rpartition("/")[2].partition(".")[0])
            write_image(tmp_path / "set" / name, np.full((8, 8), level, np.uint8), format="PNG")
        for name, text in (texts or {}).items():
            (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return CliRunner().invoke(app, ["add", "set", str(tmp_path / "set"), *options], catch_exceptions=False)

    return run


def labelled(split="test"):
    dataset = datasets.load(get_track("set"), split)
    levels = dataset.images[:, 0, 0, 0].tolist()
    return {level: dataset.track.classes[label] for level, label in zip(levels, dataset.labels, strict=True)}


@pytest.mark.parametrize(
    ("train", "test", "more"),
    [
        ("training_set", "test_set", ""),
        ("seg_train/seg_train", "seg_test/seg_test", "seg_pred/seg_pred/9.png"),
        ("train", "eval", "dev/cat/8.png dev/dog/9.png"),
        ("train", "dev", ""),
        ("archive/TrainImages", "archive/valset", "archive/samples/9.png"),
        ("train2017/images", "val2017/images", "test2017/9.png"),
    ],
)
def test_split_folders_under_their_common_names(add, train, test, more):
    add(f"{test}/cat/1.png {test}/dog/2.png {train}/cat/3.png {train}/dog/4.png {more}")
    assert (labelled(), labelled("train"), get_track("set").label) == (TEST, TRAIN, "set")


FLAT = "1.png 2.png 3.png 4.png"
SPLIT_FLAT = "test/1.png test/2.png train/3.png train/4.png"
TWO_TABLES = {"test.csv": "file,label\n1.png,cat\n2.png,dog", "train.csv": "file,label\n3.png,cat\n4.png,dog"}


@pytest.mark.parametrize(
    ("images", "texts"),
    [
        (
            "food/images/cat/1.png food/images/dog/2.png food/images/cat/3.png food/images/dog/4.png",
            {
                "food/meta/test.txt": "cat/1\ndog/2\n",
                "food/meta/train.txt": "cat/3\ndog/4\n",
                "food/meta/labels.txt": "Cat\nDog\n",
                "food/meta/test.json": "{}",
            },
        ),
        (FLAT, TWO_TABLES),
        (SPLIT_FLAT, TWO_TABLES | {"sample_submission.csv": "file,label\n1.png,dog\n2.png,dog"}),
        (SPLIT_FLAT, {"labels.csv": "id,breed\n1,cat\n2,dog\n3,cat\n4,dog"}),
        (FLAT, {"all.csv": "split,file,label\nval,1.png,cat\nval,2.png,dog\ntrain,3.png,cat\ntrain,4.png,dog"}),
        (SPLIT_FLAT, {f"{name[:-4]}/metadata.csv": text for name, text in TWO_TABLES.items()}),
        (
            "val/images/1.png val/images/2.png train/cat/images/3.png train/dog/images/4.png test/images/9.png",
            {"val/val_annotations.txt": "1.png\tcat\t0\t7\n2.png\tdog\t3\t5\n"},
        ),
    ],
    ids=["Food-101", "two tables", "Kaggle", "ids", "split column", "a table in each", "Tiny ImageNet"],
)
def test_splits_that_tables_describe(add, images, texts):
    add(images, texts)
    assert (labelled(), labelled("train"), get_track("set").label) == (TEST, TRAIN, "set")


@pytest.mark.parametrize(
    "table",
    [
        "file,label\n1.png,cat\n2.png,dog\n",
        "2.png,dog\n1.png,cat",
        '\ufeffsep=;\r\nPets;;\r\n\r\nKg;Class;Image\r\n1,5; cat ;"1.PNG"\r\n;;\r\n2,5;dog;2.png\r\nTotal;;2f',
        ",path,width,label\n0,C:\\pets\\images\\2.png,8,dog\n1,/home/me/images/1.png,8,cat\n1,images/1.png,8,cat",
        "id\tanimal\n1\tcat\n2\tdog",
    ],
)
def test_a_table_as_people_save_it(add, table):
    add("images/1.png images/2.png", {"labels.csv": table})
    assert (labelled(), get_track("set").label) == (TEST, "set")


def test_numbers_as_labels_keep_their_places(add):
    outcome = add("0.png 1.png 2.png", {"labels.csv": ",id,label\n0,2,0\n1,0,10.0\n2,1,2"})
    assert get_track("set").classes == tuple(map(str, range(11)))
    assert labelled() == {2: "0", 0: "10", 1: "2"}
    assert "Classes with no test samples: 1, 3, 4," in outcome.stdout


def test_rows_and_files_without_a_partner_make_the_track_partial(add):
    outcome = add(FLAT, {"labels.csv": "file,label\n7.png,cat\n1.png,cat\n2.png,dog\n3.png,NA"})
    assert (labelled(), get_track("set").label) == (TEST, "set (partial: 2 of 5 test images)")
    assert all(name in outcome.stderr for name in ("7.png", "3.png", "4.png"))


def test_the_classes_and_what_was_left_out_are_always_printed(add):
    outcome = add("cat/1.png cat/3.png dog/2.png dog/4.HEIC 9.png", {"fox/.keep": ""})
    assert "set (partial: 3 of 4 test images)" in outcome.stdout
    assert "cat (2), dog (1).\nClasses with no test samples: fox." in outcome.stdout
    assert "4.HEIC (convert it" in outcome.stderr
    assert "in no class folder: 1" in outcome.stderr


def test_a_table_that_agrees_with_the_class_folders_changes_nothing(add):
    add("cat/1.png dog/2.png", {"info.csv": "file,bytes,label\ncat/1.png,5,1\ndog/2.png,5,0"})
    assert labelled() == TEST


def test_classes_that_sound_like_splits(add):
    add("bullet_train/1.png test_tube/2.png cat/3.png")
    assert labelled() == {1: "bullet_train", 2: "test_tube", 3: "cat"}


PARTS = "part1/1.png part1/2.png part2/3.png", {"meta.csv": "image,dx,age\n1,cat,4\n2,dog,4\n3,cat,4"}
NESTED = "cat/day/1.png cat/night/3.png dog/day/2.png dog/night/4.png"


def test_options_settle_what_is_unclear(add):
    add(*PARTS, "--label-column", "DX")
    assert labelled() == TEST | {3: "cat"}


def test_subfolders_can_be_declared_as_the_classes(add):
    add(NESTED, {}, "--as-classes")
    assert labelled() == TEST | TRAIN


@pytest.mark.parametrize(
    ("images", "texts", "message"),
    [
        ("train/cat/1.png train/cat/3.png train/dog/2.png val/4.png", {}, "val have no labels"),
        (SPLIT_FLAT, {}, "test have no labels"),
        (SPLIT_FLAT, {"train.csv": TWO_TABLES["train.csv"]}, "test have no labels"),
        (FLAT, {}, "have no labels"),
        ("train/images/1.png val/images/2.png", {"train/labels/1.txt": "0", "val/labels/2.txt": "0"}, "no labels"),
        ("images/1.png masks/1.png", {}, "does not look like a class"),
        ("val/images/1.png val/masks/1.png", {}, "does not look like a class"),
        ("images/1.png", {"meta/notes.txt": ""}, "Only .*images holds"),
        ("1.heic", {}, "no labels"),
        ("cat/1.heic dog/2.heic", {}, "convert it to JPEG"),
        (NESTED, {}, "which level has the classes"),
        ("test_a/cat/1.png test_b/cat/2.png", {}, "could be the test set"),
        ("images/cat/1.png images/dog/2.png", {"train_test_split.txt": "1 0\n2 1"}, "seems to divide"),
        (*PARTS, "group the files differently"),
        (FLAT, {"a.csv": "file,dx,age\n1.png,cat,4"}, "--label-column with one of: dx, age"),
        (FLAT, {"a.csv": "file,label\n1.png,cat\n1.png,dog"}, "Line 3 .* one label"),
        (FLAT, {"a.csv": "file,label\n1.png,cat\n2.png,Cat"}, "both 'Cat' and 'cat'"),
        (FLAT, {"a.csv": "file,label\n1.png,cat\n2.png,cat."}, "Spell each class one way"),
        (FLAT, {"a.csv": "file,weight\n1.png,2\n2.png,1.5"}, "fractions .* such as 1.5"),
        (FLAT, {"a.csv": "file,label\n1.png,\n2.png,"}, "gives none a label"),
        (FLAT, {"a.csv": "file,label\n7.png,cat"}, "a.csv names none of its images"),
        (FLAT, {"a.csv": "file,label\n1.png,cat, wild"}, "more cells than"),
        (FLAT, {"a.csv": "file,label\n1.png,é".encode("cp1252")}, "Save it as CSV UTF-8"),
        (FLAT, {"a.csv": "file,label,split\n1.png,cat,0"}, "no clear split"),
        (FLAT, TWO_TABLES | {"train.csv": TWO_TABLES["test.csv"]}, "both the test set and the training set"),
        ("images/a/1.png images/b/1.png", {"test.csv": "file,label\n1.png,cat"}, "could mean"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_cause(add, images, texts, message):
    with pytest.raises(InputError, match=message):
        add(images, texts)
    assert "set" not in all_tracks()
