"""The package as users install it, away from the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from contextlib import closing
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.serving import API, Served

CHECKOUT = Path(__file__).parents[1]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture
def repository(tmp_path):
    """The working tree as a fresh git repository."""
    if not (shutil.which("git") and (CHECKOUT / ".git").exists()):
        pytest.skip("needs a git checkout")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT).splitlines():
        if (CHECKOUT / name).exists():
            (copy := tmp_path / "repository" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy, follow_symlinks=False)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        run("git", *command, cwd=tmp_path / "repository")
    return tmp_path / "repository"


def install(requirement, folder):
    """Into an environment of its own, which borrows only the dependencies from ours."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    pip = (sys.executable, "-m", "pip", "--python", folder / "bin" / "python")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run(*pip, "install", "--no-deps", "--no-build-isolation", "--ignore-installed", requirement)
    return {path.relative_to(packages): path.read_bytes() for path in packages.glob("lcabench/**/*") if is_source(path)}


def is_source(path):
    return path.is_file() and path.suffix != ".pyc"


def test_the_lock_pins_every_requirement_within_its_range():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    lines = (CHECKOUT / "constraints.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]  # an index or a path would not parse
    versions = {pin.name: str(pin.specifier).removeprefix("==") for pin in pins}
    for wanted in map(Requirement, sum(project["optional-dependencies"].values(), project["dependencies"])):
        version = versions.get(canonicalize_name(wanted.name))
        assert version, f"Run `make lock`, which adds {wanted}."
        assert version in wanted.specifier, f"Run `make lock`: {version} is outside {wanted}."


def test_a_library_that_writes_to_the_home_on_import_gets_a_home_of_its_own():
    import art

    assert Path.home().name.startswith("home-")
    assert Path(art.config.ART_DATA_PATH).is_relative_to(Path.home())


@pytest.mark.slow
def test_a_wheel_and_a_git_url_install_the_same_files_and_run_the_main_job(repository, tmp_path):
    from_git = install(f"git+{repository.as_uri()}", tmp_path / "from-git")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", repository)
    assert install(next((tmp_path / "dist").glob("*.whl")), tmp_path / "from-wheel") == from_git
    shutil.rmtree(repository)

    (tmp_path / "benchmark.py").write_text("raise SystemExit('a file of the user was imported')")
    with closing(Served(tmp_path, command=[tmp_path / "from-wheel" / "bin" / "lcabench"])) as served:
        served.start().cancel_examples()
        submission = served.http.post(API, data={"example": "digits-resnet", "profile": "smoke"}).json()["id"]
        assert served.finished(submission)["status"] == "done"
        assert "digits-resnet" in served.http.get("/").text
        assert served.http.get("/static/plots.js").is_success
        assert str(tmp_path / "from-wheel") in json.dumps([process.cmdline() for process in served.family()])
