"""The files that keep a track's decoded samples.

A split has `.pixels`, its samples one after another, `.index`, a row for each image or video that gave any, and
`.omitted`, a line for each file that was left out.
"""

import math
import shutil
import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.data.files import NPY_ERRORS, replacing
from lcabench.benchmark.data.listing import Omission, printable
from lcabench.benchmark.data.tracks import Split, Track, cache_file, damaged, not_installed

INDEX = np.dtype([("label", "<i8"), ("samples", "<i8"), ("unit", "<i8")])  # files of one unit are not independent
FILE_NAME = r"(test|train)-[0-9a-f]{16}\.\w+"
NAMED_OMISSIONS = 10  # for each reason

Index = NDArray[np.void]


def load(track: Track, split: Split) -> tuple[NDArray[np.uint8], Index]:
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
def _read_index(path: Path, modified: int) -> Index:
    files: Index = np.load(path)
    return files


def store(track: Track, split: Split, pixels: Path, files: Index, omissions: Sequence[Omission]) -> None:
    """The index is written last, because it marks the split as whole."""
    with replacing(cache_file(track, split, "pixels")) as draft:
        shutil.move(pixels, draft)
    lines = (f"{printable(path)}\t{printable(reason)}\n" for path, reason in omissions)
    cache_file(track, split, "omitted").write_bytes("".join(lines).encode())
    with replacing(cache_file(track, split, "index")) as draft, draft.open("wb") as file:
        np.save(file, files)


def report_omissions(track: Track, split: Split) -> None:
    by_reason = defaultdict(list)
    for line in (omitted := cache_file(track, split, "omitted")).read_bytes().splitlines():
        path, _, reason = line.decode().partition("\t")
        kind, _, detail = reason.partition(": ")
        by_reason[kind].append(f"{path} ({detail})" if detail else path)
    for kind, names in by_reason.items():
        print(f"Left out of the {split} set, {kind}: {len(names):,}", file=sys.stderr)
        for name in names[:NAMED_OMISSIONS]:
            print(f"  {name}", file=sys.stderr)
        if len(names) > NAMED_OMISSIONS:
            print(f"  and {len(names) - NAMED_OMISSIONS:,} more, named in {omitted}", file=sys.stderr)
