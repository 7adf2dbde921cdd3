import numpy as np
import pytest

from lcabench.benchmark.data import datasets, preparation
from lcabench.benchmark.data.tracks import DIGITS, all_tracks
from lcabench.benchmark.runtime.home import home
from lcabench.server.service import Service
from lcabench.server.settings import Settings
from tests.media import write_image


def test_looking_makes_no_home_and_a_stray_line_end_is_not_part_of_its_name(tmp_path, monkeypatch):
    monkeypatch.setenv("LCABENCH_HOME", f"{tmp_path / 'home'}\r")
    assert home() == tmp_path / "home"
    assert all_tracks()
    assert not home().exists()


@pytest.mark.parametrize(
    "write",
    [
        lambda _: datasets.load(DIGITS),
        lambda folder: preparation.add_own("mine", folder),
        lambda _: Service(Settings()).close(),
    ],
)
def test_a_new_home_is_private(empty_home, tmp_path, write):
    for name in "ab":
        write_image(tmp_path / "set" / name / "0.png", np.zeros((8, 8, 3), np.uint8))
    write(tmp_path / "set")
    assert empty_home.stat().st_mode & 0o777 == 0o700
