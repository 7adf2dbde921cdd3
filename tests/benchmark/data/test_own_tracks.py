import os
import shutil
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.datasets import ImageFolder
from torchvision.transforms import CenterCrop, Compose, PILToTensor, Resize
from typer.testing import CliRunner

from lcabench.benchmark.data import datasets, media
from lcabench.benchmark.data.layouts.labels import MAX_DEPTH
from lcabench.benchmark.data.preparation import add_own
from lcabench.benchmark.data.source import AddOptions
from lcabench.benchmark.data.tracks import BUILT_IN, all_tracks, cache_file, get_track
from lcabench.benchmark.errors import InputError, MissingDataError
from lcabench.benchmark.protocols.plan import Plan
from lcabench.cli.data import app
from tests.media import solid, write_image, write_video

pytestmark = pytest.mark.usefixtures("empty_home")


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 256, shape, np.uint8)


def images(folder, classes=("a", "b"), side=16, seed=0):
    for label, name in enumerate(classes):
        write_image(folder / name / "0.png", noise(side, side, 3, seed=seed + label))
    return folder


def test_a_folder_gives_what_torchvisions_imagefolder_gives(tmp_path):
    folder = tmp_path / "set"
    for name in ("Zebra", "apple", "10", "9", "ñandú"):
        write_image(folder / name / "a.JPG", noise(300, 401, 3), format="JPEG")
        write_image(folder / name / "b grey.png", noise(90, 61))
        write_image(folder / name / "c.png", noise(257, 256, 4))
        write_image(folder / name / "d.bmp", Image.fromarray(noise(40, 50, 3)).convert("P"))
        write_image(folder / name / "more" / "日本.jpeg", Image.fromarray(noise(64, 64, 3)).convert("CMYK"))
    theirs = ImageFolder(folder, Compose([Resize(256), CenterCrop(224), PILToTensor()]))
    for clutter in (".DS_Store", "9/Thumbs.db", "9/._a.JPG", ".ipynb_checkpoints/a.png", "__MACOSX/9/a.png"):
        (folder / clutter).parent.mkdir(exist_ok=True, parents=True)
        (folder / clutter).write_bytes(b"clutter")
    ours = datasets.load(add_own("Zoo", folder).track)
    assert (ours.track.label, list(ours.track.classes), ours.labels.tolist()) == ("zoo", theirs.classes, theirs.targets)
    np.testing.assert_array_equal(ours.images, np.stack([pixels for pixels, _ in theirs]))
    assert ours.track.mean == pytest.approx(ours.pixels(slice(None)).mean(axis=(0, 2, 3), dtype=float), abs=1e-4)
    assert ours.track.std == pytest.approx(ours.pixels(slice(None)).std(axis=(0, 2, 3), dtype=float), abs=1e-4)


@given(st.integers(4, 90), st.integers(4, 90), st.integers(8, 40), st.integers(0, 8))
def test_framing_rounds_as_torchvision_does(height, width, size, margin):
    picture = Image.fromarray(noise(height, width, 3))
    theirs = Compose([Resize(size + margin), CenterCrop(size), PILToTensor()])(picture)
    np.testing.assert_array_equal(media.fit(picture, media.Framing(False, size, size + margin)), theirs)


def test_depth_and_orientation_change_nothing(tmp_path):
    grey, folder = noise(16, 16), images(tmp_path / "set")
    deep = grey.astype(np.uint16) * 257
    (exif := Image.Exif())[0x0112] = 6
    write_image(folder / "c/16.png", deep)
    write_image(folder / "c/16.pgm", deep)
    write_image(folder / "c/16.TIF", deep.astype(">u2"))
    write_image(folder / "c/float.tiff", (grey / 255).astype(np.float32))
    write_image(folder / "c/turned.png", np.rot90(grey), exif=exif)
    write_image(folder / "c/turned.tif", np.rot90(grey), exif=exif)
    dataset = datasets.load(add_own("set", folder).track)
    np.testing.assert_array_equal(dataset.images[2:], np.broadcast_to(grey, (6, 3, 16, 16)))


def test_unreadable_files_are_named_and_counted(tmp_path):
    folder = images(tmp_path / "set")
    (folder / "a/cut.png").write_bytes((folder / "a/0.png").read_bytes()[:300])
    (folder / os.fsdecode(b"a/empty\xe9.jpg")).touch()
    (folder / "a/link.png").symlink_to("nowhere")
    (folder / "a/loop").symlink_to(folder / "a")
    (folder / "b/labels.csv").touch()
    outcome = CliRunner().invoke(app, ["add", "set", str(folder)])
    assert "Installed set (partial: 2 of 5 test images)" in outcome.stdout
    for words in ("unreadable: 2", "cut.png", "empty\ufffd.jpg", "missing: 1", "link.png", "not an image: 1"):
        assert words in outcome.stderr


def test_videos_keep_their_order_and_orientation(tmp_path):
    ramp = np.linspace(20, 230, 30).astype(np.uint8)
    write_video(tmp_path / "set/a/ramp.avi", np.concatenate([solid((level,) * 3, 1) for level in ramp]))
    top_lit = np.zeros((12, 48, 32, 3), np.uint8)
    top_lit[:, :24] = 255
    write_video(tmp_path / "set/b/phone.MOV", np.rot90(top_lit, axes=(1, 2)), rotation=-90)
    whole = write_video(tmp_path / "whole.avi", noise(40, 32, 32, 3)).read_bytes()
    (tmp_path / "set/b/cut.avi").write_bytes(whole[: len(whole) * 3 // 4])
    (tmp_path / "set/b/list.mp4").write_text("ffconcat version 1.0\nfile phone.MOV\n")
    dataset = datasets.load(add_own("set", tmp_path / "set", size=16).track)
    assert (dataset.videos.tolist(), dataset.track.label) == ([0, 0, 1], "set (partial: 2 of 4 test videos)")
    assert dataset.images[:2].mean(axis=(1, 3, 4)).ravel() == pytest.approx(ramp[:24], abs=3)
    assert dataset.images[2, :, :, :6].min() > 240 > 15 > dataset.images[2, :, :, -6:].max()


def test_a_tag_in_another_encoding_changes_nothing(tmp_path):
    clean = write_video(tmp_path / "clean.avi", noise(12, 32, 32, 3))
    assert b"Lavf" in clean.read_bytes()  # the encoder's name
    (tagged := tmp_path / "tagged.avi").write_bytes(clean.read_bytes().replace(b"Lavf", "Café".encode("latin-1")))
    assert np.array_equal(list(media.frames(tagged)), list(media.frames(clean)))


def test_kinetics_layout_with_more_than_255_classes(tmp_path):
    classes = [f"class {number:03}" for number in range(300)]
    images(tmp_path / "set/k700/train", classes, side=8)
    images(tmp_path / "set/k700/Val", classes[-2:], side=8)
    write_image(tmp_path / "set/k700/test/unlabelled.png", noise(8, 8))
    track = add_own("k", tmp_path / "set").track
    assert datasets.load(track).labels.tolist() == [298, 299]
    train = datasets.load(track, "train")
    assert train.labels.tolist() == list(range(300))
    np.testing.assert_array_equal(train.images[299], noise(8, 8, 3, seed=299).transpose(2, 0, 1))


def test_several_threads_keep_the_order(tmp_path):
    folder = images(tmp_path / "set", [f"{number:02}" for number in range(40)], side=8)
    expected = [noise(8, 8, 3, seed=number).transpose(2, 0, 1) for number in range(40)]
    np.testing.assert_array_equal(datasets.load(add_own("set", folder).track).images, expected)


def test_a_class_may_be_called_train(tmp_path):
    track = add_own("set", images(tmp_path / "set", ("bus", "test", "train"))).track
    assert track.classes == ("bus", "test", "train")
    with pytest.raises(MissingDataError, match="has no training set"):
        datasets.load(track, "train")


def test_the_files_identify_a_track_wherever_they_lie(tmp_path, empty_home):
    def ranking(folder, **options):
        return Plan.of(add_own("set", folder, **options).track, "smoke").protocol_hash

    first = ranking(images(tmp_path / "linux", ("a", "é")))
    made = cache_file(get_track("set"), "test", "pixels").stat().st_mtime_ns
    assert ranking(images(tmp_path / "mac", ("a", unicodedata.normalize("NFD", "é")))) == first
    assert cache_file(get_track("set"), "test", "pixels").stat().st_mtime_ns == made
    other = images(tmp_path / "other", ("a", "é"), seed=5)
    with pytest.raises(InputError, match="--replace"):
        ranking(other)
    assert len({first, ranking(other, may_replace=True), ranking(other, size=8, may_replace=True)}) == 3
    assert len(list(empty_home.glob("data/set/*.pixels"))) == 1


def test_tracks_are_listed_and_removed(tmp_path):
    run, folder = CliRunner().invoke, images(tmp_path / "set")
    run(app, ["add", "my-set", str(folder), "--size", "8"])
    assert "my-set: installed, my-set: 2 test images, 2 classes, shape (3, 8, 8)" in run(app, ["list"]).stdout
    assert run(app, ["list", "my-set"]).stdout == "a\nb\n"
    assert run(app, ["remove", "my-set"]).exit_code == 0
    assert "my-set" not in all_tracks()
    assert (folder / "a/0.png").is_file()
    with pytest.raises(InputError, match="No dataset is installed"):
        datasets.remove("..")


def test_files_of_ones_own_in_the_data_folder_stay(tmp_path, empty_home):
    folder = images(empty_home / "data/set")
    (folder / "train-01.tar").touch()
    own = set(folder.rglob("*"))
    add_own("set", folder)
    datasets.remove("set")
    assert set(folder.rglob("*")) == own


def test_removing_a_linked_track_leaves_the_shared_copy(tmp_path, empty_home):
    add_own("set", images(tmp_path / "set"))
    (link := empty_home / "data/set").rename(tmp_path / "volume")
    link.symlink_to(tmp_path / "volume")
    datasets.remove("set")
    assert "set" not in all_tracks()
    link.symlink_to(tmp_path / "volume")
    assert len(datasets.load(get_track("set"))) == 2


def test_a_training_set_alone_gives_up_one_file_of_each_class_for_testing(tmp_path):
    images(tmp_path / "set/train", "abc")
    for name in ("a/1.png", "a/2.png", "c/1.png"):
        write_image(tmp_path / "set/train" / name, noise(16, 16, 3, seed=9))
    assert "held out" in CliRunner().invoke(app, ["add", "set", str(tmp_path / "set")], catch_exceptions=False).stdout
    test, train = (datasets.load(get_track("set"), split) for split in ("test", "train"))
    assert (test.labels.tolist(), train.labels.tolist()) == ([0, 2], [0, 0, 1, 2])
    np.testing.assert_array_equal(test.images[1], noise(16, 16, 3, seed=9).transpose(2, 0, 1))


def test_adding_the_test_set_again_keeps_the_decoded_training_set(tmp_path):
    images(tmp_path / "set/test")
    datasets.load(add_own("set", images(tmp_path / "set/train").parent).track, "train")
    shutil.rmtree(tmp_path / "set/train")
    assert len(datasets.load(add_own("set", tmp_path / "set").track, "train")) == 2


def test_damage_is_noticed_and_mended(tmp_path, empty_home):
    track = add_own("set", folder := images(tmp_path / "set")).track
    os.truncate(cache_file(track, "test", "pixels"), 100)
    with pytest.raises(MissingDataError, match="damaged"):
        datasets.load(track)
    assert len(datasets.load(add_own("set", folder).track)) == 2
    (empty_home / "data/set/track.json").write_text("{")
    assert list(all_tracks()) == list(BUILT_IN)


@pytest.mark.parametrize("name", ["../up", "a b", "<b>", "", "x" * 33, "CIFAR-10", "cifar10c", ".hidden"])
def test_unsafe_and_reserved_names_are_refused(tmp_path, name):
    with pytest.raises(InputError, match="cannot name a track"):
        add_own(name, images(tmp_path / "set"))


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda folder: images(folder, ["only"]), {}, "2 to 30,000 classes"),
        (lambda folder: images(folder / "train"), {}, "no test/ or val/"),
        (lambda folder: (images(folder / "train"), images(folder / "val", "ac")), {}, "training set lacks"),
        (lambda folder: [path.unlink() for path in images(folder).glob("*/*")], {}, "no images or videos"),
        (lambda folder: [path.write_text("") for path in images(folder).glob("*/*")], {}, "None of the 2 test files"),
        (lambda folder: images(folder, ["a", "b" + "/c" * (MAX_DEPTH + 1)]), {}, "more than 8 folders"),
        (lambda folder: shutil.copy(__file__, folder), {}, "not a folder"),
        (images, {"size": 513}, "from 8 to 512"),
        (images, {"size": 16, "resize": 15}, "--resize must be"),
    ],
)
def test_a_folder_that_cannot_be_used_is_refused_with_the_cause(tmp_path, make, options, message):
    make(tmp_path / "set")
    with pytest.raises(InputError, match=message):
        datasets.source_of("set").add(tmp_path / "set", AddOptions(**options))
    assert "set" not in all_tracks()
