"""Read, write and delete files with clear errors, and so that a kill leaves nothing half made in use."""

import os
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from lzma import LZMAError
from pathlib import Path
from tokenize import TokenError

from filelock import FileLock

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.runtime.home import home, make_folder

DESCRIPTION = "track.json"
NPY_ERRORS = (ValueError, SyntaxError, TokenError)  # NumPy reads a header as Python source


def data_folder() -> Path:
    return home() / "data"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` in one step unless the block fails."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as folder:
        draft = Path(folder) / path.name
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read `path` into a refusal."""
    try:
        yield
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise InputError(f"Cannot open {error.filename or path}: {error.strerror}. Check the path.") from error
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, LZMAError, EOFError) as error:
        raise InputError(
            f"{path} is truncated or damaged, or is no tar or zip archive. Unpack it yourself, or download it again."
        ) from error
    except (OSError, RuntimeError) as error:  # zipfile raises the latter for passwords and unknown compression
        raise InputError(f"Cannot install from {path}: {error}.") from error


@contextmanager
def writing() -> Iterator[None]:
    """Turn a failure to write to the data folder into a refusal."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {data_folder()}: {error.strerror}. Make room, or set LCABENCH_HOME."
        ) from error


@contextmanager
def workspace(name: str) -> Iterator[Path]:
    """Lock a dataset for writing, and give a folder for drafts. Those that killed processes left are deleted."""
    with writing(), FileLock(own_lock := make_folder(data_folder()) / f".{name}.lock"):
        _delete_drafts(name)
        for lock in set(data_folder().glob(".*.lock")) - {own_lock}:
            with suppress(OSError), FileLock(lock, timeout=0):  # a dataset that is being written is passed over
                _delete_drafts(lock.stem.removeprefix("."))
        with tempfile.TemporaryDirectory(dir=data_folder(), prefix=f".{name}.draft.") as scratch:
            yield Path(scratch)


def _delete_drafts(name: str) -> None:
    for pattern in (f".{name}.draft.*", f"{name}/.draft-*", f"{name}/*/.draft-*"):
        for draft in data_folder().glob(pattern):
            shutil.rmtree(draft, ignore_errors=True)


def remove_installed(name: str, file_names: str) -> None:
    """Delete a dataset's files whose names match the pattern. People also keep their originals in its folder."""
    if (folder := data_folder() / name).is_symlink():  # to a copy that other machines may use
        folder.unlink()
        return
    with workspace(name):
        (folder / DESCRIPTION).unlink(missing_ok=True)  # first, so that a running service sees all of it or nothing
        for path in folder.iterdir():
            if re.fullmatch(file_names, path.name):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        if not any(folder.iterdir()):
            folder.rmdir()
