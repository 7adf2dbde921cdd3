import shutil
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import event

from lcabench.server.entries import submissions
from lcabench.server.queue import worker_pool
from tests.backends import embedded, on_postgresql, on_sqlite, opened
from tests.serving import API, claim, client_for, entry, post, settle, simulate, submit

BOARD = "/api/v1/leaderboard?track=digits&profile=smoke"


@on_sqlite
def test_metrics_count_the_queue_and_the_requests(service, owner, stranger):
    stranger.get(f"{API}/{entry(service, owner, 'done', 0.5)}")
    submit(owner, b"one"), submit(owner, b"two"), claim(service)
    worker_pool.announce(service, "worker", busy=True, device="cpu", hashes=[])
    found = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(stranger.get("/metrics").text)
        for sample in family.samples
    }
    expected = {
        ("lcabench_workers", "busy"): 1,
        ("lcabench_jobs", "waiting"): 1,
        ("lcabench_jobs", "running"): 1,
        ("lcabench_submissions", "done"): 1,
        ("lcabench_submissions", "failed"): 0,
        ("lcabench_request_seconds_count", "POST", "submit", "202"): 3,
        ("lcabench_request_seconds_count", "GET", "get_submission", "200"): 1,
    }
    assert expected.items() <= found.items()


@on_sqlite
@pytest.mark.parametrize("full", ["storage", "database"])
def test_a_full_disk_refuses_uploads_clearly_and_corrupts_nothing(service, owner, monkeypatch, full):
    def stop_growing(connection, _):
        connection.execute("PRAGMA max_page_count = 1")  # which SQLite takes as its present size

    entry(service, owner, "earlier", 0.5)
    before = owner.get(BOARD).json()
    with monkeypatch.context() as patch:
        if full == "storage":
            patch.setattr(submissions, "new_id", lambda: "next")
            Path(service.settings.storage_url, "uploads", "next").symlink_to("/dev/full")
        else:
            event.listen(service.engine, "connect", stop_growing)
            service.engine.dispose()
        problem = post(owner, notes="模" * 4000).json()
    assert (problem["status"], "disk is full" in problem["detail"]) == (507, True)
    assert (owner.get(BOARD).json(), owner.get(API).json()["total"]) == (before, 1)
    assert not list(Path(service.settings.storage_url, "uploads").iterdir())

    if full == "database":
        event.remove(service.engine, "connect", stop_growing)
        service.engine.dispose()
    entry(service, owner, "later", 0.5)
    assert owner.get(BOARD).json()["total"] == 2


@on_postgresql
def test_a_backup_restored_as_the_docs_say_serves_an_identical_board(postgres, backend, service, owner, tmp_path):
    ids = [entry(service, owner, name, skill) for name, skill in (("first", 0.9), ("second", 0.5))]
    under_way = submit(owner)
    settle(service, claim(service))
    paths = [BOARD, *(f"{API}/{ids[0]}{file}" for file in ("", "/outcomes.csv", "/weights.safetensors"))]
    before = [owner.get(path).raise_for_status().content for path in paths]

    (folder := tmp_path / "restored").mkdir()
    restored, url = embedded(folder), backend["database_url"]
    dump = subprocess.check_output([postgres.programs / "pg_dump", "--format=custom", url])
    restored["database_url"] = postgres.emptied()
    subprocess.run([postgres.programs / "pg_restore", "--single-transaction", "--dbname", url], input=dump, check=True)
    shutil.move(backend["storage_url"], restored["storage_url"])

    with opened(restored) as again:
        client = client_for(again)
        client.headers.update(owner.headers)
        assert [client.get(path).content for path in paths] == before
        later = submit(client, b"later")
        simulate(again)
        assert {each["id"] for each in client.get(BOARD).json()["entries"]} == {*ids, under_way, later}
