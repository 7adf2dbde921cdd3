"""Keep a dataset that is the same everywhere, and check it against its known SHA-256 on every load.

A split is one array of records. Each is a label byte followed by the pixels, as in CIFAR-10's binary release.
"""

import hashlib
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.data.files import NPY_ERRORS, data_folder, remove_installed, replacing, workspace
from lcabench.benchmark.data.source import Added, Source, SplitArrays
from lcabench.benchmark.data.tracks import Split, Track
from lcabench.benchmark.errors import InputError, MissingDataError

Records = NDArray[np.uint8]


class FixedSource(Source):
    def __init__(self, track: Track, digests: dict[Split, str]) -> None:
        super().__init__(track.name)
        self.track, self.digests = track, digests

    def digest(self, track: Track) -> str:
        return self.digests["test"]

    def holds(self, track: Track, split: Split) -> bool:
        return self.path(split).is_file()

    def load(self, track: Track, split: Split) -> SplitArrays:
        if not (path := self.path(split)).is_file():
            raise MissingDataError(
                f"The {track.title} {split} set is not installed. Run `lcabench data add {track.name}` to download "
                f"it, or `lcabench data add {track.name} PATH` with a copy of the official release."
            )
        try:
            records = np.asarray(np.lib.format.open_memmap(path, mode="r"))
        except NPY_ERRORS:
            records = np.empty(0, np.uint8)
        is_laid_out = records.dtype == np.uint8 and records.shape[1:] == (1 + math.prod(track.shape),)
        if not is_laid_out or records_digest(records) != self.digests[split]:
            raise MissingDataError(f"{path} is damaged. Delete it and run `lcabench data add {track.name}` again.")
        return SplitArrays(records[:, 1:].reshape(-1, *track.shape), records[:, 0].astype(np.int64))

    def remove(self) -> None:
        remove_installed(self.name, r"(test|train)\.npy")
        removal_mark(self.name).touch()

    def install(self, splits: dict[Split, Records], origin: str) -> Added:
        for split, records in splits.items():
            if records_digest(records) != self.digests[split]:
                raise InputError(
                    f"The {split} images or labels in {origin} differ from the official {self.track.title} {split} "
                    "set: they were altered, reordered or come from another split. Use an unchanged copy."
                )
        with workspace(self.name):
            for split, records in splits.items():
                with replacing(self.path(split)) as draft, draft.open("wb") as file:
                    np.save(file, records)
        return Added(self.track, [f"Training set: {len(splits['train']):,} images."] if "train" in splits else [])

    def path(self, split: Split) -> Path:
        return data_folder() / self.name / f"{split}.npy"


def removal_mark(name: str) -> Path:
    return data_folder() / f".{name}.removed"


def records_digest(records: Records) -> str:
    return hashlib.sha256(np.ascontiguousarray(records).data).hexdigest()
