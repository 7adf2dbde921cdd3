"""Real workers, with checkpoints that they must fetch."""

import hashlib
import io
from datetime import timedelta
from pathlib import Path

import pytest
from sqlalchemy import select

from lcabench.server.db.entries import Job
from lcabench.server.entries import pairing, stored_files
from lcabench.workers.jobs import Jobs
from lcabench.workers.worker import Worker
from tests.backends import embedded, on_sqlite, opened
from tests.serving import API, RESNET, client_for, post, submit


@pytest.mark.slow
def test_checkpoints_in_s3_are_evaluated_downloaded_and_tidied(
    bucket, fork_server, tmp_path, monkeypatch, session_home
):
    with opened(embedded(tmp_path) | {"storage_url": bucket.url}) as service:
        owner, storage = client_for(service, "owner"), service.storage
        work = Worker(service, Jobs(service, fork_server)).drain
        preview, refused = submit(owner, RESNET.read_bytes(), preview="true"), submit(owner, b"")
        assert len(storage.names("uploads")) == 2
        work()
        submission = owner.post(API, data={"source": preview, "profile": "smoke"}).json()["id"]
        work()  # with nothing loaded, so the model comes from the bucket
        assert [owner.get(f"{API}/{each}").json()["status"] for each in (submission, refused)] == ["done", "failed"]
        weights = owner.get(f"{API}/{submission}/weights.safetensors").content
        assert not [*storage.names("uploads"), *(session_home / "scratch").iterdir(), *tmp_path.glob("checkpoints")]

        large = bytes(range(256)) * 2**18  # more than one part
        stored_files.keep_upload(service, "abandoned", io.BytesIO(large), None)
        assert b"".join(storage.read("uploads/abandoned")) == large
        stored_files.delete_given_up(service)
        assert storage.has("uploads/abandoned")
        monkeypatch.setattr(stored_files, "GRACE", timedelta())
        stored_files.delete_given_up(service)
        assert storage.all_names() == {f"models/{hashlib.sha256(weights).hexdigest()}.safetensors"}

        another = embedded(tmp_path) | {"storage_url": bucket.url, "database_url": f"sqlite:///{tmp_path}/another.db"}
        with opened(another) as astray, pytest.raises(pairing.MismatchError, match=bucket.url):
            pairing.require(astray)

        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "outdated")
    with opened(embedded(tmp_path) | {"storage_url": bucket.url}) as service:
        assert "storage is not available" in post(client_for(service, "owner")).json()["detail"]


@on_sqlite
def test_a_worker_with_the_wrong_storage_fails_nobody(backend, service, owner, fork_server, tmp_path, caplog):
    submit(owner)
    with opened(backend | {"storage_url": str(tmp_path / "elsewhere")}) as astray:
        astray.storage.write("models/another", io.BytesIO())
        Worker(astray, Jobs(astray, fork_server)).drain()
    with service.sessions() as session:
        assert session.execute(select(Job.state, Job.attempt, Job.failures)).one() == ("waiting", 1, 0)
    assert "elsewhere does not belong to the database" in caplog.text


@on_sqlite
@pytest.mark.parametrize(("harm", "word"), [(Path.unlink, "missing"), (lambda file: file.write_text("?"), "damaged")])
def test_a_file_that_the_storage_lost_is_the_services_fault(service, owner, work, harm, word):
    submission = submit(owner)
    harm(Path(service.settings.storage_url, "uploads", submission))
    work()
    document = owner.get(f"{API}/{submission}").json()
    assert (word in document["error"], document["refused"]) == (True, False)
