"""Install and load the tracks' datasets.

A split of CIFAR-10 or the digits is one array of records, each a label byte followed by the pixels, as in CIFAR-10's
binary release. The other tracks are decoded from image or video files, and `decoded.py` keeps them.
"""

import hashlib
import math
import re
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lcabench.benchmark.data import cifar10, decoded, digits
from lcabench.benchmark.data.files import NPY_ERRORS, data_folder, replacing
from lcabench.benchmark.data.tracks import CIFAR10, DIGITS, FIXED, NAME, Split, Track, not_installed, spelled
from lcabench.benchmark.errors import InputError, MissingDataError
from lcabench.benchmark.runtime.home import make_folder
from lcabench.benchmark.runtime.progress import progress_bar

# SHA-256 of the records, so the same whatever form the data arrived in.
DIGESTS = {
    ("cifar10", "test"): "8e2eb146ae340b09e24670f29cabc6326dba54da8789dab6768acf480273f65b",
    ("cifar10", "train"): "a0181da372c0d63a5920fdbea2ec3f83ecbc552d378218e1cb473cf634941a3b",
    ("digits", "test"): "8a8aa883e8297fa13856b079b446e7d0ebd4fa76d08461be2a3dab8f4118cc5f",
    ("digits", "train"): "b47c89695cc88786c146270acfd4079027137e640e567cf46bd7e5609b3c88d4",
}
OUR_RELEASE_FILES = re.compile(r"(test|train)\.npy|current|lock|[0-9a-f]{64}|\.draft-.*")  # CIFAR-10-C's too


@dataclass(frozen=True, eq=False)
class Dataset:
    track: Track
    images: NDArray[np.uint8]  # (N, *track.shape)
    labels: NDArray[np.int64]
    videos: NDArray[np.int64] | None = None  # for each clip, the number of its video; a video's clips are adjacent

    def __len__(self) -> int:
        return len(self.labels)

    def pixels(self, indices: ArrayLike | slice) -> NDArray[np.float32]:
        """The chosen images, scaled to [0, 1]."""
        chosen = indices if isinstance(indices, slice) else np.asarray(indices, np.intp)
        return np.divide(self.images[chosen], 255, dtype=np.float32, order="C")


def digest(track: Track) -> str:
    """What identifies the track's test set, installed or not."""
    if track.name in FIXED:
        return DIGESTS[track.name, "test"]
    return track.edition.digest if track.edition else hashlib.sha256(track.name.encode()).hexdigest()


def installed(track: Track) -> bool:
    if track.name not in FIXED:
        return decoded.holds_test_set(track)
    return track == DIGITS or _path(track, "test").is_file()


def load(track: Track, split: Split = "test") -> Dataset:
    """Nothing is copied into memory. A training split of image or video files is decoded on its first use."""
    if track.name not in FIXED:
        images, files = decoded.load(track, split)
        videos = np.repeat(np.arange(len(files)), files["samples"])
        return Dataset(track, images, files["label"][videos], videos if track.video else None)
    path = _path(track, split)
    if track == DIGITS and not path.is_file():
        _install(track, digits.read(), "scikit-learn's copy")
    if not path.is_file():
        raise MissingDataError(
            f"The {track.title} {split} set is not installed. Run `lcabench data add {track.name}` to download it, "
            f"or `lcabench data add {track.name} PATH` with a copy of the official release."
        )
    try:
        records = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except NPY_ERRORS:
        records = np.empty(0, np.uint8)
    is_laid_out = records.dtype == np.uint8 and records.shape[1:] == (1 + math.prod(track.shape),)
    if not is_laid_out or _sha256(records) != DIGESTS[track.name, split]:
        raise MissingDataError(f"{path} is damaged. Delete it and run `lcabench data add {track.name}` again.")
    images = records[:, 1:].reshape(-1, *track.shape)
    return Dataset(track, images, records[:, 0].astype(np.int64))


def ensure(track: Track, split: Split = "test") -> Dataset:
    """Like `load`, but downloads the dataset on first use, with a progress bar."""
    if track == CIFAR10 and not _path(track, split).is_file():
        download_with_bar(track)
    return load(track, split)


def add(track: Track, path: Path) -> list[Split]:
    """Install CIFAR-10 from a copy of its official release, and return the splits found there."""
    if track != CIFAR10:
        raise InputError(f"The {track.name} track comes with lcabench and needs no files.")
    return _install(track, cifar10.read(Path(path).expanduser()), str(path))


def download(track: Track, progress: Callable[[int, int], None] | None = None) -> list[Split]:
    """Fetch and install the official release. `progress` receives the bytes done and the total."""
    if track == DIGITS:
        return _install(track, digits.read(), "scikit-learn's copy")
    if track != CIFAR10:
        raise not_installed(track)
    from lcabench.benchmark.data.download import fetch

    with tempfile.TemporaryDirectory(dir=make_folder(data_folder()), prefix=".download-") as folder:
        return add(track, fetch(track, cifar10.URL, cifar10.CHECKSUM, Path(folder), progress))


def download_with_bar(track: Track) -> list[Split]:
    with progress_bar(f"Downloading {track.title}", show=track == CIFAR10) as report:
        return download(track, report)


def remove(name: str) -> None:
    """Delete what is installed under this name, even if it is damaged. People also keep their originals there."""
    name = spelled(name)
    if not NAME.fullmatch(name) or not (folder := data_folder() / name).is_dir():
        raise InputError(f"No dataset is installed as {name!r}. `lcabench data list` shows those that are.")
    if name in FIXED:
        _removal_mark(name).touch()
    if folder.is_symlink():  # to a copy that other machines may use
        folder.unlink()
        return
    (folder / "track.json").unlink(missing_ok=True)  # first, so that a running service sees all of it or nothing
    for path in folder.iterdir():
        if (OUR_RELEASE_FILES if name in (*FIXED, "cifar10c") else decoded.FILE_NAME).fullmatch(path.name):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    if not any(folder.iterdir()):
        folder.rmdir()


def removed_at(track: Track) -> float:
    """When a track that can be downloaded was removed, or 0: a server may do without it from the start."""
    mark = _removal_mark(track.name)
    return mark.stat().st_mtime if mark.is_file() and not installed(track) else 0


def _removal_mark(name: str) -> Path:
    return data_folder() / f".{name}.removed"


def _install(track: Track, splits: dict[Split, NDArray[np.uint8]], origin: str) -> list[Split]:
    for split, records in splits.items():
        if _sha256(records) != DIGESTS[track.name, split]:
            raise InputError(
                f"The {split} images or labels in {origin} differ from the official {track.title} {split} set: "
                "they were altered, reordered or come from another split. Use an unchanged copy."
            )
    make_folder(data_folder())
    for split, records in splits.items():
        with replacing(_path(track, split)) as draft, draft.open("wb") as file:
            np.save(file, records)
    return list(splits)


def _path(track: Track, split: Split) -> Path:
    return data_folder() / track.name / f"{split}.npy"


def _sha256(records: NDArray[np.uint8]) -> str:
    return hashlib.sha256(np.ascontiguousarray(records).data).hexdigest()
