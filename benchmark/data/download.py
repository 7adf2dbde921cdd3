"""Download a dataset's official archive, going on from where an earlier attempt stopped."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from lcabench.benchmark.data.files import data_folder, writing
from lcabench.benchmark.data.tracks import Track
from lcabench.benchmark.errors import MissingDataError
from lcabench.benchmark.runtime.home import make_folder

CONNECT_SECONDS = 5
SILENCE_SECONDS = 30
RETRY_SECONDS = (1, 5, 15)  # the pauses between attempts that bring nothing new
WAITING_REPORT_SECONDS = 1

ByteReport = Callable[[int, int], None]  # receives the bytes done and the total, or two zeros while that is unknown


class Archive(NamedTuple):
    url: str
    md5: str


class _TransferError(Exception):
    """Its message says why an attempt ended early."""


@contextmanager
def turn_to_download(name: str, progress: ByteReport) -> Iterator[None]:
    """Let one process download at a time. The others keep calling `progress`, which may raise to stop the wait."""
    with writing():
        lock = FileLock(make_folder(data_folder()) / f".{name}.download-lock")
        while not lock.is_locked:
            try:
                lock.acquire(WAITING_REPORT_SECONDS)
            except Timeout:
                progress(0, 0)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def fetched(track: Track, archive: Archive, progress: ByteReport) -> Iterator[Path]:
    """The verified archive, which is deleted once the block succeeds. Until then, what has arrived is kept."""
    path = data_folder() / f".{track.name}.download"
    try:
        with writing():
            # What an earlier run left may be damaged, so a wrong checksum then earns one fresh start.
            for _ in range(2 if _size(path) else 1):
                _complete(archive.url, path, progress)
                if _md5(path) == archive.md5:
                    break
                path.unlink()
            else:
                raise _TransferError("the file that arrived has the wrong checksum")
    except _TransferError as error:
        kept = "What has arrived is kept for the next attempt. " if _size(path) else ""
        raise MissingDataError(
            f"Could not download {track.title}: {error}. {kept}You can also get {archive.url} another way, "
            f"then run `lcabench data add {track.name} PATH`."
        ) from error
    yield path
    path.unlink()


def _complete(url: str, path: Path, progress: ByteReport) -> None:
    """Try again for as long as attempts get further. Without any first byte, there is probably no network."""
    furthest = _size(path)
    pauses: Iterator[int] = iter(())
    while True:
        try:
            return _append_rest(url, path, progress)
        except _TransferError:
            if _size(path) > furthest:
                furthest, pauses = _size(path), iter(RETRY_SECONDS)
            if (pause := next(pauses, None)) is None:
                raise
            time.sleep(pause)


def _append_rest(url: str, path: Path, progress: ByteReport) -> None:
    import httpx  # slow to import

    headers = {"Range": f"bytes={_size(path)}-", "Accept-Encoding": "identity"}
    timeout = httpx.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS)
    try:
        with httpx.stream("GET", url, headers=headers, timeout=timeout, follow_redirects=True) as response:
            if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and _size(path):
                return  # nothing is left to send
            if not response.is_success:
                raise _TransferError(f"the server answered {response.status_code}")
            with path.open("ab" if response.status_code == HTTPStatus.PARTIAL_CONTENT else "wb") as file:
                length = response.headers.get("Content-Length")
                total = file.tell() + int(length) if length else 0
                for chunk in response.iter_raw():
                    file.write(chunk)
                    progress(min(file.tell(), total), total)
    except httpx.RequestError as error:
        raise _TransferError("the server cannot be reached, or the connection broke") from error


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
