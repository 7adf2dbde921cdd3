import json
import subprocess
from contextlib import closing
from xml.etree import ElementTree

import pytest
import torch

from lcabench import export_model, load_model
from tests.backends import eventually
from tests.serving import API, RESNET, Served

DIGITS = ("--track", "digits")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with closing(Served(tmp_path_factory.mktemp("commands"), {"lease_seconds": 3})) as served:
        yield served.start().cancel_examples()


@pytest.fixture(scope="module")
def baseline(served):
    """Submitted from a pipeline, while the server is killed and started again."""
    arguments = ("submit", RESNET, *DIGITS, "--profile", "smoke", "--name", "main <b>|@team", "--wait", "--json")
    pipeline = served.spawn(*arguments, stdout=subprocess.PIPE)
    eventually(lambda: served.http.get(API, params={"status": "running"}).json()["total"])
    served.server.kill()
    served.server.wait()
    assert pipeline.poll() is None
    served.start()
    (served.folder / "baseline.json").write_bytes(printed := pipeline.communicate(timeout=300)[0])
    assert pipeline.returncode == 0
    return json.loads(printed)


@pytest.fixture(scope="module")
def damaged(served):
    model = load_model(RESNET)
    model.backbone.head.linear.weight[:6] = torch.zeros(())
    export_model(model, path := served.folder / "damaged.safetensors", track="digits")
    return path


def test_submit_waits_through_a_restart(baseline):
    assert (baseline["status"], baseline["track"], len(baseline["results"])) == ("done", "digits", 93)


def test_the_gate_passes_a_model_against_itself(served, baseline):
    outcome = served.run("gate", baseline["id"], "--baseline", baseline["id"], "--max-drop", "0")
    assert (outcome.returncode, "Gate passed" in outcome.stdout) == (0, True)
    assert "drops at most 0: changed by +0.0 (+0.0 to +0.0)" in outcome.stdout


def test_idle_threads_soon_leave_the_cores_to_other_processes(served, baseline, monkeypatch):
    fork_servers = [
        process for process in served.family() if "lcabench.workers.sandbox.fork_server" in process.cmdline()
    ]
    assert fork_servers[0].environ()["GOMP_SPINCOUNT"] == "1000"
    monkeypatch.setitem(served.environment, "OMP_DISPLAY_ENV", "verbose")
    assert "GOMP_SPINCOUNT = '1000'" in served.run("inspect", RESNET, *DIGITS).stderr
    monkeypatch.setitem(served.environment, "OMP_WAIT_POLICY", "passive")
    assert "GOMP_SPINCOUNT = '0'" in served.run("inspect", RESNET, *DIGITS).stderr


def test_the_gate_fails_damaged_weights_and_names_the_cells(served, baseline, damaged):
    submission = served.run("submit", damaged, *DIGITS, "--profile", "smoke").stdout.strip()
    reports = ("--junit", "out/gate.xml", "--markdown", "out/gate.md")
    outcome = served.run("gate", submission, "--baseline", baseline["name"], *reports)
    assert outcome.returncode == 1
    assert "PGD, L∞, radius 0.5/255: -" in outcome.stdout
    suite = ElementTree.parse(served.folder / "out" / "gate.xml").find("testsuite")
    assert int(suite.get("failures")) == len(suite.findall("testcase/failure")) >= 3
    assert baseline["name"] in suite.get("name")
    markdown = (served.folder / "out" / "gate.md").read_text(encoding="utf-8")
    assert "| pgd | drops at most 2 | changed by -" in markdown
    assert not any(live in markdown for live in ("<b>", "|@team"))


@pytest.mark.parametrize(("floor", "status"), [("clean=50", 0), ("PGD = 99%", 1), ("overall=70", 4), ("pgd=high", 2)])
def test_floors_on_a_result_file(served, baseline, floor, status):
    assert served.run("gate", "baseline.json", "--min", floor).returncode == status


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_result_file_may_come_from_a_windows_shell(served, baseline, encoding):
    (served.folder / "saved.json").write_text(json.dumps(baseline, indent=2), encoding=encoding, newline="\r\n")
    assert served.run("gate", "saved.json", "--baseline", "baseline.json").returncode == 0


def test_evaluate_prints_only_json_and_two_such_files_can_be_gated(served, damaged):
    for name, path in (("good.json", RESNET), ("bad.json", damaged)):
        outcome = served.run("evaluate", path, *DIGITS, "--samples", 50, "--seeds", "0, 1", "--only", "clean", "--json")
        assert [(row["seed"], row["total"]) for row in json.loads(outcome.stdout)["results"]] == [(0, 50), (1, 50)]
        (served.folder / name).write_text(outcome.stdout)
    assert served.run("gate", "bad.json", "--baseline", "good.json").returncode == 1


def test_evaluate_and_inspect_print_tables(served):
    table = served.run("evaluate", RESNET, *DIGITS, "--samples", 4, "--only", "clean,corruption")
    assert all(word in table.stdout for word in ("gaussian_blur", "95% interval", "ResNet-6"))
    assert "100%" in table.stderr
    assert json.loads(served.run("inspect", RESNET, *DIGITS, "--json").stdout)["model"]["mean"] == [0.3065]


def test_a_refused_file_exits_with_2_and_a_plain_reason(served):
    (served.folder / "page.pt").write_text("<!DOCTYPE html><html></html>")
    for command in (("inspect",), ("submit", "--wait")):
        outcome = served.run(*command, "page.pt", *DIGITS)
        assert (outcome.returncode, outcome.stdout, "web page" in outcome.stderr) == (2, "", True)
        assert "Traceback" not in outcome.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("evaluate", "missing.pt"), "does not exist"),
        (("evaluate", RESNET, "--seeds", "a"), "whole numbers"),
        (("evaluate", RESNET, "--profile", "full", "--samples", 3), "not both"),
        (("submit", RESNET, "--token", "wrong"), "not valid"),
        (("gate", "0123456789abcdef", "--min", "pgd=1"), "no such submission"),
        (("user", "add", "ci"), "exists"),
        (("train", "alexnet"), "no recipe"),
        (("data", "add", "mnist"), "no track"),
    ],
)
def test_bad_input_exits_with_2(served, arguments, message):
    outcome = served.run(*arguments)
    assert (outcome.returncode, message in outcome.stderr) == (2, True), outcome.stderr
