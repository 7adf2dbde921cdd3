"""A home that release 0.3.0 wrote, opened by this one. `version_0_3_0/write_home.py` says what it holds."""

import io
import json
import re
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np
import pytest
from alembic import command
from sqlalchemy import MetaData, create_engine, func, insert, select

from lcabench.benchmark.data.tracks import FIXED, get_track
from lcabench.benchmark.pretrained import references
from lcabench.migrations.upgrade import alembic_config, upgrade
from lcabench.server.db.entries import Job, JobState, ResultRow
from lcabench.server.entries import initial_entries, pairing
from lcabench.server.queue import leases, sweeper, worker_pool
from lcabench.server.service import Service
from lcabench.server.settings import Settings
from tests.backends import follow_inserted_ids, on_sqlite
from tests.serving import API, claim, client_for, post, settle

ARCHIVE = Path(__file__).with_name("version_0_3_0") / "home.zip"
BOARD = "/api/v1/leaderboard"
UNCHANGED = ("clean", "corruption", "pgd")
NEW = {"survey": 0, "worst_case": 0, "bandits": 0}


def copy_rows(source, engine):
    """Into a database that has the same revision's tables."""
    command.upgrade(alembic_config(engine), "0002")
    (schema := MetaData()).reflect(source)
    with source.connect() as old, engine.begin() as new:
        for table in (each for each in schema.sorted_tables if each.name != "alembic_version"):
            for row in old.execute(select(table)).mappings():
                new.execute(insert(table), {name: value for name, value in row.items() if value is not None})
        follow_inserted_ids(new, "users", "jobs", "exhibits")
    source.dispose()


@pytest.fixture
def service(backend, empty_home):
    with ZipFile(ARCHIVE) as archive:
        archive.extractall(empty_home)
    own = {"storage_url": str(empty_home / "checkpoints")}
    database = f"sqlite:///{empty_home / 'lcabench.db'}"
    embedded = backend["database_url"].startswith("sqlite")
    with closing(Service(Settings(**backend | own | ({"database_url": database} if embedded else {})))) as service:
        if not embedded:
            copy_rows(create_engine(database), service.engine)
        upgrade(service.engine)
        pairing.require(service)
        yield service


@pytest.fixture
def old(service, empty_home):
    """What that release answered, and clients with the tokens that it made."""
    served = json.loads((empty_home / "served.json").read_text())
    clients = {name: client_for(service) for name in served["tokens"]}
    for name, client in clients.items():
        client.headers["Authorization"] = served["tokens"][name]
    ids = {name: document["id"] for name, document in served["documents"].items()}

    def get(name):
        return clients["owner"].get(f"{API}/{ids[name]}").raise_for_status().json()

    return SimpleNamespace(**served, **clients, ids=ids, get=get)


def counts(document, families=None):
    return [row for row in document["results"] if families is None or row["family"] in families]


def waiting(service, evaluation_id):
    """By family, the first position that is queued."""
    with service.sessions() as session:
        jobs = select(Job.family, func.min(Job.start)).filter_by(evaluation_id=evaluation_id, state=JobState.WAITING)
        return dict(session.execute(jobs.group_by(Job.family)).all())


def simulate(service):
    hashes = worker_pool.hashes_of([*FIXED.values(), get_track("mine")])
    while lease := leases.claim(service, hashes):
        settle(service, lease, skill=0.9)


def test_every_id_and_address_works_and_every_count_is_kept(service, old, stranger):
    command.check(alembic_config(service.engine))
    for name, before in old.documents.items():
        after, address = old.get(name), f"{API}/{before['id']}"
        if before["plan"] and before["plan"]["audit"] == "required":
            before = json.loads(json.dumps(before).replace('"family": "audit"', '"family": "full_audit"'))
            assert "full_audit" in (after["origin"] or after["plan"])["hashes"]
        alike = ("id", "owner", "track", "profile", "file", "results", "findings", "created_at")
        assert {key: after[key] for key in alike} == {key: before[key] for key in alike}, name
        assert after["status"] == ("done" if name == "failed audit" else before["status"]), name
        assert all(after["details"][key] <= before["details"][key] for key in ("public", "share_weights")), name
        assert old.owner.get(f"/models/{before['id']}").status_code == 200, name
        with service.sessions() as session:
            rows = session.execute(select(ResultRow.family, ResultRow.correct).filter_by(evaluation_id=before["id"]))
            assert sorted(rows) == sorted((row["family"], row["correct"]) for row in after["results"]), name
        if after["status"] == "done":
            assert all(old.owner.get(f"{address}/{file}").is_success for file in ("export.json", "outcomes.csv")), name

    page = old.owner.get(f"/models/{old.ids['failed audit']}").text
    assert ("The process died." in page, "Failed." in page) == (True, False)
    examples = np.load(io.BytesIO(stranger.get(f"{API}/{old.ids['real']}/adversarial.npz").content))
    assert set(examples["attack"]) >= {"pgd"}
    assert stranger.get("/compare", params={"id": [old.ids["required"], old.ids["with weights"]]}).status_code == 200


def test_extensions_join_their_entries_and_nothing_becomes_more_public(old, stranger):
    entries = {name: old.get(name)["entry_id"] for name in old.ids}
    joined = {name: entry for name, entry in entries.items() if entry != old.ids[name]}
    assert joined == {f"{name} quick": old.ids[name] for name in ("open", "hidden", "unnamed")}
    assert [old.get(name)["details"]["notes"] for name in ("noted", "noted quick")] == ["first", "second"]
    assert old.get("unnamed quick")["name"] == "unnamed"

    expected = {"open": 200, "hidden": 404, "unnamed": 403}
    for name, status in expected.items():
        for each in (name, f"{name} quick"):
            assert stranger.get(f"{API}/{old.ids[each]}/weights.safetensors").status_code == status, each


def test_a_snapshot_keeps_its_hash_its_columns_and_its_figures(old, stranger):
    for snapshot, before in old.snapshots.items():
        page = stranger.get(f"/snapshots/{snapshot}").text
        assert f"protocol <code>{before['cited']}</code>" in page
        assert re.findall(r'<th class="number">(.*?)<', page) == before["headings"]
        rows = stranger.get(f"/api/v1/snapshots/{snapshot}").json()["board"]["entries"]
        assert [{key: row[key] for key in row if key != "entry_id"} for row in rows] == before["board"]["entries"]


def test_entries_run_only_what_is_new_and_stay_readable(service, old, stranger):
    sweeper.rerun_outdated(service)
    assert waiting(service, old.ids["open"]) == NEW
    assert waiting(service, old.ids["open quick"]) == NEW | {"corruption": 64}
    for name in ("real", "required", "requested", "own track"):
        assert counts(old.get(name), UNCHANGED) == counts(old.documents[name], UNCHANGED), name
        assert stranger.get(f"/models/{old.ids[name]}").status_code == 200

    simulate(service)
    sweeper.rerun_outdated(service)
    ranked = {
        row["id"]
        for track, profile in (("digits", "smoke"), ("digits", "quick"), ("mine", "smoke"))
        for row in stranger.get(BOARD, params={"track": track, "profile": profile}).json()["entries"]
    }
    left_out = {name for name, each in old.ids.items() if each not in ranked}
    assert left_out == {"hidden", "hidden quick", "sent again", "without weights"}
    assert [old.get(name)["plan"]["audit"] for name in ("required", "requested")] == ["required", "requested"]

    bare = old.get("without weights")
    assert (bare["status"], "without its weights" in bare["unranked"]) == ("done", True)
    assert "Not ranked." in stranger.get(f"/models/{bare['id']}").text


def test_a_file_that_is_sent_again_is_read_into_its_old_entry(service, old):
    old.owner.delete(f"{API}/{old.ids['queued']}")
    again = post(old.owner, b"noted 0.6", name="noted").json()
    assert (again["id"], again["status"]) == (old.ids["noted"], "queued")
    reading = claim(service)
    sweeper.rerun_outdated(service)
    assert (reading.evaluation.id, leases.renew(service, reading)) == (again["id"], True)
    settle(service, reading)
    assert counts(old.get("noted"), UNCHANGED) == counts(old.documents["noted"], UNCHANGED)


@on_sqlite
def test_a_worker_brings_a_stored_model_file_up_to_date(service, old, work):
    for name in old.ids.keys() - {"real"}:
        old.admin.delete(f"{API}/{old.ids[name]}"), old.owner.delete(f"{API}/{old.ids[name]}")
    sweeper.rerun_outdated(service)
    work()
    after = old.get("real")
    assert counts(after, UNCHANGED) == counts(old.documents["real"], UNCHANGED)
    assert (after["status"], after["unranked"], "worst_case" in after["scores"]["families"]) == ("done", None, True)


@on_sqlite
def test_a_reference_takes_its_new_parts_from_the_shipped_result(service, old, exported, tmp_path, monkeypatch):
    for name in ("digits-lcanet", "digits-resnet"):  # the second was deleted
        for suffix in (".json", ".safetensors"):
            (tmp_path / f"{name}{suffix}").write_bytes(exported.with_suffix(suffix).read_bytes())
    monkeypatch.setattr(references, "FOLDER", tmp_path)
    initial_entries.update_references(service)
    initial_entries.load_references(service)
    sweeper.rerun_outdated(service)

    (row,) = old.owner.get(BOARD, params={"track": "digits", "profile": "smoke"}).json()["entries"]
    assert (row["id"], row["overall"]) == (old.ids["reference"], json.loads(exported.read_text())["scores"]["overall"])
    assert old.get("reference")["status"] == "done"
    assert "measured here" not in old.owner.get(f"/models/{row['id']}").text


@on_sqlite
def test_its_exports_are_imported_and_run_if_they_have_weights(service, old):
    def send(export, **weights):
        return (
            old.admin.post("/api/v1/imports", files={"file": ("a.json", export), **weights}).raise_for_status().json()
        )

    for name, export in old.exports.items():
        bare = send(export)
        assert (bare["status"], bare["scores"]["overall"], bool(bare["unranked"])) == ("done", None, True)
        assert len(counts(bare)) == len(counts(old.documents[name]))
        assert send(old.admin.get(f"{API}/{bare['id']}/export.json").text)["results"] == bare["results"]
    weights = old.owner.get(f"{API}/{old.ids['real']}/weights.safetensors").content
    whole = send(old.exports["real"], weights=weights)
    assert (whole["id"], waiting(service, whole["id"])) == (send(old.exports["real"])["id"], NEW)
