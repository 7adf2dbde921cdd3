"""What every dataset must say about itself: how it is obtained, identified, loaded and removed."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.data.download import Archive, ByteReport, fetched, turn_to_download
from lcabench.benchmark.data.tracks import Split, Track, get_track
from lcabench.benchmark.errors import MissingDataError


@dataclass(frozen=True)
class AddOptions:
    """The options of `lcabench data add`."""

    split: int | None = None
    size: int | None = None
    resize: int | None = None
    white: int | None = None
    label_column: str | None = None
    as_classes: bool = False
    ids: Path | None = None
    train_clips: int | None = None
    replace: bool = False


class Added(NamedTuple):
    track: Track
    notes: list[str]  # sentences for the user about what was found and done


class SplitArrays(NamedTuple):
    images: NDArray[np.uint8]
    labels: NDArray[np.int64]
    videos: NDArray[np.int64] | None = None


class Source(ABC):
    archive: Archive | None = None  # where the dataset can be downloaded
    options: tuple[str, ...] = ()  # the `AddOptions` that apply, besides `replace`

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def add(self, path: Path, options: AddOptions) -> Added: ...

    @abstractmethod
    def digest(self, track: Track) -> str: ...

    @abstractmethod
    def holds(self, track: Track, split: Split) -> bool: ...

    @abstractmethod
    def load(self, track: Track, split: Split) -> SplitArrays: ...

    @abstractmethod
    def remove(self) -> None: ...

    def download(self, progress: ByteReport, options: AddOptions) -> None:
        if not self.archive:
            raise MissingDataError(
                f"{get_track(self.name).title} cannot be downloaded. Run `lcabench data add {self.name} PATH`."
            )
        with turn_to_download(self.name, progress):
            track = get_track(self.name)  # another process may have installed it meanwhile
            if options.replace or not (self.holds(track, "test") and self.holds(track, "train")):
                with fetched(track, self.archive, progress) as path:
                    self.add(path, options)
