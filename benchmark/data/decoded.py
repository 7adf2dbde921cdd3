"""The cache of a track that is decoded from image or video files.

A split is two files: `.pixels`, the samples one after another, and `.index`, a row for each file that gave any.
"""

import math
import re
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.data.files import NPY_ERRORS
from lcabench.benchmark.data.tracks import Split, Track, cache_file, damaged, not_installed

INDEX = np.dtype([("label", "<i8"), ("samples", "<i8"), ("unit", "<i8")])  # files of one unit are not independent
FILE_NAME = re.compile(r"(test|train)-[0-9a-f]{16}\.\w+|\.draft-.*")

Index = NDArray[np.void]


def holds_test_set(track: Track) -> bool:
    return bool(track.edition) and cache_file(track, "test", "pixels").is_file()


def load(track: Track, split: Split) -> tuple[NDArray[np.uint8], Index]:
    if split == "train" and not cache_file(track, split, "index").is_file():
        from lcabench.benchmark.data.caching import decode_training_set  # it loads FFmpeg

        decode_training_set(track)
    path = cache_file(track, split, "pixels")
    if not path.is_file():
        raise not_installed(track)
    files = index(track, split)
    shape = (int(files["samples"].sum()), *track.shape)
    if path.stat().st_size != math.prod(shape):
        raise damaged(path.parent)
    return np.asarray(np.memmap(path, np.uint8, "r", shape=shape)), files


def index(track: Track, split: Split = "test") -> Index:
    path = cache_file(track, split, "index")
    try:
        return _read_index(path, path.stat().st_mtime_ns)
    except (FileNotFoundError, EOFError, *NPY_ERRORS) as error:
        raise damaged(path.parent) from error


@lru_cache(maxsize=64)
def _read_index(path: Path, version: int) -> Index:
    files: Index = np.load(path)
    return files
