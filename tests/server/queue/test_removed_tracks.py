"""Work on a track that `lcabench data remove` has taken away."""

import numpy as np
import pytest

from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.preparation import add_own
from lcabench.benchmark.data.tracks import CIFAR10, get_track
from lcabench.server.queue import leases, sweeper, worker_pool
from tests.backends import on_sqlite
from tests.media import write_image
from tests.serving import API, claim, settle, submit

pytestmark = pytest.mark.usefixtures("empty_home")


@pytest.fixture
def add(tmp_path):
    for name in "ab":
        write_image(tmp_path / "set" / name / "0.png", np.zeros((8, 8, 3), np.uint8))
    return lambda: worker_pool.hashes_of([add_own("mine", tmp_path / "set").track])


def work(service, hashes):
    while lease := leases.claim(service, hashes):
        settle(service, lease)


def swept(service, client, *submissions):
    for chore in sweeper.CHORES:
        chore(service)
    return [client.get(f"{API}/{each}").json() for each in submissions]


def test_its_entries_end_with_the_cause_and_go_on_when_it_is_back(service, owner, add):
    hashes, audited = add(), submit(owner, b"audited", track="mine")
    work(service, hashes)
    running = submit(owner, b"running", track="mine")
    for _ in range(2):
        settle(service, leases.claim(service, hashes))
    queued = submit(owner, b"queued", track="mine")
    owner.post(f"{API}/{audited}/audit")

    datasets.remove("mine")
    ranked, *failed = swept(service, owner, audited, running, queued)
    assert (ranked["status"], ranked["scores"]["overall"] is None) == ("done", False)
    for each in failed:
        assert (each["status"], each["refused"], each["progress"]) == ("failed", False, None)
        assert "`lcabench data add mine PATH`" in each["error"]
    assert failed[0]["results"]

    add()
    for each in (running, queued):
        owner.post(f"{API}/{each}/retry")
    work(service, hashes)
    assert {each["status"] for each in swept(service, owner, running, queued)} == {"done"}


@on_sqlite
def test_work_waits_while_the_server_or_a_worker_has_the_track(service, owner, add, empty_home):
    hashes, submission = add(), submit(owner, track="mine")
    next(empty_home.glob("data/mine/*.pixels")).unlink()  # a server needs none
    worker_pool.announce(service, "lacking", busy=False, device="cpu", hashes=[])
    assert not datasets.installed(get_track("mine"))
    assert swept(service, owner, submission)[0]["status"] == "queued"

    worker_pool.announce(service, "holding", busy=False, device="cpu", hashes=hashes)
    datasets.remove("mine")
    assert swept(service, owner, submission)[0]["status"] == "queued"
    worker_pool.retire(service, "holding")
    assert swept(service, owner, submission)[0]["status"] == "failed"


@on_sqlite
def test_removing_cifar10_ends_only_what_was_running_then(service, owner, empty_home):
    def inspected(name):
        submission = submit(owner, name.encode(), track="cifar10")
        settle(service, claim(service))
        return submission

    before = inspected("before")
    assert swept(service, owner, before)[0]["status"] == "running"  # a server need never have had it

    (folder := empty_home / "data" / "cifar10").mkdir(parents=True)
    (folder / "test.npy").touch()
    datasets.remove(CIFAR10.name)
    ended, waiting = swept(service, owner, before, inspected("after"))
    assert (ended["status"], waiting["status"]) == ("failed", "running")
    assert "CIFAR-10 was removed" in ended["error"]
