"""Entries that move between installations, and the references that arrive in the same way."""

import base64
import hashlib
import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from alembic import command
from sqlalchemy import func, select, text

from lcabench.benchmark.data import datasets
from lcabench.benchmark.errors import MissingDataError
from lcabench.benchmark.pretrained import references
from lcabench.benchmark.protocols.families.corruptions import CORRUPTION
from lcabench.benchmark.protocols.hashes import hash_on
from lcabench.benchmark.results import result_files
from lcabench.migrations.upgrade import alembic_config, upgrade
from lcabench.server.db.entries import Job, JobState
from lcabench.server.entries.initial_entries import load_references
from lcabench.server.queue import sweeper
from lcabench.server.service import Service
from lcabench.server.settings import Settings
from tests.backends import eventually, on_sqlite
from tests.serving import API, RESNET, claim, client_for, entry, settle, simulate

BOARD, SMOKE = "/api/v1/leaderboard", {"track": "digits", "profile": "smoke"}


def send(client, document, weights=None, **fields):
    content = document if isinstance(document, bytes) else json.dumps(document).encode()
    files = {"file": ("export.json", content)} | ({"weights": ("weights", weights)} if weights else {})
    return client.post("/api/v1/imports", files=files, data=fields)


def pending(service):
    with service.sessions() as session:
        return set(session.scalars(select(Job.family).where(Job.state != JobState.DONE)))


def packed(value, count):
    return base64.b64encode(zlib.compress(np.full(count, value, "<i2").tobytes())).decode()


@pytest.fixture
def document(exported):
    return json.loads(exported.read_text())


@pytest.fixture
def weights(exported):
    return exported.with_suffix(".safetensors").read_bytes()


@pytest.fixture
def revise(monkeypatch):
    def revise(family):
        monkeypatch.setitem(vars(family), "revision", family.revision + 1)
        hash_on.cache_clear()

    yield revise
    hash_on.cache_clear()


@pytest.mark.parametrize("symptoms", [0, 1], ids=["plain", "audited"])
def test_an_entry_arrives_whole_and_is_marked(service, owner, admin, stranger, symptoms):
    original = owner.post(API, files={"file": b"model"}, data=SMOKE | {"name": "mine", "extra_data": True}).json()["id"]
    assert owner.get(f"{API}/{original}/export.json").status_code == 409
    simulate(service, symptoms=symptoms)
    file = stranger.get(f"{API}/{original}/export.json").content

    answer = send(admin, file, b"model")
    assert (answer.status_code, send(admin, file, b"model").status_code) == (201, 200)
    copy, before = answer.json(), stranger.get(f"{API}/{original}").json()
    alike = ("name", "status", "plan", "model", "results", "scores", "findings", "warnings", "details", "devices")
    assert {key: copy[key] for key in alike} == {key: before[key] for key in alike}
    assert bool(copy["findings"]) == bool(symptoms)
    assert len({stranger.get(f"{API}/{each}/outcomes.csv").text for each in (original, copy["id"])}) == 1
    assert admin.get(f"{API}/{copy['id']}/weights.safetensors").content == b"model"

    ranked = stranger.get(BOARD, params=SMOKE).json()["entries"]
    assert {each["id"]: bool(each["origin"]) for each in ranked} == {original: False, copy["id"]: True}
    for path in ("/", f"{BOARD}.csv", f"{BOARD}.tex", f"/models/{copy['id']}", f"/compare?id={copy['id']}"):
        assert "imported" in stranger.get(path, params=None if "?" in path else SMOKE).text, path
    assert "imported" not in stranger.get(f"/models/{original}").text


@on_sqlite
def test_an_export_holds_no_test_image_and_the_dictionary_only_with_the_weights(admin, stranger, document, weights):
    imported = send(admin, document, weights).json()["id"]
    own, public = (client.get(f"{API}/{imported}/export.json").json()["record"] for client in (admin, stranger))
    assert own == document["record"]
    shown = [
        [key for key, value in each["portrait"].items() if isinstance(value, str) and value] for each in (own, public)
    ]
    assert shown == [["dictionary"], []]


@on_sqlite
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_export_may_come_from_a_windows_shell(admin, document, encoding):
    saved = json.dumps(document, indent=2).replace("\n", "\r\n").encode(encoding)
    assert send(admin, saved, name="renamed").json()["scores"] == document["scores"]


@on_sqlite
def test_a_faulty_export_is_refused_with_its_cause(service, admin, document, weights, monkeypatch):
    def changed(path, value):
        *parents, last = path.split(".")
        part = whole = json.loads(json.dumps(document))
        for key in parents:
            part = part[int(key) if key.isdigit() else key]
        part[last] = value
        return whole

    faults = [
        ("record", None, "not an export"),
        ("status", "running", "unfinished"),
        ("model", {"architecture": "Own"}, "Python module"),
        ("plan.test_size", 600, "another track"),
        ("plan.samples", 10**12, "1 to 597 samples"),
        ("plan.samples", 17, "do not fit its plan"),
        ("plan.seeds", [0, 0, 1], "seeds are distinct"),
        ("plan.audit", "required", "audit without its outcomes"),
        ("plan.hashes.pgd", "0" * 16, "lacks pgd"),
        ("record.labels", packed(10, 48), "labels"),
        ("record.efforts.clean", packed(-2, 48), "clean outcomes"),
        ("record.efforts.clean", packed(-1, 10**6), "clean outcomes"),
        ("record.efforts.clean", "AAA", "clean outcomes"),
        ("record.efforts.pgd", packed(-1, 48 * 9), "outcomes differ"),
        ("record.symptoms", packed(1, 48), "audit is not the one"),
        ("record.seconds_per_pass", 0, "seconds_per_pass"),
        ("results.0.correct", 1, "counts do not follow"),
        ("scores.overall.accuracy", 0.99, "scores do not follow"),
    ]
    for path, value, cause in faults:
        answer = send(admin, changed(path, value))
        assert (answer.status_code, cause in answer.json()["detail"]) == (422, True), (path, answer.text)
    for content in (weights, b"[" * 10**5, json.dumps(document).encode()[:-9]):
        assert "is not a result" in send(admin, content).json()["fields"]["file"]
    assert "not the weights" in send(admin, document, RESNET.read_bytes()).json()["fields"]["weights"]
    monkeypatch.setattr(result_files, "MAX_DOCUMENT_BYTES", 1000)
    assert "larger than a result" in send(admin, document).json()["detail"]
    assert (admin.get(API).json()["total"], service.storage.names("models")) == (0, [])


@on_sqlite
def test_imported_outcomes_never_pass_for_measured_ones(service, owner, admin):
    file = owner.get(f"{API}/{entry(service, owner, 'model', 0.9)}/export.json").content
    imported = send(admin, file, b"model 0.9").json()["id"]
    again = admin.post(API, data={"source": imported, "profile": "quick"}).json()
    uploaded = admin.post(API, files={"file": b"model 0.9"}, data=SMOKE).json()["id"]
    settle(service, claim(service))
    assert (again["origin"], again["results"], admin.get(f"{API}/{uploaded}").json()["results"]) == (None, [], [])


@on_sqlite
def test_without_weights_an_entry_is_ranked_but_never_run(service, admin, document, revise):
    imported = send(admin, document).json()["id"]
    assert admin.get(BOARD, params=SMOKE).json()["total"] == 1
    assert "weights.safetensors" not in admin.get(f"/models/{imported}").text
    for answer in (admin.post(f"{API}/{imported}/audit"), admin.post(API, data={"source": imported})):
        assert "without its weights" in answer.json()["detail"]
    revise(CORRUPTION)
    sweeper.rerun_outdated(service)
    assert (pending(service), admin.get(BOARD, params=SMOKE).json()["total"]) == (set(), 0)
    assert "no current results for Corruptions." in admin.get(f"{API}/{imported}").json()["unranked"]


@pytest.fixture
def shipped(exported, monkeypatch):
    monkeypatch.setattr(references, "FOLDER", exported.parent)


@on_sqlite
@pytest.mark.parametrize("revised_first", [False, True])
def test_a_reference_runs_again_just_the_family_that_changed(
    service, stranger, work, shipped, document, revise, revised_first
):
    steps = [lambda: load_references(service), lambda: revise(CORRUPTION)]
    for step in reversed(steps) if revised_first else steps:
        step()
    sweeper.rerun_outdated(service)
    assert pending(service) == {"corruption"}
    work()
    (ranked,) = stranger.get(BOARD, params=SMOKE).json()["entries"]
    assert ranked["overall"] == document["scores"]["overall"]
    assert "measured here: Corruptions." in stranger.get(f"/models/{ranked['id']}").text


@on_sqlite
def test_a_worker_refuses_imported_weights_that_are_not_the_cards(service, admin, work, document, revise):
    document["record"]["weights_file_sha256"] = hashlib.sha256(swapped := RESNET.read_bytes()).hexdigest()
    revise(CORRUPTION)
    imported = send(admin, document, swapped).json()["id"]
    work()
    assert "do not have the digest" in admin.get(f"{API}/{imported}").json()["error"]


def test_an_upgraded_installation_gets_each_reference_once(backend, shipped, weights):
    with closing(Service(Settings(**backend))) as service:
        command.upgrade(alembic_config(service.engine), "0001")
        with service.engine.begin() as connection:
            connection.execute(
                text(
                    "INSERT INTO users (name, admin, disabled, created_at, yields_until) "
                    "VALUES ('lcabench', false, false, '2026-01-01 00:00:00', 0)"
                )
            )
        upgrade(service.engine)
        with ThreadPoolExecutor(3) as servers:
            list(servers.map(load_references, [service] * 3))

        admin = client_for(service, "admin", admin=True)
        (ranked,) = admin.get(BOARD, params=SMOKE).json()["entries"]
        assert ranked["origin"]["reference"]["command"] == "lcabench train digits-lcanet --scale small"
        assert client_for(service).get(f"{API}/{ranked['id']}/weights.safetensors").content == weights
        assert admin.delete(f"{API}/{ranked['id']}").is_success
        load_references(service)
        assert admin.get(API).json()["total"] == 0


@on_sqlite
def test_the_shipped_references_are_ranked_with_no_data_and_no_work(empty_home, service, stranger):
    load_references(service)
    ranked = stranger.get(BOARD).json()["entries"]
    assert {each["name"] for each in ranked} == {each.title for each in references.available().values()}
    with service.sessions() as session:
        assert not session.scalar(select(func.count()).where(Job.state != JobState.DONE))
    assert not (empty_home / "data").exists()
    for reference in references.available().values():
        portrait = result_files.read(reference.result).record.portrait
        assert not (portrait and (portrait.inputs or portrait.reconstructions))


@on_sqlite
def test_auditing_an_import_is_enough_to_fetch_its_dataset(empty_home, service, admin, work, monkeypatch):
    def download(track, _):
        fetched.append(track.name)
        raise MissingDataError("The release could not be downloaded.")

    fetched = []
    monkeypatch.setattr(datasets, "download", download)
    resnet = references.available()["resnet18"]
    send(admin, json.loads(resnet.result.read_text()), resnet.weights.read_bytes()).raise_for_status()
    best = admin.get(BOARD).json()["entries"][0]
    admin.post(f"{API}/{best['id']}/audit").raise_for_status()
    work()
    eventually(lambda: not pending(service))
    assert set(fetched) == {"cifar10"}
    assert admin.get(BOARD).json()["entries"][0]["overall"] == best["overall"]
