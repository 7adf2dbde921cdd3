"""The pipelines in the docs, run as written but for the track and the size of the job."""

import re
import shutil
import subprocess
import sys
from contextlib import closing
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.serving import RESNET, Served


def blocks_of(page):
    return re.findall(r"```\w+\n(.*?)```", (Path(__file__).parents[2] / "docs" / page).read_text("utf-8"), re.DOTALL)


BLOCKS = blocks_of("ci.md")
GITHUB = [step["run"] for step in yaml.safe_load(BLOCKS[-3])["jobs"]["gate"]["steps"] if "run" in step]
GITLAB = yaml.safe_load(BLOCKS[-2])["robustness"]["script"]


def with_dependencies(name):
    needed = (Requirement(each) for each in requires(name) or ())
    names = (each.name for each in needed if not each.marker or each.marker.evaluate({"extra": ""}))
    return {canonicalize_name(name)}.union(*map(with_dependencies, names))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with closing(Served(tmp_path_factory.mktemp("pipelines"))) as served:
        served.start().cancel_examples()
        shutil.copy(RESNET, served.folder / "model.pt")
        served.run("submit", "model.pt", "--track", "digits", "--profile", "smoke", "--name", "production", "--wait")
        yield served


def shell(served, script):
    variables = {"GITHUB_SHA": "abc", "CI_COMMIT_SHA": "def", "GITHUB_STEP_SUMMARY": "gate.md"}
    subprocess.run(["bash", "-ec", script], cwd=served.folder, env=served.environment | variables, check=True)


@pytest.mark.parametrize(("lines", "report"), [(GITHUB, "gate.md"), (GITLAB, "gate.xml")], ids=["GitHub", "GitLab"])
def test_a_job_needs_only_the_packages_that_it_installs(served, lines, report):
    install, *steps = lines
    installed = {"lcabench"}.union(*map(with_dependencies, install.rpartition("pip install ")[2].split()))
    absent = [
        name
        for name, owners in packages_distributions().items()
        if installed.isdisjoint(map(canonicalize_name, owners))
    ]
    client = f"import sys; sys.modules.update(dict.fromkeys({absent})); from lcabench.cli import main; main()"
    (served.folder / "client.py").write_text(client)
    script = "\n".join(steps).replace("--private", "--private --profile smoke --track digits")
    shell(served, f'lcabench() {{ "{sys.executable}" -P client.py "$@"; }}\n{script}')
    assert "pgd" in (served.folder / report).read_text(encoding="utf-8")


def test_the_curl_script(served):
    if not shutil.which("jq"):
        pytest.skip("needs jq")
    script = BLOCKS[-1].replace("profile=full", "profile=smoke -F track=digits").replace("sleep 5", "sleep 0.2")
    shell(served, script)
    with pytest.raises(subprocess.CalledProcessError):
        shell(served, script.replace("0.30", "0.99"))


@pytest.mark.slow
def test_the_walk_from_a_dictionary_to_a_gate(served):
    script = blocks_of("models.md")[0]
    for written, run in {
        "lca-dictionary": "digits-dictionary --updates 30",
        "lcanet-0.5": "digits-lcanet --epochs 3",
        "--name production": "--name first --track digits",
        "--name candidate": "--name second --track digits",
        "--baseline production": "--baseline first",
        "track=cifar10": "track=digits",
    }.items():
        assert written in script
        script = script.replace(written, run)
    shell(served, f'lcabench() {{ "{sys.executable}" -P -m lcabench.cli "$@"; }}\n{script}')
    assert "first" in (served.folder / "board.tex").read_text(encoding="utf-8")
    assert (served.folder / "dictionary.png").stat().st_size
