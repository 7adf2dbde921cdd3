"""Writes home.zip beside this file. Run it with a checkout of release 0.3.0 first on PYTHONPATH.

The archive holds a home, and in `served.json` what that release answered. The entry `real` and the reference were
measured; the others have the made-up outcomes of that release's tests.
"""

import json
import os
import re
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from zipfile import ZIP_LZMA, ZipFile

os.environ["LCABENCH_HOME"] = str((SCRATCH := Path(tempfile.mkdtemp())) / "home")

import numpy as np
from typer.testing import CliRunner

from lcabench.benchmark import references
from lcabench.benchmark.data.preparation import add_own
from lcabench.benchmark.examples import EXAMPLES
from lcabench.cli import app
from lcabench.server import evaluations, fleet, leases, shipped
from lcabench.workers.jobs import Jobs
from lcabench.workers.processes import Nursery
from lcabench.workers.worker import Worker
from tests.backends import opened
from tests.media import write_image
from tests.serving import API, RESNET, claim, client_for, entry, settle, simulate, submit

HOME, ZERO_GRADIENT = SCRATCH / "home", 1


def measured_entries(service, owner, admin):
    real = submit(owner, RESNET.read_bytes(), name="real")
    with closing(Nursery(service.settings, "cpu", confined=False)) as nursery:
        Worker(service, Jobs(service, nursery)).drain()

    (folder := SCRATCH / "references").mkdir()
    export = folder / "digits-lcanet.json"
    arguments = ["evaluate", EXAMPLES["digits-lcanet"].path, "--track", "digits", "--profile", "smoke"]
    arguments += ["--export", export, "--export-weights", export.with_suffix(".safetensors")]
    assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
    for suffix in (".json", ".safetensors"):
        shutil.copy(export.with_suffix(suffix), folder / f"digits-resnet{suffix}")
    references.FOLDER = folder
    shipped.load_references(service)
    deleted, kept = admin.get(API).json()["submissions"][:2]
    admin.delete(f"{API}/{deleted['id']}").raise_for_status()
    return {"real": real, "reference": kept["id"]}


def extensions(service, owner):
    def extend(source, as_on_its_page=True, **changes):
        details = owner.get(f"{API}/{source}").json()["details"] if as_on_its_page else {}
        answer = owner.post(API, data=details | {"source": source, "profile": "quick"} | changes)
        simulate(service)
        return answer.raise_for_status().json()["id"]

    ids = {name: entry(service, owner, name, 0.6, share_weights="true") for name in ("open", "hidden", "unnamed")}
    ids |= {"noted": entry(service, owner, "noted", 0.6, notes="first")}
    ids |= {f"{name} quick": extend(ids[name]) for name in ("open", "hidden")}
    ids["unnamed quick"] = extend(ids["unnamed"], as_on_its_page=False)
    ids["noted quick"] = extend(ids["noted"], notes="second")
    ids["promoted"] = extend(ids["open"], name="production")
    ids["sent again"] = submit(owner, b"noted 0.6", name="noted", profile="full")
    settle(service, claim(service))
    owner.post(f"{API}/{ids['sent again']}/cancel")
    owner.patch(f"{API}/{ids['hidden quick']}", json={"public": False})
    return ids


def audits(service, owner):
    ids = {"required": submit(owner, b"masked", name="required")}
    simulate(service, symptoms=ZERO_GRADIENT)
    for name in ("requested", "failed audit"):
        ids[name] = entry(service, owner, name, 0.7)
        owner.post(f"{API}/{ids[name]}/audit")
        if name == "requested":
            simulate(service)
    with service.sessions.begin() as session:
        evaluations.fail(session, evaluations.lock(session, ids["failed audit"]), "The process died.", refused=False)
    return ids


def imports(admin, export):
    files = {"file": ("export.json", export)}
    bare = admin.post("/api/v1/imports", files=files, data={"name": "without weights"})
    whole = admin.post("/api/v1/imports", files=files | {"weights": b"masked"}, data={"name": "with weights"})
    return {"without weights": bare.json()["id"], "with weights": whole.json()["id"]}


def own_track(service, owner):
    for number in range(10):
        pixels = np.full((8, 8, 3), 25 * number, np.uint8)
        write_image(SCRATCH / "set" / f"class {number}" / "0.png", pixels)
    track, submission = add_own("mine", SCRATCH / "set").track, submit(owner, b"own", name="own", track="mine")
    while lease := leases.claim(service, fleet.hashes_of([track])):
        settle(service, lease)
    return {"own track": submission}


def snapshots(owner):
    found = {}
    for track, profile in (
        ("digits", "smoke"),
        ("digits", "quick"),
        ("mine", "smoke"),
        ("cifar10", "quick"),
        ("ucf101", "quick"),
    ):
        taken = owner.post("/api/v1/snapshots", json={"track": track, "profile": profile}).json()
        page = owner.get(f"/snapshots/{taken['id']}").text
        cited = re.search(r"protocol <code>(\w+)</code>", page)[1]
        found[taken["id"]] = {
            "board": taken["board"],
            "cited": cited,
            "headings": re.findall(r'<th class="number">(.*?)<', page),
        }
    return found


def main():
    with opened({}) as service:
        owner, admin = client_for(service, "owner"), client_for(service, "admin", admin=True)
        ids = measured_entries(service, owner, admin) | extensions(service, owner) | audits(service, owner)
        exports = {name: owner.get(f"{API}/{ids[name]}/export.json").text for name in ("real", "required")}
        ids |= imports(admin, exports["required"]) | own_track(service, owner)
        ids["running"] = submit(owner, b"running", name="running")
        for _ in range(3):
            settle(service, claim(service))
        ids["queued"] = submit(owner, b"queued", name="queued")
        served = {
            "tokens": {"owner": owner.headers["Authorization"], "admin": admin.headers["Authorization"]},
            "documents": {name: owner.get(f"{API}/{each}").json() for name, each in ids.items()},
            "snapshots": snapshots(owner),
            "exports": exports,
        }
    with closing(sqlite3.connect(HOME / "lcabench.db")) as database:
        database.execute("VACUUM")
    with ZipFile(Path(__file__).with_name("home.zip"), "w", ZIP_LZMA) as archive:
        archive.writestr("served.json", json.dumps(served))
        for file in (HOME / "lcabench.db", *HOME.glob("checkpoints/*/*"), *HOME.glob("data/mine/*")):
            archive.write(file, file.relative_to(HOME))
    shutil.rmtree(SCRATCH)


if __name__ == "__main__":
    main()
