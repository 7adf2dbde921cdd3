import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.preparation import add_own
from lcabench.benchmark.data.tracks import all_tracks, get_track
from lcabench.benchmark.errors import MissingDataError
from tests.media import write_image

pytestmark = pytest.mark.usefixtures("empty_home")

# `cache/` is what lcabench 0.3.0 made of `files/`.
RELEASE_030 = Path(__file__).parent / "track_from_0.3.0"

HELD_WHILE_DECODING = """
import sys, time
from lcabench.benchmark.data import media, preparation
def hold(*arguments):
    print("decoding", flush=True)
    time.sleep(60)
media.fit = hold
preparation.add_own("killed", sys.argv[1])
"""


def test_a_cache_without_a_version_opens_and_keeps_its_digest(empty_home):
    shutil.copytree(RELEASE_030 / "cache", empty_home / "data/old")
    old = datasets.load(get_track("old"))
    assert (old.labels.tolist(), old.images[:, 0, 0, 0].tolist()) == ([0, 1], [10, 200])
    datasets.remove("old")
    assert add_own("old", RELEASE_030 / "files").track == old.track


def test_a_newer_cache_is_refused_by_name(empty_home):
    add_own("set", RELEASE_030 / "files")
    description = json.loads((path := empty_home / "data/set/track.json").read_text())
    assert description["version"] == 1
    path.write_text(json.dumps(description | {"version": 2, "novelty": 1}))
    for use in (lambda: get_track("set"), lambda: add_own("set", RELEASE_030 / "files", may_replace=True)):
        with pytest.raises(MissingDataError, match=r"version 2.*Upgrade lcabench"):
            use()
    assert "set" not in all_tracks()


def test_a_kill_leaves_no_process_and_the_next_add_clears_its_drafts(tmp_path, empty_home):
    for number in range(40):
        write_image(tmp_path / f"set/{number % 2}/{number}.png", np.zeros((8, 8), np.uint8))
    command = [sys.executable, "-c", HELD_WHILE_DECODING, tmp_path / "set"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as adding:
        try:
            assert adding.stdout.readline().startswith(b"decoding")
            assert psutil.Process(adding.pid).children(recursive=True) == []
            add_own("other", RELEASE_030 / "files")
            assert list(empty_home.rglob("*draft*")), "the drafts of a running process must stay"
        finally:
            adding.kill()
    (empty_home / "data/killed/.draft-abc").mkdir(parents=True)
    add_own("other", RELEASE_030 / "files")
    assert not list(empty_home.rglob("*draft*"))
    assert "killed" not in all_tracks()
