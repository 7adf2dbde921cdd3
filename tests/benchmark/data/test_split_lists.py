import csv
import shutil
from itertools import product

import cv2
import numpy as np
import pytest
from PIL import Image
from torchvision.transforms import CenterCrop, Compose, Resize

from lcabench import evaluate
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.built_in import hmdb51, ucf101
from lcabench.benchmark.data.media import frames
from lcabench.benchmark.data.source import AddOptions
from lcabench.benchmark.data.tracks import HMDB51, UCF101, get_track
from lcabench.benchmark.errors import InputError, MissingDataError
from lcabench.benchmark.protocols.plan import Plan
from tests.media import ColourReader, solid, write_video

pytestmark = pytest.mark.usefixtures("empty_home")

PALETTE = np.array(list(product(range(30, 231, 50), repeat=3)))
# Sorting the names would swap the two in each pair.
CLASSES = {"Hammering": 34, "HammerThrow": 35, "JumpingJack": 46, "JumpRope": 47, "HandstandPushups": 36}


@pytest.fixture(scope="module")
def real(shared):
    with (shared / "data" / "videos.tsv").open() as file:
        return {shared / "data" / row["path"]: row for row in csv.DictReader(file, delimiter="\t")}


def ucf(folder, save=lambda lines: "\r\n".join(lines).encode()):
    """For each class, two test videos of group 1 and a training video of group 8."""
    lists = {"testlist01": [], "trainlist01": []}
    for name, label in CLASSES.items():
        for cut, split in (("g01_c01", "test"), ("g01_c02", "test"), ("g08_c01", "train")):
            video = f"{name}/v_{name.replace('stand', 'Stand')}_{cut}.avi"
            write_video(folder / "UCF-101" / video, solid(PALETTE[label], 25))
            lists[f"{split}list01"].append(video if split == "test" else f"{video} {label + 1}")
    lists |= {"testlist02": lists["testlist01"], "classInd": [f"{n} {c}" for n, c in enumerate(UCF101.classes, 1)]}
    (folder / "ucfTrainTestlist").mkdir()
    for name, lines in lists.items():
        (folder / "ucfTrainTestlist" / f"{name}.txt").write_bytes(save(lines))
    return folder


def add(name, folder, split=None, train_clips=None, may_replace=False):
    return datasets.add(get_track(name), folder, AddOptions(split=split, train_clips=train_clips, replace=may_replace))


def ranking(name="ucf101"):
    return Plan.of(get_track(name), "smoke").protocol_hash


def test_the_class_orders_are_the_official_ones(shared):
    lines = (shared / "data/ucf101/ucfTrainTestlist/classInd.txt").read_text().splitlines()
    assert list(get_track("UCF-101").classes) == [line.split()[1] for line in lines]
    lists = (shared / "data/hmdb51/testTrainMulti_7030_splits").glob("*1.txt")
    assert list(get_track("hmdb51").classes) == sorted(path.name.removesuffix("_test_split1.txt") for path in lists)


@pytest.mark.parametrize("number", [1, 2, 3])
@pytest.mark.parametrize("track", [UCF101, HMDB51], ids=lambda track: track.name)
def test_the_real_lists_place_the_real_videos(shared, real, track, number):
    for split, listing in datasets.source_of(track.name).read(shared / "data", number).items():
        expected = {
            str(path): path.parent.name
            for path, row in real.items()
            if row["path"].startswith(track.name) and row["splits_1_2_3"].split(",")[number - 1] == split
        }
        assert {each.path: track.classes[each.label] for each in listing.files} == expected
        assert len(listing.files) + len(listing.omissions) == listing.expected


def test_every_real_video_gives_opencvs_frames_in_its_order(real):
    assert len(real) == 43
    for path, row in real.items():
        capture, count = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1]), 0
        for frame in frames(path):
            theirs = cv2.cvtColor(capture.read()[1], cv2.COLOR_BGR2RGB)
            assert cv2.norm(np.asarray(frame), theirs, cv2.NORM_L1) < 0.5 * theirs.size, (path, count)
            count += 1
        assert count == int(row["decoded_frames"])


def test_real_clips_are_consecutive_frames_cropped_as_torchvision_does(shared, real):
    dataset = datasets.load(add("hmdb51", shared / "data" / "hmdb51").track)
    chosen = [path for path, row in real.items() if row["path"][0] == "h" and row["splits_1_2_3"].startswith("test")]
    assert np.bincount(dataset.videos).tolist() == [int(real[path]["decoded_frames"]) // 12 for path in chosen]
    capture, crop = cv2.VideoCapture(str(chosen[-1])), Compose([Resize(64), CenterCrop(64)])
    theirs = np.stack([crop(Image.fromarray(capture.read()[1][..., ::-1])) for _ in range(48)])
    ours = dataset.images[-4:].transpose(0, 2, 3, 4, 1).reshape(theirs.shape)
    assert np.abs(ours.astype(int) - theirs).mean() < 0.5
    assert dataset.track.label == "HMDB-51 (partial: 3 of 1,530 test videos)"


def test_a_colour_reading_model_scores_full_marks(tmp_path):
    add("ucf101", ucf(tmp_path / "set"))
    result = evaluate(ColourReader(PALETTE[:101]), "ucf101", "full", only="clean,video", progress=False)
    totals = {(row.family, row.correct, row.total) for row in result.results}
    assert totals == {("clean", 20, 20), ("video", 10, 10)}
    assert len(np.unique(result.plan.units("clean"))) == len(CLASSES)
    assert (result.plan.dataset.partial, result.plan.dataset.files) == (True, 10)
    assert any("10 of 3,783" in warning for warning in result.warnings)
    # Five groups are little evidence, however many clips they give.
    assert result.scores.families["clean"].low < 0.5


def test_the_training_set_is_decoded_on_first_use(tmp_path, empty_home):
    track = add("ucf101", ucf(tmp_path / "set"), train_clips=1).track
    assert not list(empty_home.glob("data/ucf101/train*.pixels"))
    (tmp_path / "set").rename(tmp_path / "moved")
    with pytest.raises(MissingDataError, match="5 of the training files of ucf101 are gone"):
        datasets.load(track, "train")
    (tmp_path / "moved").rename(tmp_path / "set")
    train = datasets.load(track, "train")
    assert train.labels.tolist() == sorted(CLASSES.values())
    assert np.abs(train.images.mean(axis=(2, 3, 4)) - PALETTE[train.labels]).max() < 5


@pytest.mark.parametrize(
    "save",
    [
        lambda lines: ("\ufeff" + "\n\n".join(f"  {line}\t " for line in lines) + "\n \n").encode(),
        lambda lines: "\r".join(lines[::-1] + lines).upper().encode(),
        lambda lines: "\r\n".join(lines).replace("/", "\\").encode("utf-16"),
    ],
    ids=["mark and spaces", "case, order and repeats", "windows"],
)
def test_lists_as_people_save_them_and_other_layouts_share_a_ranking(tmp_path, save):
    add("ucf101", ucf(tmp_path / "plain"))
    expected, other = ranking(), ucf(tmp_path / "downloads" / "other", save)
    (other / "splits").mkdir()
    (other / "ucfTrainTestlist").rename(other / "splits" / "ucfTrainTestlist")
    (other / "UCF-101/Hammering/._v_Hammering_g01_c01.avi").write_bytes(b"resource fork")
    for folder in (tmp_path / "downloads", other / "UCF-101"):
        datasets.remove("ucf101")
        add("ucf101", folder)
        assert ranking() == expected


def test_another_split_or_fewer_files_never_share_a_ranking(tmp_path, capsys):
    folder, rankings = ucf(tmp_path / "set"), {ranking()}
    for number in (1, 2):  # the two name the same videos
        added = add("ucf101", folder, number, may_replace=number == 2)
        rankings.add(ranking())
    assert "It replaces other data" in added.notes[0]
    with pytest.raises(InputError, match="--replace"):
        add("ucf101", folder, 1)
    videos = folder / "UCF-101"
    (videos / "JumpRope/v_JumpRope_g01_c01.avi").unlink()
    (videos / "JumpRope/v_JumpRope_g01_c02.avi").write_bytes(b"<html>Not found</html>")
    write_video(videos / "Hammering/v_Hammering_g01_c01.avi", solid((0, 0, 0), 11))
    track = add("ucf101", folder, 2, may_replace=True).track
    assert len(rankings | {ranking()}) == 4
    assert track.label == "UCF-101 (split 2, partial: 7 of 3,734 test videos)"
    report = capsys.readouterr().err
    assert f"too short: 1\n  {videos}/Hammering/v_Hammering_g01_c01.avi (it has 11 of" in report
    assert f"undecodable: 1\n  {videos}/JumpRope/v_JumpRope_g01_c02.avi" in report
    assert "missing: 1\n  v_jumprope_g01_c01" in report


def test_a_complete_copy_is_not_partial(tmp_path, monkeypatch):
    monkeypatch.setitem(ucf101.SIZES, 1, {"test": 10, "train": 5})
    assert add("ucf101", ucf(tmp_path / "set")).track.label == "UCF-101"


def test_hmdb_names_survive_a_mirror_unless_punctuation_tells_them_apart(tmp_path):
    names = ["a&b_wave_f_cm_np1_ba_med_0", "a&b_wave_u_nm_np2_fr_goo_1", "c!_wave_f_cm_np1_ba_med_0"]
    lines = [f"{name}.avi 2 \r\n" for name in names] + ["c_wave_f_cm_np1_ba_med_0.avi 1 \r\n"]
    (tmp_path / "wave_test_split1.txt").write_text("".join(lines))
    for name in names:
        (tmp_path / f"{name.replace('&', '').replace('!', '')}.AVI").touch()
    test, train = hmdb51.SOURCE.read(tmp_path, 1).values()
    assert [each.group for each in test.files] == ["ab_wave", "ab_wave"]
    assert len(train.files) == len(test.omissions) == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: shutil.rmtree(folder / "ucfTrainTestlist"), "holds no testlist01.txt"),
        (lambda folder: (shutil.rmtree(folder / "UCF-101"), (folder / "UCF101.rar").touch()), "Unpack .*UCF101.rar"),
        (lambda folder: (folder / "ucfTrainTestlist/classInd.txt").write_text("1 Archery"), "official class order"),
        (lambda folder: (folder / "ucfTrainTestlist/testlist01.txt").write_text("\n<html>"), "Line 2 of"),
    ],
)
def test_a_folder_that_cannot_be_used_is_refused_with_the_cause(tmp_path, spoil, message):
    spoil(folder := ucf(tmp_path / "set"))
    with pytest.raises(InputError, match=message):
        add("ucf101", folder)
    with pytest.raises(MissingDataError, match="lcabench data add ucf101 PATH"):
        evaluate(ColourReader(PALETTE[:101]), "ucf101")
