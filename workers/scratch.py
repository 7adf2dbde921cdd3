"""Local copies of stored files, since a confined process reaches neither S3 nor the shared folder."""

import hashlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lcabench.benchmark.errors import MissingDataError
from lcabench.benchmark.runtime.home import home, make_folder
from lcabench.server.entries import pairing
from lcabench.server.service import Service
from lcabench.workers.sandbox.processes import Watch

ABANDONED_SECONDS = 86400


@contextmanager
def folder() -> Iterator[Path]:
    root = make_folder(home() / "scratch")
    for left in root.iterdir():  # by a worker that was killed
        with suppress(FileNotFoundError):
            if time.time() - left.stat().st_mtime > ABANDONED_SECONDS:
                shutil.rmtree(left)
    with tempfile.TemporaryDirectory(dir=root, ignore_cleanup_errors=True) as path:
        yield Path(path)


def fetch(service: Service, name: str, sha256: str | None, target: Path, watch: Watch) -> Path:
    digest = hashlib.sha256()
    try:
        with target.open("wb") as file:
            for chunk in service.storage.read(name):
                watch()
                digest.update(chunk)
                file.write(chunk)
    except FileNotFoundError:
        pairing.require(service)  # if the storage is the wrong one, this worker is at fault, and another may not be
        raise MissingDataError("The model's file is missing from the service's storage. Upload it again.") from None
    if sha256 and digest.hexdigest() != sha256:
        raise MissingDataError("The model's file was damaged in the service's storage. Upload it again.")
    return target
