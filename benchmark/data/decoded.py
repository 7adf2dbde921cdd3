"""The cache of a track that is decoded from image or video files.

A split is two files: `.pixels`, the samples one after another, and `.index`, a row for each file that gave any.
Their names hold a digest, so a reader never pairs one edition's description with another's pixels.
"""

import math
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.data.files import NPY_ERRORS, data_folder
from lcabench.benchmark.data.tracks import BUILT_IN, Split, Track
from lcabench.benchmark.errors import MissingDataError

INDEX = np.dtype([("label", "<i8"), ("samples", "<i8"), ("unit", "<i8")])  # files of one unit are not independent

Index = NDArray[np.void]


def holds_test_set(track: Track) -> bool:
    return bool(track.edition) and stem(track, "test").with_suffix(".pixels").is_file()


def load(track: Track, split: Split) -> tuple[NDArray[np.uint8], Index]:
    if split == "train" and track.edition and not stem(track, split).with_suffix(".index").is_file():
        from lcabench.benchmark.data.preparation import decode_training_set  # it loads FFmpeg

        decode_training_set(track)
    path = stem(track, split).with_suffix(".pixels")
    if not path.is_file():
        raise not_installed(track)
    files = index(track, split)
    shape = (int(files["samples"].sum()), *track.shape)
    if path.stat().st_size != math.prod(shape):
        raise _damaged(path)
    return np.asarray(np.memmap(path, np.uint8, "r", shape=shape)), files


def index(track: Track, split: Split = "test") -> Index:
    path = stem(track, split).with_suffix(".index")
    try:
        return _read_index(path, path.stat().st_mtime_ns)
    except (FileNotFoundError, EOFError, *NPY_ERRORS) as error:
        raise _damaged(path) from error


def stem(track: Track, split: Split) -> Path:
    if not track.edition:
        raise not_installed(track)
    return data_folder() / track.name / f"{split}-{track.edition.digest[:16]}"


def not_installed(track: Track) -> MissingDataError:
    what = "the official videos and split lists" if track.name in BUILT_IN else "its files"
    return MissingDataError(
        f"{track.title} is not installed. Run `lcabench data add {track.name} PATH` on a folder with {what}."
    )


@lru_cache(maxsize=64)
def _read_index(path: Path, version: int) -> Index:
    files: Index = np.load(path)
    return files


def _damaged(path: Path) -> MissingDataError:
    return MissingDataError(f"{path} is damaged. Run `lcabench data remove {path.parent.name}`, and add it again.")
