"""Video tracks and own tracks, through the service with real workers."""

import csv
import io
import json

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.preparation import add_own
from lcabench.benchmark.data.tracks import all_tracks
from lcabench.benchmark.results.document import LcaReport, Result
from lcabench.benchmark.results.gate import decide
from lcabench.benchmark.results.packing import unpack
from lcabench.server.db.entries import ScoreRow
from lcabench.server.entries import evaluations
from lcabench.server.queue import leases, sweeper
from tests.backends import on_sqlite
from tests.media import colour_videos, solid, write_video
from tests.serving import API, post, submit


def colour_reader(side=8):
    """An ONNX graph that answers a clip's brightest channel."""
    nodes = [
        helper.make_node("ReduceMean", ["clip"], ["colour"], axes=[2, 3, 4], keepdims=0),
        helper.make_node("MatMul", ["colour", "weight"], ["logits"]),
    ]
    ends = (("clip", ["n", 3, 12, side, side]), ("logits", ["n", 3]))
    clip, logits = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in ends)
    weight = numpy_helper.from_array(40 * np.eye(3, dtype=np.float32), "weight")
    graph = helper.make_graph(nodes, "reader", [clip], [logits], [weight])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9).SerializeToString()


@pytest.fixture
def folder(tmp_path, fork_server):
    """The track is added after the workers' fork_server has started."""
    colour_videos(tmp_path / "set")
    (tmp_path / "set" / "=green" / "broken.avi").touch()
    add_own("mine", tmp_path / "set", size=8)
    yield tmp_path / "set"
    if "mine" in all_tracks():
        datasets.remove("mine")


def reader(client, **fields):
    return submit(client, colour_reader(), track="mine", file_name="reader.onnx", set=["mean=0", "std=1"], **fields)


def test_a_new_video_track_is_measured_shown_and_gated(service, owner, admin, work, folder):
    label, first = "mine (partial: 6 of 7 test videos)", reader(owner)
    work()
    result = owner.get(f"{API}/{first}").json()
    assert result["status"] == "done", result["error"]
    rows = [row for row in result["results"] if row["seed"] == 0]
    correct = {
        family: [row["correct"] for row in rows if row["family"] == family] for family in result["plan"]["hashes"]
    }
    # Nine of the twelve clips lead by 12 levels, and the others by 120.
    assert correct.pop("corruption")[3:] == [12] * 6
    white_box = {family: [12, 12, 12, 12, 3] for family in ("pgd", "worst_case")}
    assert correct == {"clean": [12], "video": [6], **white_box, "bandits": correct["bandits"]}
    assert 12 >= correct["bandits"][0] > correct["bandits"][-1] >= 3
    assert not result["findings"]

    for address in (
        "/?track=mine",
        "/upload",
        "/models",
        "/protocol",
        f"/compare?id={first}",
        f"{API}/{first}/badge.svg",
    ):
        assert label in owner.get(address).text, address
    page = owner.get(f"/models/{first}").text
    assert all(words in page for words in (label, "Clean, by video", "PGD, L∞", "&lt;b&gt;red &amp; é"))
    assert not any(words in page for words in ("<b>red", "PGD, L2"))
    (row,) = csv.DictReader(io.StringIO(owner.get("/api/v1/leaderboard.csv?track=mine&profile=smoke").text))
    assert (row["video"], row["dataset"]) == ("1.0", label)
    assert label in owner.get("/api/v1/leaderboard.tex?track=mine&profile=smoke").text
    assert owner.get(f"{API}/{first}/outcomes.csv").text.count("video,video") == 3 * 6
    assert np.load(io.BytesIO(admin.get(f"{API}/{first}/adversarial.npz").content))["pixels"].shape[1:] == (3, 12, 8, 8)
    assert "mine" in [track["name"] for track in owner.get("/api/v1/protocol").json()["tracks"]]

    exported = owner.get(f"{API}/{first}/export.json")
    imported = admin.post("/api/v1/imports", files={"file": ("a.json", exported.content)})
    assert imported.json()["scores"] == result["scores"]
    exported = exported.json()
    exported["plan"]["dataset"]["partial"] = False
    assert "other files" in admin.post("/api/v1/imports", files={"file": ("b.json", json.dumps(exported))}).text

    datasets.remove("mine")  # as on a CI client, which has only the document
    measured = unpack(Result.model_validate(result))
    assert measured.scores().model_dump(mode="json") == result["scores"]
    assert decide(measured, measured, 2, {"video": 40}).verdict == "passed"
    assert decide(measured, None, 2, {"clean": 60}).verdict == "undecided"  # 12 independent clips would pass
    for address in ("/", "/models", "/status", f"/models/{first}", f"{API}/{first}/adversarial.npz"):
        assert admin.get(address).status_code == 200


def test_replaced_data_is_measured_again_unless_the_classes_changed(service, owner, work, folder):
    def board():
        sweeper.rerun_outdated(service)
        return [each["id"] for each in owner.get("/api/v1/leaderboard?track=mine&profile=smoke").json()["entries"]]

    def replace(name):
        write_video(folder / name, solid((0, 200, 0)))
        add_own("mine", folder, size=8, may_replace=True)

    entry = reader(owner)
    replace("=green/broken.avi")  # while the upload waits
    sweeper.redirect_inspections(service)
    work()
    assert board() == [entry]
    replace("=green/more.avi")
    assert board() == []
    work()
    assert board() == [entry]
    assert owner.get(f"{API}/{entry}").json()["plan"]["dataset"]["files"] == 8

    (folder / "=green").rename(folder / "0 green")
    replace("0 green/more.avi")
    assert board() == []
    assert owner.get(f"{API}/{entry}").json()["status"] == "done"
    assert "other classes" in owner.post(API, files={"source": (None, entry)}).text


def test_uploads_wait_for_a_worker_with_the_data_and_need_an_installed_track(service, owner, folder):
    reader(owner)
    assert leases.claim(service, hashes=[]) is None
    refusal = post(owner, track="hmdb51")
    assert (refusal.status_code, "lcabench data add hmdb51 PATH" in refusal.text) == (422, True)
    assert "is not installed here" in owner.get("/?track=hmdb51").text


@on_sqlite
def test_an_own_tracks_pictures_are_for_administrators_until_it_is_shown(service, owner, admin, stranger, work, folder):
    def pictures(client):
        page, arrays = client.get(f"/models/{entry}").text, client.get(f"{API}/{entry}/adversarial.npz")
        return {"What the model saw" in page, "INPUTS" in page, "REBUILT" in page, arrays.is_success}

    entry = reader(owner)
    work()
    with service.sessions.begin() as session:
        evaluation = evaluations.lock(session, entry)
        drawn = LcaReport(sparsity=0, reconstruction_error=0, dictionary="", inputs="INPUTS", reconstructions="REBUILT")
        evaluation.entry.inspection = evaluation.entry.inspection.model_copy(update={"portrait": drawn})
    assert list(map(pictures, (stranger, owner, admin))) == [{False}, {False}, {True}]
    service.settings.shown_tracks = {"mine"}
    assert pictures(stranger) == {True}


@on_sqlite
def test_an_import_keeps_its_profile_where_a_small_test_set_fits_several(owner, admin, work, folder):
    entry = reader(owner, profile="full")
    work()
    file = owner.get(f"{API}/{entry}/export.json").content
    assert admin.post("/api/v1/imports", files={"file": ("a.json", file)}).json()["profile"] == "full"


def test_the_board_sorts_by_video(service, owner, work, folder):
    entries = [reader(owner, name=name) for name in "abc"]
    work()
    with service.sessions.begin() as session:
        for entry, accuracy in zip(entries, (0.5, 0.75, 0.25), strict=True):
            session.get_one(ScoreRow, (entry, "video")).accuracy = accuracy
    board = owner.get("/api/v1/leaderboard?track=mine&profile=smoke&sort=video").json()
    assert [each["name"] for each in board["entries"]] == ["b", "a", "c"]
    assert "sort=video" in owner.get("/?track=mine").text


@on_sqlite
def test_no_work_waits_for_ever_on_a_track_whose_classes_changed(service, owner, work, folder):
    done, audited, running = (reader(owner, name=name) for name in ("done", "audited", "running"))
    work()
    owner.post(f"{API}/{audited}/audit")
    write_video(folder / "=green/more.avi", solid((0, 200, 0)))
    add_own("mine", folder, size=8, may_replace=True)
    with service.sessions.begin() as session:
        evaluations.start(session, evaluations.lock(session, running))

    (folder / "=green").rename(folder / "0 green")
    add_own("mine", folder, size=8, may_replace=True)
    sweeper.rerun_outdated(service)
    ended = [owner.get(f"{API}/{each}").json() for each in (done, audited, running)]
    assert [each["status"] for each in ended] == ["done", "done", "failed"]
    assert "other classes" in ended[-1]["error"]
    assert owner.post(f"{API}/{done}/audit").status_code == 409
