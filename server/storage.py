"""Checkpoint files, in a folder or in S3.

An upload is kept until it is inspected, and its converted form under its content hash.
"""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import IO, NamedTuple

import fsspec

CHUNK_BYTES = 2**20
UPLOADS, MODELS = "uploads", "models"
MARK = "database.json"  # says which database the storage belongs to
ENTERED = ".entered"  # ends the name of an empty file beside a model that has been more than a preview

log = logging.getLogger(__name__)


class StorageError(Exception):
    """The storage as a whole cannot be used just now."""


class Fingerprint(NamedTuple):
    sha256: str
    size: int


def upload_name(entry_id: str) -> str:
    return f"{UPLOADS}/{entry_id}"


def companion_name(entry_id: str) -> str:
    """The second file of an ONNX model whose weights are outside its graph."""
    return f"{UPLOADS}/{entry_id}.companion"


def model_name(sha256: str) -> str:
    return f"{MODELS}/{sha256}.safetensors"


def fingerprint(file: IO[bytes]) -> Fingerprint:
    file.seek(0)
    digest = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
    found = Fingerprint(digest.hexdigest(), file.seek(0, os.SEEK_END))
    file.seek(0)
    return found


class Storage:
    def __init__(self, url: str) -> None:
        self._remote = url.startswith("s3://")
        # S3's client would remember listings that other processes have made untrue.
        options = {"use_listings_cache": False} if self._remote else {"auto_mkdir": True}
        self._files, self._root = fsspec.url_to_fs(url, skip_instance_cache=True, **options)

    def write(self, name: str, source: IO[bytes]) -> Fingerprint:
        digest, size = hashlib.sha256(), 0
        with self._reaching(), self._files.open(self._path(name), "wb") as file:
            while chunk := source.read(CHUNK_BYTES):
                digest.update(chunk)
                file.write(chunk)
                size += len(chunk)
        return Fingerprint(digest.hexdigest(), size)

    def replace(self, name: str, source: IO[bytes], draft: str) -> None:
        """Write under the draft's name at first, because another process may be reading the file."""
        try:
            self.write(draft, source)
        except OSError:
            self.delete(draft)
            raise
        self.move(draft, name)

    def move(self, source: str, target: str) -> None:
        with self._reaching():
            self._files.mv(self._path(source), self._path(target))

    def read(self, name: str) -> Iterator[bytes]:
        with self._reaching(), self._files.open(self._path(name), "rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    def has(self, name: str) -> bool:
        with self._reaching():
            return bool(self._files.exists(self._path(name)))

    def has_intact_model(self, sha256: str) -> bool:
        digest = hashlib.sha256()
        with suppress(FileNotFoundError):
            for chunk in self.read(model_name(sha256)):
                digest.update(chunk)
        return digest.hexdigest() == sha256

    def all_names(self) -> set[str]:
        """Of the uploads and the models."""
        return {name for folder in (UPLOADS, MODELS) for name in self.names(folder) if not name.endswith(ENTERED)}

    def names(self, folder: str) -> list[str]:
        with self._reaching():
            return [f"{folder}/{path.rpartition('/')[2]}" for path in self._files.find(self._path(folder))]

    def modified(self, name: str) -> datetime:
        with self._reaching():
            moment: datetime = self._files.modified(self._path(name))
        return moment

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError), self._reaching():
            if self._files.exists(self._path(name)):  # S3 would not say
                self._files.rm_file(self._path(name))
                log.info("Deleted %s from the storage", name)

    def discard_upload(self, entry_id: str) -> None:
        with suppress(StorageError):  # the sweeper will find them
            self.delete(upload_name(entry_id))
            self.delete(companion_name(entry_id))

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # S3's client has no one base for its errors
            if self._remote and not isinstance(error, FileNotFoundError):
                raise StorageError(f"{type(error).__name__}: {error}") from error
            raise
