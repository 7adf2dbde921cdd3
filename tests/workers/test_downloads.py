import threading

import pytest

from lcabench.benchmark.data import datasets
from lcabench.benchmark.errors import MissingDataError
from tests.backends import eventually, on_sqlite
from tests.serving import API, RESNET, claim, submit


@on_sqlite
@pytest.mark.parametrize("fails", [False, True])
def test_other_work_goes_on_during_a_download(service, owner, work, monkeypatch, fails):
    def download(_, progress):
        progress(1, 4)
        assert arrived.wait(60)
        if fails:
            raise MissingDataError("The release could not be downloaded.")

    def get(submission):
        return owner.get(f"{API}/{submission}").json()

    arrived = threading.Event()
    monkeypatch.setattr(datasets, "download", download)
    monkeypatch.setattr(datasets, "installed", lambda track: track.name == "digits")
    waiting, behind = (submit(owner, content, track="cifar10") for content in (b"first", b"second"))
    digits = submit(owner, RESNET.read_bytes(), preview="true")
    work()
    assert (get(digits)["status"], get(behind)["status"]) == ("done", "queued")
    eventually(lambda: get(waiting)["progress"]["activity"] == "Downloading CIFAR-10: 25%")

    arrived.set()
    eventually(lambda: "download" not in {thread.name for thread in threading.enumerate()})
    if fails:
        assert (get(waiting)["error"], get(waiting)["refused"]) == ("The release could not be downloaded.", False)
    else:
        job = claim(service).job
        assert (job.evaluation_id, job.failures, get(waiting)["progress"]["activity"]) == (waiting, 0, None)
