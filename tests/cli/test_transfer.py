"""`export`, `import` and `verify`, run in this process against a real server."""

import json
import shutil
from contextlib import closing

import pytest
from typer.testing import CliRunner

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.evaluation import local
from lcabench.benchmark.pretrained import references
from lcabench.benchmark.pretrained.examples import EXAMPLES
from lcabench.cli import app
from tests.serving import API, RESNET, Served

QUICKLY = ("--samples", 2, "--only", "clean,corruption")


def run(*arguments, **environment):
    return CliRunner().invoke(app, list(map(str, arguments)), env=environment, catch_exceptions=False)


def test_an_entry_is_imported_exported_and_verified(exported, tmp_path):
    with closing(Served(tmp_path, {"examples": False})) as served:
        served.start("--workers", "0")
        assert served.http.get(API).json()["total"] == 0
        nobody = {"LCABENCH_URL": served.url}
        member = nobody | {"LCABENCH_TOKEN": served.environment["LCABENCH_TOKEN"]}
        admin = nobody | {"LCABENCH_TOKEN": served.run("user", "token", "admin").stdout}
        with pytest.raises(InputError, match="Only an administrator"):
            run("import", exported, **member)
        entry = run("import", exported, "--weights", exported.with_suffix(".safetensors"), **admin).stdout.strip()

        assert run("verify", entry, *QUICKLY, **admin).exit_code == 0
        with pytest.raises(InputError, match="does not share its weights"):
            run("verify", entry, **nobody)
        run("export", entry, copy := tmp_path / "copy.json", "--weights", tmp_path / "copy.safetensors", **admin)
    assert "54 of 54" in run("verify", copy, *QUICKLY).stdout
    swapped = run("verify", copy, "--weights", RESNET, "--json")
    assert (swapped.exit_code, json.loads(swapped.stdout)["confirmed"]) == (1, False)


@pytest.mark.parametrize("arguments", [(), ("--all",), ("digits-lcanet",)])
def test_references_are_verified_with_no_service(exported, monkeypatch, arguments):
    monkeypatch.setattr(references, "FOLDER", exported.parent)
    outcome = run("verify", *arguments, *QUICKLY, "--json")
    (entry,) = json.loads(outcome.stdout)["entries"]
    assert (outcome.exit_code, entry["confirmed"], entry["samples"]) == (0, True, 2)


def test_an_export_never_replaces_the_model():
    with pytest.raises(InputError, match="named twice"):
        run("evaluate", RESNET, "--export", "result.json", "--export-weights", RESNET)


def test_an_export_holds_the_weights_that_were_evaluated(tmp_path, monkeypatch):
    def while_training_goes_on(*arguments, **options):
        shutil.copyfile(EXAMPLES["digits-lcanet"].path, model)
        return evaluate(*arguments, **options)

    model, evaluate = shutil.copyfile(RESNET, tmp_path / "latest.safetensors"), local.evaluate
    monkeypatch.setattr(local, "evaluate", while_training_goes_on)
    files = ("--export", tmp_path / "entry.json", "--export-weights", tmp_path / "entry.safetensors")
    run("evaluate", model, "--track", "digits", "--samples", 2, "--only", "clean", *files)
    assert run("verify", tmp_path / "entry.json").exit_code == 0
