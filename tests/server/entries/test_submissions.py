"""Requests that are repeated or interrupted."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lcabench.benchmark.pretrained.examples import EXAMPLES
from lcabench.server.accounts import users
from lcabench.server.db.entries import Evaluation
from lcabench.server.entries import evaluations, submissions
from lcabench.server.entries.initial_entries import submit_examples
from lcabench.server.queue import leases, sweeper
from lcabench.server.storage import Storage
from tests.backends import on_sqlite
from tests.serving import API, RESNET, claim, entry, post, simulate, submit


@on_sqlite
@pytest.mark.parametrize("harm", [Path.unlink, lambda file: file.write_text("?")])
def test_uploading_again_mends_the_weights(service, owner, work, harm):
    first = submit(owner, RESNET.read_bytes(), preview="true")
    work()
    (file,) = Path(service.settings.storage_url, "models").iterdir()
    whole = file.read_bytes()
    for _ in range(2):
        harm(file)
        assert post(owner, RESNET.read_bytes(), preview="true").json()["id"] == first
        work()
        assert owner.get(f"{API}/{first}/weights.safetensors").content == whole


def test_mending_adds_no_entry_and_a_plain_retry_adds_no_work(service, owner):
    first = entry(service, owner, "model", 0.5)
    assert (post(owner, b"model 0.5", name="model").json()["id"], claim(service)) == (first, None)
    next(Path(service.settings.storage_url, "models").iterdir()).unlink()
    assert (post(owner, b"model 0.5", name="model").json()["id"], simulate(service)) == (first, 1)
    assert (owner.get(API).json()["total"], owner.get(f"{API}/{first}/weights.safetensors").content) == (
        1,
        b"model 0.5",
    )


def board(client, profile="smoke"):
    rows = client.get("/api/v1/leaderboard", params={"track": "digits", "profile": profile}).json()["entries"]
    return {row["id"]: row["overall"]["accuracy"] for row in rows}


def through_the_form(service, client, content, read_as=None, **fields):
    preview = post(client, content, preview="true").json()["id"]
    simulate(service, read_as=read_as)
    return client.post(API, data={"source": preview, "profile": "smoke", **fields})


@on_sqlite
def test_another_release_reads_the_file_again_and_measures_nothing(service, owner, monkeypatch):
    first = entry(service, owner, "model", 0.5)
    before = board(owner)
    monkeypatch.setattr(submissions, "RELEASE", "next")
    again = post(owner, b"model 0.5", name="model").json()
    assert (again["id"], again["status"], simulate(service), board(owner)) == (first, "queued", 1, before)


@pytest.mark.parametrize("form", [False, True])
def test_a_misread_entry_is_corrected_in_all_of_its_evaluations(service, owner, monkeypatch, form):
    smoke, quick = (entry(service, owner, "model", 0.2, profile=each) for each in ("smoke", "quick"))
    monkeypatch.setattr(submissions, "RELEASE", "next")
    if form:
        through_the_form(service, owner, b"model 0.2", read_as="rightly", name="model")
    else:
        post(owner, b"model 0.2", name="model")
    sweeper.rerun_outdated(service)
    assert board(owner) == board(owner, "quick") == {}
    simulate(service, skill=0.9, read_as="rightly")
    assert board(owner) == {smoke: pytest.approx(0.9, abs=0.1)}
    assert board(owner, "quick") == {quick: pytest.approx(0.9, abs=0.1)}


@on_sqlite
def test_a_second_reading_that_is_cancelled_loses_nothing(service, owner, monkeypatch):
    first = entry(service, owner, "model", 0.5)
    before = board(owner)
    monkeypatch.setattr(submissions, "RELEASE", "next")
    post(owner, b"model 0.5", name="model")
    owner.post(f"{API}/{first}/cancel")
    assert (owner.post(f"{API}/{first}/retry").json()["status"], board(owner)) == ("done", before)


def test_profiles_that_are_sent_at_once_share_an_entry_and_one_reading(service, owner):
    with ThreadPoolExecutor(3) as pool:
        sent = list(pool.map(lambda each: post(owner, profile=each).json(), ("smoke", "quick", "full")))
    assert (len({each["entry_id"] for each in sent}), len(service.storage.all_names())) == (1, 1)
    for each in sent[1:]:
        owner.post(f"{API}/{each['id']}/cancel")
    assert owner.post(f"{API}/{sent[1]['id']}/retry").json()["status"] == "queued"
    simulate(service)
    assert [owner.get(f"{API}/{each['id']}").json()["status"] for each in sent] == ["done", "done", "cancelled"]


@on_sqlite
def test_a_refused_file_ends_every_evaluation_that_waited_for_it(service, owner):
    sent = [submit(owner, profile=each) for each in ("smoke", "quick")]
    with leases.holding(service, claim(service)) as (session, evaluation, _):
        evaluations.fail(session, evaluation, "It is no model.", refused=True)
    assert ([owner.get(f"{API}/{each}").json()["error"] for each in sent], claim(service)) == (
        ["It is no model."] * 2,
        None,
    )


@on_sqlite
@pytest.mark.parametrize("form", [False, True])
def test_sending_a_model_again_narrows_its_audience_and_never_widens_it(service, owner, form):
    def send(**fields):
        answer = through_the_form(service, owner, b"weights", **fields) if form else post(owner, **fields)
        details = answer.json()["details"]
        return [details[name] for name in ("public", "share_weights", "extra_data", "notes")]

    assert send(share_weights="true", extra_data="true", notes="first") == [True, True, True, "first"]
    assert send(public="true", extra_data="false") == [True, True, True, "first"]
    assert send(public="false", share_weights="false", notes="second") == [False, False, True, "second"]
    assert send(public="true", share_weights="true", profile="quick") == [False, False, True, "second"]
    assert len({each["entry_id"] for each in owner.get(API).json()["submissions"]}) == 1


@on_sqlite
def test_a_roll_back_takes_the_name_back_and_stands_on_the_board_once(service, owner):
    ids = []
    for weights in (b"first", b"second", b"first"):  # an ONNX graph can stay the same while its weights change
        files = {"file": ("model.onnx", b"graph"), "companion": ("model.onnx.data", weights)}
        ids.append(owner.post(API, files=files, data={"track": "digits", "profile": "smoke"}).json()["id"])
        simulate(service)
    listed = owner.get(API, params={"name": "model.onnx"}).json()["submissions"]
    assert ([each["id"] for each in listed], ids[2], len(board(owner))) == (ids[:2], ids[0], 2)


def test_a_lock_shows_the_entry_as_it_is_now(service, owner):
    submission = submit(owner)
    with service.sessions.begin() as session:
        seen = session.get_one(Evaluation, submission).entry
        owner.patch(f"{API}/{submission}", json={"public": False})
        assert (evaluations.lock(session, submission).entry, seen.public) == (seen, False)


def test_an_upload_is_refused_if_its_account_is_disabled_meanwhile(service, owner, stranger, monkeypatch):
    write = Storage.write

    def write_slowly(storage, name, source):
        if name.startswith("uploads"):
            with service.sessions.begin() as session:
                users.get_user(session, "owner").disabled = True
        return write(storage, name, source)

    monkeypatch.setattr(Storage, "write", write_slowly)
    assert post(owner).status_code == 403
    assert (stranger.get(API).json()["total"], service.storage.all_names()) == (0, set())


@on_sqlite
@pytest.mark.parametrize("queued_first", [0, 1])
def test_the_examples_survive_an_interrupted_start_and_stay_deleted(service, admin, monkeypatch, queued_first):
    steps = iter([evaluations.start] * queued_first)
    with monkeypatch.context() as patch:
        patch.setattr(evaluations, "start", lambda *arguments: next(steps)(*arguments))
        with pytest.raises(StopIteration):
            submit_examples(service)
    submit_examples(service)
    listed = admin.get(API).json()["submissions"]
    assert sorted(each["name"] for each in listed) == sorted(example.title for example in EXAMPLES.values())
    admin.delete(f"{API}/{listed[0]['id']}")
    submit_examples(service)
    assert admin.get(API).json()["total"] == len(EXAMPLES) - 1
