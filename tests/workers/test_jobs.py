import io
import pickle
import signal
import zipfile
from contextlib import closing

import numpy as np
import onnx
import psutil
import pytest
import torch
from safetensors.torch import load_file

from lcabench import evaluate, export_model, load_model
from lcabench.server.queue import leases
from lcabench.server.settings import Settings
from lcabench.workers.sandbox import model_process, processes
from lcabench.workers.sandbox.messages import Inspect, RunShard
from tests.backends import embedded, opened
from tests.benchmark.helpers import linear_model
from tests.serving import API, RESNET, submit


@pytest.fixture
def service(tmp_path):
    with opened(embedded(tmp_path)) as service:
        yield service


def saved(content):
    torch.save(content, file := io.BytesIO())
    return file.getvalue()


def test_the_service_counts_what_evaluate_counts_and_its_evidence_holds(owner, work, digits, digits_resnet):
    submission = submit(owner, RESNET.read_bytes())
    work()
    document, local = owner.get(f"{API}/{submission}").json(), evaluate(digits_resnet, "digits", "smoke")
    assert document["model"] == local.model.model_dump(mode="json")
    for theirs, ours in zip(document["results"], local.results, strict=True):
        assert theirs == ours.model_dump() | {"correct": pytest.approx(ours.correct, abs=1)}

    evidence = np.load(io.BytesIO(owner.get(f"{API}/{submission}/adversarial.npz").content))
    answers = digits_resnet(torch.from_numpy(evidence["pixels"])).argmax(1).numpy()
    assert set(evidence["attack"]) == {"pgd", "worst_case", "bandits"}
    assert (answers == evidence["answer"]).all()
    assert (answers != digits.labels[evidence["sample"]]).all()
    changes = (evidence["pixels"] - digits.pixels(evidence["sample"])).reshape(len(answers), -1)
    lengths = np.where(evidence["norm"] == "linf", abs(changes).max(axis=1), np.linalg.norm(changes, axis=1))
    assert (lengths <= evidence["radius"] * 1.0001).all()


def test_bad_files_get_a_plain_reason_and_the_worker_takes_the_next_job(service, owner, work, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "proof"), "w")

    whole = saved(load_file(RESNET))
    with zipfile.ZipFile(bomb := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("archive/data.pkl", bytes(300 * 2**20))
    files = {
        "web page": b"<!DOCTYPE html><html><body>Sign in to download</body></html>",
        "empty": b"",
        "cut short|truncated|incomplete": whole[: len(whole) // 2],
        "code": pickle.dumps(Payload(), protocol=2),
        "would unpack": bomb.getvalue(),
        "limit|elements": saved({"conv1.weight": torch.zeros(1).expand(100_000, 100_000, 3, 3)}),
    }
    refused = {reason: submit(owner, content) for reason, content in files.items()}
    good = submit(owner, RESNET.read_bytes(), preview="true")
    work()
    for reason, submission in refused.items():
        document = owner.get(f"{API}/{submission}").json()
        assert (document["status"], document["refused"]) == ("failed", True)
        assert any(word in document["error"] for word in reason.split("|")), document["error"]
    assert owner.get(f"{API}/{good}").json()["status"] == "done"
    assert owner.get("/api/v1/leaderboard?track=digits&profile=smoke").json()["entries"] == []
    assert not (tmp_path / "proof").exists()
    assert not service.storage.names("uploads")
    assert len(service.storage.names("models")) == 1


def test_damaged_files_never_crash_or_hang_the_service(owner, work, tmp_path):
    export_model(linear_model(), tmp_path / "model.onnx", track="digits")
    random, submissions = np.random.default_rng(0), []
    for original in (RESNET.read_bytes(), saved(load_file(RESNET)), (tmp_path / "model.onnx").read_bytes()):
        for _ in range(4):
            damaged = np.frombuffer(original, np.uint8).copy()
            damaged[random.integers(min(len(damaged), 3000), size=3)] = random.integers(256, size=3)
            submissions.append(submit(owner, damaged.tobytes(), preview="true"))
    work()
    documents = [owner.get(f"{API}/{submission}").json() for submission in submissions]
    assert all(document["status"] == "done" or document["refused"] for document in documents)
    assert any(document["refused"] for document in documents)


def test_an_onnx_graph_arrives_with_its_weights_in_a_second_file(owner, work, tmp_path):
    export_model(linear_model(), graph := tmp_path / "model.onnx", track="digits")
    expected = load_model(graph, "digits").card.weights_sha256
    onnx.save(onnx.load(graph), graph, save_as_external_data=True, location="model.onnx.data", size_threshold=100)
    files = {"file": graph.read_bytes(), "companion": (tmp_path / "model.onnx.data").read_bytes()}
    both = owner.post(API, files=files, data={"track": "digits", "preview": "true"}).json()["id"]
    alone = submit(owner, graph.read_bytes(), preview="true")
    work()
    assert owner.get(f"{API}/{both}").json()["model"]["weights_sha256"] == expected
    assert owner.get(f"{API}/{alone}").json()["refused"]


@pytest.mark.parametrize(("limit", "message"), [({"max_memory": "1MiB"}, "memory"), ({"max_seconds": 1e-3}, "seconds")])
def test_a_model_over_a_limit_is_stopped_with_the_reason(owner, work, fork_server, monkeypatch, limit, message):
    monkeypatch.setattr(fork_server, "_limits", Settings(**limit))
    monkeypatch.setattr(processes, "POLL_SECONDS", 0.002)
    submission = submit(owner, RESNET.read_bytes())
    work()
    assert message in owner.get(f"{API}/{submission}").json()["error"]


@pytest.mark.parametrize(
    ("fate", "attempts", "reason"), [(signal.SIGKILL, leases.MAX_FAILURES, "died"), (signal.SIGSTOP, 1, "seconds")]
)
def test_a_model_that_always_crashes_or_hangs_fails_and_blocks_nobody(owner, work, monkeypatch, fate, attempts, reason):
    ask, struck = processes.Process.ask, []

    def ask_of_a_doomed_model(process, request, watch):
        if isinstance(request, RunShard):
            struck.append(request.shard)
            process._limits = Settings(max_seconds=0.2)
            process._process.send_signal(fate)
            if len(struck) == 1:
                behind.append(submit(owner, RESNET.read_bytes(), preview="true"))
        return ask(process, request, watch)

    monkeypatch.setattr(processes.Process, "ask", ask_of_a_doomed_model)
    doomed, behind = submit(owner, RESNET.read_bytes()), []
    work()
    assert len(struck) == attempts
    assert reason in owner.get(f"{API}/{doomed}").json()["error"]
    assert owner.get(f"{API}/{behind[0]}").json()["status"] == "done"


def test_a_model_that_cannot_be_drawn_is_still_inspected(monkeypatch, digits):
    monkeypatch.setattr(model_process, "report_on_lca", lambda *_: 1 / 0)
    reply = model_process.ModelProcess("cpu", confined=False)._reply(
        Inspect(track="digits", settings={}, converted=RESNET)
    )
    assert (reply.failure, reply.inspection.portrait) == (None, None)


def test_the_fork_server_has_no_thread_that_a_fork_would_lose(fork_server):
    with closing(fork_server.fork(watch=lambda: None)) as child:
        assert psutil.Process(child._process.ppid()).num_threads() == 1
