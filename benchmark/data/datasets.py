"""Install, load and remove any track's dataset, by asking its `Source`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lcabench.benchmark.data import built_in
from lcabench.benchmark.data.download import ByteReport
from lcabench.benchmark.data.files import data_folder
from lcabench.benchmark.data.records import removal_mark
from lcabench.benchmark.data.source import Added, AddOptions, Source
from lcabench.benchmark.data.tracks import BUILT_IN, NAME, Split, Track, get_track, spelled
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.runtime.progress import progress_bar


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


def source_of(name: str) -> Source:
    if name in BUILT_IN:
        return built_in.source(name)
    from lcabench.benchmark.data.preparation import OwnSource  # it needs Pillow, which a pipeline's client lacks

    return OwnSource(name)


def digest(track: Track) -> str:
    """What identifies the track's test set, installed or not."""
    return source_of(track.name).digest(track)


def installed(track: Track) -> bool:
    return source_of(track.name).holds(track, "test")


def load(track: Track, split: Split = "test") -> Dataset:
    """Map a split into memory without copying it. A training split of files is decoded on its first use."""
    return Dataset(track, *source_of(track.name).load(track, split))


def ensure(track: Track, split: Split = "test") -> Dataset:
    """Like `load`, but downloads the dataset on first use, with a progress bar."""
    source = source_of(track.name)
    if source.archive and not source.holds(track, split):
        with progress_bar(f"Downloading {track.title}") as report:
            download(track, report)
        track = get_track(track.name)
    return load(track, split)


def add(track: Track, path: Path, options: AddOptions | None = None) -> Added:
    """Install a track from a copy of its files."""
    return source_of(track.name).add(Path(path).expanduser(), options or AddOptions())


def download(track: Track, progress: ByteReport | None = None) -> None:
    """Fetch and install the official release. Several threads or processes may ask at once, and one fetches it."""
    source_of(track.name).download(progress or (lambda done, total: None), AddOptions())


def remove(name: str) -> None:
    """Delete what is installed under this name, even if it is damaged."""
    name = spelled(name)
    if not NAME.fullmatch(name) or not (data_folder() / name).is_dir():
        raise InputError(f"No dataset is installed as {name!r}. `lcabench data list` shows those that are.")
    source_of(name).remove()


def removed_at(track: Track) -> float:
    """When a track that can be downloaded was removed, or 0. A server may do without it from the start."""
    mark = removal_mark(track.name)
    return mark.stat().st_mtime if mark.is_file() and not installed(track) else 0
