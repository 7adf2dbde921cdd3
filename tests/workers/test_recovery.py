import signal
from contextlib import closing

import psutil
import pytest

from tests.backends import eventually
from tests.serving import RESNET, Served, gone, submit


@pytest.mark.slow
def test_a_killed_workers_evaluation_finishes_after_a_restart(tmp_path):
    with closing(Served(tmp_path, {"lease_seconds": 3})) as served:
        served.start("--workers", "0").cancel_examples()
        submission = submit(served.http, RESNET.read_bytes())
        worker = served.spawn("worker", "--unconfined")
        eventually(lambda: served.get(submission)["results"])
        children = psutil.Process(worker.pid).children(recursive=True)
        worker.kill()
        assert len(children) == 2
        eventually(lambda: all(map(gone, children)), seconds=10)
        assert served.get(submission)["status"] == "running"

        worker = served.spawn("worker", "--unconfined")
        document = served.finished(submission)
        assert (document["status"], len(document["results"])) == ("done", 93)
        assert {row["total"] for row in document["results"]} == {16}
        worker.terminate()
        assert worker.wait(20) == 0


def test_ctrl_c_stops_everything_and_says_how_to_add_cifar10(tmp_path):
    with closing(Served(tmp_path)) as served:
        served.start()
        assert "lcabench data add cifar10 PATH" in served.greeting
        eventually(lambda: len(served.family()) == 4)  # the server, a worker, its fork_server and a model
        family = served.family()
        served.server.send_signal(signal.SIGINT)
        assert served.server.wait(20) == 0
        eventually(lambda: all(map(gone, family)), seconds=10)
