"""Requests that are repeated or interrupted."""

from pathlib import Path

import pytest

from lcabench.benchmark.pretrained.examples import EXAMPLES
from lcabench.server.accounts import users
from lcabench.server.entries import evaluations, submissions
from lcabench.server.entries.initial_entries import submit_examples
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


@on_sqlite
def test_another_release_reads_the_file_again(service, owner, monkeypatch):
    first = entry(service, owner, "model", 0.5)
    monkeypatch.setattr(submissions, "RELEASE", "next")
    second = submit(owner, b"model 0.5", name="model")
    assert (second != first, simulate(service)) == (True, 1)  # it is the same model, so only the reading is repeated
    assert post(owner, b"model 0.5", name="model").json()["id"] == second


def test_a_model_takes_its_name_back_even_if_it_was_replaced_while_it_ran(service, owner):
    first, _ = (submit(owner, content, name="production") for content in (b"first", b"second"))
    assert post(owner, b"first", name="production").json()["id"] == first
    simulate(service)
    assert submit(owner, b"first", name="production") == owner.get(API).json()["submissions"][0]["id"] != first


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
    steps = iter([evaluations.queue_inspection] * queued_first)
    with monkeypatch.context() as patch:
        patch.setattr(evaluations, "queue_inspection", lambda *arguments: next(steps)(*arguments))
        with pytest.raises(StopIteration):
            submit_examples(service)
    submit_examples(service)
    listed = admin.get(API).json()["submissions"]
    assert sorted(each["name"] for each in listed) == sorted(example.title for example in EXAMPLES.values())
    admin.delete(f"{API}/{listed[0]['id']}")
    submit_examples(service)
    assert admin.get(API).json()["total"] == len(EXAMPLES) - 1
