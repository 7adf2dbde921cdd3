"""Fetch a dataset's official archive."""

from collections.abc import Callable
from pathlib import Path

import pooch

from lcabench.benchmark.data.tracks import Track
from lcabench.benchmark.errors import MissingDataError

TIMEOUT_SECONDS = (5, 30)  # to connect, and between bytes


class _Progress:
    """The part of tqdm's interface that pooch drives."""

    def __init__(self, report: Callable[[int, int], None]) -> None:
        self.report, self.done, self.total = report, 0, 0

    def update(self, size: int) -> None:
        self.done += size
        self.report(min(self.done, self.total), self.total)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        pass


def fetch(track: Track, url: str, checksum: str, folder: Path, progress: Callable[[int, int], None] | None) -> Path:
    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(
        progressbar=_Progress(progress) if progress else False, chunk_size=2**18, timeout=TIMEOUT_SECONDS
    )
    try:
        return Path(pooch.retrieve(url, checksum, path=folder, downloader=downloader))
    except (OSError, ValueError) as error:
        raise MissingDataError(
            f"Could not download {track.title}: {_cause(error)}. Get {url} another way, "
            f"then run `lcabench data add {track.name} PATH`."
        ) from error


def _cause(error: Exception) -> str:
    if not isinstance(error, OSError):
        return "the file that arrived has the wrong checksum"
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code}"
    return error.strerror or "the server cannot be reached, or the connection broke"
