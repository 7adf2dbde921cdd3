"""A tiny video track of drifting stripes, in a home of its own."""

import av
import numpy as np
import pytest

from lcabench.benchmark.data import datasets, preparation

SIDE = 16
DRIFTS = {"down": (1, 0), "left": (0, -1), "right": (0, 1)}


def write_video(path, drift, frames, random):
    time, rows, columns = np.mgrid[:frames, :SIDE, :SIDE][..., None]
    phase = random.uniform(0.4, 1.2) * (drift[0] * rows + drift[1] * columns - time) + random.uniform(0, 6)
    colour, contrast = random.uniform(70, 160, 3), random.uniform(20, 70, 3)
    pixels = (colour + contrast * np.sin(phase) + random.normal(0, 8, phase.shape)).clip(0, 255).astype(np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as file:
        stream = file.add_stream("ffv1", rate=25, width=SIDE, height=SIDE, pix_fmt="bgr0")
        for frame in (*(av.VideoFrame.from_ndarray(each, "rgb24") for each in pixels), None):
            file.mux(stream.encode(frame))


def add_track(name, folder, test_videos=1, train_frames=24, classes=tuple(DRIFTS), seed=0):
    """Each class has one training video."""
    for split, count, frames, own_seed in (("test", test_videos, 12, 0), ("train", 1, train_frames, seed + 1)):
        random = np.random.default_rng(own_seed)
        for label in classes:
            for number in range(count):
                write_video(folder / split / label / f"{number}.avi", DRIFTS[label], frames, random)
    return preparation.add_own(name, folder, SIDE, may_replace=True).track


@pytest.fixture(scope="module")
def stripes(tmp_path_factory):
    """The test set of the track `stripes`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LCABENCH_HOME", str(tmp_path_factory.mktemp("home")))
        yield datasets.load(add_track("stripes", tmp_path_factory.mktemp("stripes"), test_videos=16))
