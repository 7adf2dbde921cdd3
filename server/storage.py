"""Checkpoint files: an upload is kept until it is inspected, and its converted form under its content hash."""

import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

CHUNK_BYTES = 2**20


class Stored(NamedTuple):
    sha256: str
    size: int


class Storage:
    def __init__(self, folder: Path) -> None:
        self._uploads, self._models = folder / "uploads", folder / "models"
        for path in (self._uploads, self._models):
            path.mkdir(parents=True, exist_ok=True)

    def upload_folder(self, evaluation_id: str) -> Path:
        return self._uploads / evaluation_id

    def upload(self, evaluation_id: str) -> Path:
        return self.upload_folder(evaluation_id) / "checkpoint"

    def companion(self, evaluation_id: str) -> Path:
        """The second file of an ONNX model whose weights are outside its graph."""
        return self.upload_folder(evaluation_id) / "companion"

    def model(self, sha256: str) -> Path:
        return self._models / f"{sha256}.safetensors"

    def models(self) -> Iterator[Path]:
        return self._models.iterdir()

    def upload_folders(self) -> Iterator[Path]:
        return self._uploads.iterdir()

    def discard_upload(self, evaluation_id: str) -> None:
        shutil.rmtree(self.upload_folder(evaluation_id), ignore_errors=True)

    def keep_model(self, converted: Path) -> str:
        """Move a converted file from its upload's folder into place, and return its hash."""
        with converted.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        converted.replace(self.model(sha256))
        return sha256


def write(source: IO[bytes], target: Path) -> Stored:
    target.parent.mkdir(exist_ok=True)
    digest = hashlib.sha256()
    with target.open("wb") as file:
        while chunk := source.read(CHUNK_BYTES):
            digest.update(chunk)
            file.write(chunk)
        return Stored(digest.hexdigest(), file.tell())
