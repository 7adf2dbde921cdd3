"""`lcabench backup` and `lcabench restore`."""

import signal
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from zipfile import ZipFile

import pytest
from typer.testing import CliRunner

from lcabench.benchmark.errors import InputError
from lcabench.cli import app
from lcabench.server.backups import saving
from lcabench.server.entries import pairing, retention
from tests.backends import opened
from tests.migrations.test_home_of_0_3_0 import ARCHIVE
from tests.serving import API, client_for, entry, simulate, submit

KILLED_WHILE_WRITING = """
import os, signal, sqlite3, sys
database = sqlite3.connect(sys.argv[1], isolation_level=None)
database.execute("UPDATE entries SET name = 'after the backup'")
os.kill(os.getpid(), signal.SIGKILL)
"""


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def finished_entries():
    """The weights of each, by name, once the queue is empty."""
    with opened({}) as service:
        simulate(service)
        owner = client_for(service, "owner")
        done = owner.get(API, params={"status": "done"}).json()["submissions"]
        return {each["name"]: owner.get(f"{API}/{each['id']}/weights.safetensors").content for each in done}


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def archive(empty_home, tmp_path):
    with opened({}) as service:
        entry(service, owner := client_for(service, "owner"), "done", 0.5)
        submit(owner, b"waiting", name="unread")
        run("backup", tmp_path / "backup.zip")
    return tmp_path / "backup.zip"


def test_a_backup_comes_back_whole_and_private_in_a_new_home(archive, tmp_path, monkeypatch):
    monkeypatch.setenv("LCABENCH_HOME", str(home := tmp_path / "new"))
    run("restore", archive)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (archive, home, *home.rglob("*"))} == {0o600, 0o700}
    assert finished_entries() == {"done": b"done 0.5", "unread": b"waiting"}
    with pytest.raises(InputError, match="exists"):
        run("backup", archive)


@pytest.mark.parametrize("damaged", [False, True])
def test_a_killed_servers_home_is_set_aside_and_its_log_is_not_replayed(archive, empty_home, damaged):
    with opened({}) as service:
        entry(service, client_for(service, "owner"), "newer", 0.5)
    with pytest.raises(InputError, match="--replace"):
        run("restore", archive)
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, empty_home / "lcabench.db"], check=False)
    assert (killed.returncode, (empty_home / "lcabench.db-wal").stat().st_size > 0) == (-signal.SIGKILL, True)
    if damaged:
        (empty_home / "lcabench.db").write_bytes(b"damaged" * 1000)

    output = run("restore", archive, "--replace")
    assert finished_entries() == {"done": b"done 0.5", "unread": b"waiting"}
    (aside,) = empty_home.glob("replaced-*")
    assert str(aside) in output
    assert b"newer 0.5" in files_in(aside).values()
    if not damaged:
        with closing(sqlite3.connect(aside / "lcabench.db")) as old:
            assert old.execute("SELECT DISTINCT name FROM entries").fetchall() == [("after the backup",)]


def test_a_backup_from_before_the_upgrade_can_replace_a_newer_installation(archive, empty_home, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, ZipFile(ARCHIVE) as old_home:
        old_home.extractall(tmp_path / "old")
        patch.setenv("LCABENCH_HOME", str(tmp_path / "old"))
        assert "missing" not in run("backup", tmp_path / "old.zip")
    run("restore", tmp_path / "old.zip", "--replace")
    with opened({}) as service, service.sessions() as session:
        pairing.require(service)
        models = {name for name in retention.needed_files(session) if name.startswith("models")}
        assert set() < models <= service.storage.all_names()
    assert b"done 0.5" in files_in(next(empty_home.glob("replaced-*"))).values()


def test_a_running_service_is_not_restored_over(archive):
    with opened({}) as running, running.engine.connect(), pytest.raises(InputError, match="Stop the server"):
        run("restore", archive, "--replace")


def test_an_upload_that_is_read_during_the_backup_is_not_lost(archive, tmp_path, monkeypatch):
    add_uploads, calls = saving._Files.add_uploads, []

    def add_uploads_beside_a_worker(files, ids):
        calls.append(ids)
        if len(calls) == 2:  # just after the snapshot
            simulate(service)
        gone = add_uploads(files, ids)
        if len(calls) == 1:  # just before it
            submit(client_for(service, "owner"), b"fleeting", name="fleeting")
        return gone

    monkeypatch.setattr(saving._Files, "add_uploads", add_uploads_beside_a_worker)
    with opened({}) as service:
        run("backup", tmp_path / "second.zip")
    run("restore", tmp_path / "second.zip", "--replace")
    assert finished_entries()["fleeting"] == b"fleeting"


def test_a_malformed_archive_changes_nothing(archive, empty_home, tmp_path):
    def zipped(members):
        with ZipFile(file := tmp_path / "made.zip", "w") as made:
            for name, content in members.items():
                made.writestr(name, content)
        return file.read_bytes()

    whole, before = archive.read_bytes(), files_in(empty_home)
    for content, reason in (
        (whole[:-100], "truncated or damaged"),
        (whole.replace(b"done 0.5", b"done 0.6"), "truncated or damaged"),
        (zipped({"checkpoints/../../outside": ""}), "not from `lcabench backup`"),
        (zipped({"lcabench.db": "no database" * 100}), "no sound lcabench database"),
        (zipped({}), "no sound lcabench database"),
    ):
        archive.write_bytes(content)
        with pytest.raises(InputError, match=reason):
            run("restore", archive, "--replace")
        assert files_in(empty_home) == before


def test_a_backup_needs_the_databases_own_storage(archive, tmp_path, monkeypatch):
    monkeypatch.setenv("LCABENCH_STORAGE_URL", str(tmp_path / "elsewhere"))
    with pytest.raises(InputError, match="does not belong"):
        run("backup", tmp_path / "second.zip")
