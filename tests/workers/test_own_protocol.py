"""An installed package's protocol, from a confined worker to the gate."""

import csv
import io
import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.serving import API, RESNET, Served

BOARD = {"protocol": "lighting", "track": "digits"}


@pytest.fixture
def served(tmp_path):
    (package := tmp_path / "site" / "lighting-1.0.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: lighting\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[lcabench.protocols]\nlighting = lighting:LIGHTING\n")
    shutil.copy(Path(__file__).with_name("lighting.py"), package.parent)
    with closing(Served(tmp_path, {"examples": False})) as served:
        paths = filter(None, (str(package.parent), served.environment.get("PYTHONPATH")))
        served.environment["PYTHONPATH"] = os.pathsep.join(paths)
        yield served.start()


def true_counts(model, digits, seed):
    chosen = np.random.RandomState(seed).permutation(len(digits.labels))[:40]
    pixels = torch.from_numpy(digits.pixels(chosen))
    return [int((model(pixels * gain).argmax(dim=1).numpy() == digits.labels[chosen]).sum()) for gain in (1, 0)]


def test_it_is_run_stored_ranked_plotted_exported_and_gated(served, digits, digits_resnet):
    sent = served.run("submit", RESNET, "--track", "digits", "--protocol", "lighting", "--wait", "--json")
    assert sent.returncode == 0, sent.stderr
    result, get = json.loads(sent.stdout), served.http.get
    submission, truth = result["id"], {seed: true_counts(digits_resnet, digits, seed) for seed in (7, 8)}
    dimmed = [row for row in result["results"] if row["family"] == "dimming"]
    assert {seed: [row["correct"] for row in dimmed if row["seed"] == seed] for seed in truth} == truth

    overall = pytest.approx(np.sum(list(truth.values())) / 160)
    (row,) = get("/api/v1/leaderboard", params=BOARD | {"sort": "dimming"}).json()["entries"]
    assert (row["id"], row["overall"]["accuracy"], result["profile"]) == (submission, overall, "glance")
    assert get("/api/v1/leaderboard", params=BOARD | {"profile": "quick"}).json()["fields"].keys() == {"profile"}
    snapshot = served.http.post("/api/v1/snapshots", json=BOARD | {"profile": "glance"}).json()["id"]
    for page in ("/", f"/snapshots/{snapshot}", f"/models/{submission}", "/protocol?protocol=lighting"):
        assert "Dimming" in get(page).text, page
        assert "PGD" not in get(page).text, page
    assert all('id="dimming-gain' in get(page).text for page in (f"/models/{submission}", f"/compare?id={submission}"))
    assert get("/api/v1/protocol", params=BOARD).json()["profiles"] == {"glance": 40, "stare": 80}

    (line,) = csv.DictReader(io.StringIO(get("/api/v1/leaderboard.csv", params=BOARD).text))
    assert float(line["dimming"]) == overall
    assert "Overall & Clean & Dimming" in get("/api/v1/leaderboard.tex", params=BOARD).text
    assert get(f"{API}/{submission}/outcomes.csv").text.count("\ndimming,") == 160
    (export := served.folder / "export.json").write_bytes(get(f"{API}/{submission}/export.json").content)
    assert served.run("gate", submission, "--min", "dimming=20").returncode == 0
    assert served.run("gate", export, "--min", "dimming=90").returncode == 1

    assert "no audit" in served.http.post(f"{API}/{submission}/audit").json()["detail"]
    longer = served.http.post(API, data={"source": submission, "profile": "stare"}).json()
    assert (longer["protocol"], longer["entry_id"]) == ("lighting", result["entry_id"])
    served.finished(longer["id"])
    # Its clean family has the same hash as ours, on other seeds, so ours must reuse none of it.
    ours = served.http.post(API, data={"source": submission, "protocol": "lcanets", "profile": "smoke"}).json()
    served.http.post(f"{API}/{ours['id']}/cancel")
    assert (len(ours["evaluations"]), ours["results"]) == (3, [])
