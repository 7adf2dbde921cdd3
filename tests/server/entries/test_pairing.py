"""A storage and a database that do not belong together."""

import os
import shutil
import time
from datetime import timedelta
from pathlib import Path

import pytest
from sqlalchemy import delete, select, update
from typer.testing import CliRunner

from lcabench.benchmark.errors import InputError
from lcabench.cli import app
from lcabench.server.db.entries import Entry
from lcabench.server.db.storage import Installation, StoredFile
from lcabench.server.entries import pairing, stored_files
from lcabench.server.entries.initial_entries import submit_examples
from lcabench.server.queue import sweeper
from lcabench.server.storage import MARK
from tests.backends import embedded, on_sqlite, opened
from tests.serving import API, entry, post, simulate


@pytest.fixture
def elsewhere(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    return embedded(tmp_path / "elsewhere")


def unpair(service):
    """As a release that marked no storage left them."""
    service.storage.delete(MARK)
    with service.sessions.begin() as session:
        session.execute(update(Installation).values(paired=False))


def contents(service):
    return {file.read_bytes() for file in Path(service.settings.storage_url).glob("*/*")}


def configure(monkeypatch, settings):
    for name, value in settings.items():
        monkeypatch.setenv(f"LCABENCH_{name.upper()}", value)


@pytest.mark.parametrize("command", [["serve", "--port", "0"], ["worker", "--unconfined"]])
def test_a_start_on_another_database_is_refused_by_name(backend, service, owner, elsewhere, monkeypatch, command):
    entry(service, owner, "model", 0.5)
    configure(monkeypatch, elsewhere | {"storage_url": backend["storage_url"]})
    with pytest.raises(InputError, match="does not belong") as refusal:
        CliRunner().invoke(app, command, catch_exceptions=False)
    names = (backend["storage_url"], elsewhere["database_url"], backend["database_url"].partition("://")[2])
    assert all(name in str(refusal.value) for name in names)
    assert contents(service) == {b"model 0.5"}


@on_sqlite
def test_an_unmarked_storage_goes_only_to_the_database_that_knows_its_files(backend, service, owner, elsewhere):
    with opened(elsewhere) as stray:  # it shares the shipped models, which proves nothing
        for each in (service, stray):
            submit_examples(each)
            simulate(each)
        entry(service, owner, "model", 0.5)
        unpair(service), unpair(stray)
    empty = elsewhere["storage_url"] + "-empty"
    for wrong in (
        elsewhere | {"storage_url": backend["storage_url"]},
        backend | {"storage_url": elsewhere["storage_url"]},
        backend | {"storage_url": empty},
    ):
        with opened(wrong) as astray, pytest.raises(pairing.MismatchError):
            pairing.require(astray)
    pairing.require(service)
    assert service.storage.has(MARK)


@on_sqlite
def test_a_storage_that_vanishes_takes_no_upload(service, owner):
    pairing.require(service)
    shutil.rmtree(service.settings.storage_url)
    assert post(owner).status_code == 503
    assert not Path(service.settings.storage_url).exists()


@on_sqlite
def test_an_adopted_storage_keeps_the_files_that_are_unknown(backend, service, owner, elsewhere, monkeypatch):
    entry(service, owner, "model", 0.5)
    configure(monkeypatch, adopting := elsewhere | {"storage_url": backend["storage_url"]})
    assert "no entry needs: 1" in CliRunner().invoke(app, ["adopt-storage"], catch_exceptions=False).output
    monkeypatch.setattr(stored_files, "GRACE", timedelta(seconds=-1))
    with opened(adopting) as adopter:
        stored_files.delete_given_up(adopter)
    assert contents(service) == {b"model 0.5"}
    with pytest.raises(pairing.MismatchError):
        stored_files.delete_given_up(service)


def test_only_files_that_were_given_up_are_deleted_and_that_is_logged(service, owner, other, monkeypatch, caplog):
    shared = [entry(service, client, "shared", 0.5) for client in (owner, other)]
    deleted = [shared[0], *(entry(service, owner, name, 0.5) for name in ("alone", "back", "rewritten"))]
    post(owner, b"unread")
    files = {file.read_bytes(): file for file in Path(service.settings.storage_url).glob("*/*")}
    files[b"alone 0.5"].with_name("unknown.safetensors").write_bytes(b"unknown")
    for file in Path(service.settings.storage_url).glob("*/*"):
        os.utime(file, (time.time() - 7200,) * 2)
    for each in deleted:
        owner.delete(f"{API}/{each}")
    before = contents(service)
    stored_files.delete_given_up(service)
    assert contents(service) == before

    entry(service, owner, "back", 0.5)
    os.utime(files[b"rewritten 0.5"], (time.time() + 7200,) * 2)  # as an entry after this database's backup would
    monkeypatch.setattr(stored_files, "GRACE", timedelta())
    caplog.set_level("INFO", "lcabench")
    stored_files.delete_given_up(service)
    assert contents(service) == before - {b"alone 0.5"}
    assert f"Deleted models/{files[b'alone 0.5'].name}" in caplog.text


@pytest.mark.parametrize("restored", [True, False])
def test_a_preview_that_was_evaluated_after_a_backup_keeps_its_weights(service, owner, monkeypatch, restored):
    preview = post(owner, b"previewed", preview="true").json()["id"]
    simulate(service)
    with service.sessions() as session:
        in_the_backup = session.scalars(select(StoredFile.name)).all()
    evaluated = owner.post(API, data={"source": preview}).json()["id"]
    with service.sessions.begin() as session:
        session.execute(delete(Entry).filter_by(id=evaluated))
        if restored:
            session.execute(delete(StoredFile).where(StoredFile.name.not_in(in_the_backup)))
    monkeypatch.setattr(sweeper, "PREVIEW_LIFETIME", timedelta())
    monkeypatch.setattr(stored_files, "GRACE", timedelta())
    service.broker.wake()
    sweeper.tidy(service)
    stored_files.delete_given_up(service)
    assert contents(service) == ({b"previewed", b""} if restored else set())
