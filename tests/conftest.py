import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared"
NO_SHARED = "needs the reference data and checkpoints in ../shared"
EXCUSES = ("needs a CUDA GPU", *([] if SHARED.is_dir() else [NO_SHARED]))

pytest_plugins = ["tests.backends", "tests.serving"]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that lacks anything but a GPU or ../shared")


def pytest_configure(config):
    """Give each test process an empty home, before any test module is imported.

    Some libraries, such as ART, write their settings there on first import, and fail if two processes do so at once.
    """
    home, patch = tempfile.TemporaryDirectory(prefix="home-", ignore_cleanup_errors=True), pytest.MonkeyPatch()
    config.add_cleanup(home.cleanup)
    config.add_cleanup(patch.undo)
    patch.setenv("HOME", home.name)
    for kind in ("CACHE", "CONFIG", "DATA", "STATE"):
        patch.delenv(f"XDG_{kind}_HOME", raising=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    is_forbidden = report.skipped and item.config.getoption("--no-skips")
    if is_forbidden and not any(excuse in str(report.longrepr) for excuse in EXCUSES):
        report.outcome, report.longrepr = "failed", f"{report.longrepr[-1]}, which --no-skips forbids"
    return report


@pytest.fixture(scope="session", autouse=True)
def session_home(tmp_path_factory):
    """One home for the whole run, so that datasets and kernels are prepared once and the user's own is untouched."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("LCABENCH_")]:
            patch.delenv(name)
        path = tmp_path_factory.mktemp("home")
        patch.setenv("LCABENCH_HOME", str(path))
        yield path


@pytest.fixture
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("LCABENCH_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip(NO_SHARED)
    return SHARED


@pytest.fixture(scope="session")
def cifar10(shared, session_home):
    """The CIFAR-10 test set, installed in the session's home."""
    from lcabench.benchmark.data import datasets
    from lcabench.benchmark.data.tracks import CIFAR10

    datasets.add(CIFAR10, shared / "data" / "cifar10")
    return datasets.load(CIFAR10)


@pytest.fixture(scope="session")
def colours(tmp_path_factory, session_home):
    """An own track of solid-colour videos at 16 pixels, in the session's home. Class i is bright in channel i."""
    from lcabench.benchmark.data import datasets, preparation
    from tests.media import colour_videos

    folder = colour_videos(tmp_path_factory.mktemp("colours"))
    return datasets.load(preparation.add_own("colours", folder, size=16).track)


@pytest.fixture(scope="session")
def digits(session_home):
    from lcabench.benchmark.data import datasets
    from lcabench.benchmark.data.tracks import DIGITS

    return datasets.load(DIGITS)


@pytest.fixture(scope="session")
def digits_resnet(digits):
    from lcabench import load_model
    from lcabench.benchmark.pretrained.examples import EXAMPLES

    return load_model(EXAMPLES["digits-resnet"].path)


@pytest.fixture(scope="session")
def resnet20(shared, cifar10):
    from lcabench import load_model

    return load_model(shared / "checkpoints" / "akamaster_resnet20.th")
