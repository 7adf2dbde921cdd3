"""Read the binary and Python releases of CIFAR-10 and CIFAR-100 into records."""

import io
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from lcabench.benchmark.data.archives import find, is_archive, members
from lcabench.benchmark.data.files import reading
from lcabench.benchmark.data.records import Records
from lcabench.benchmark.data.tracks import Split
from lcabench.benchmark.errors import InputError

IMAGE_BYTES = 3 * 32 * 32
TEST_SIZE = 10_000
MAX_BYTES_PER_IMAGE = 2 * IMAGE_BYTES + 1000  # a pickle of protocol 2 may spend two bytes on one


@dataclass(frozen=True)
class CifarRelease:
    title: str
    test_batch: str
    train_batches: dict[str, int]  # the size of each, in multiples of the test set's
    label_bytes: int  # before each image of the binary release; the last is the class
    labels_key: str  # in the Python release
    telltales: tuple[str, ...]  # names of files that only this release has

    @property
    def batch_names(self) -> list[str]:
        return [batch + suffix for batch in (self.test_batch, *self.train_batches) for suffix in (".bin", "")]

    @property
    def archive_names(self) -> list[str]:
        suffixes = ("tar.gz", "tar", "zip")
        return [f"{self.title.lower()}-{kind}.{suffix}" for kind in ("binary", "python") for suffix in suffixes]


CIFAR10_RELEASE = CifarRelease(
    "CIFAR-10", "test_batch", {f"data_batch_{n}": 1 for n in range(1, 6)}, 1, "labels", ("test_batch", "test_batch.bin")
)
CIFAR100_RELEASE = CifarRelease(
    "CIFAR-100", "test", {"train": 5}, 2, "fine_labels", ("fine_label_names.txt", "test.bin", "meta")
)


def read(path: Path, release: CifarRelease) -> dict[Split, Records]:
    """The test records at `path`, and the training records if all of their batches are there."""
    batches: dict[str, Records] = {}
    holds_other = False
    with reading(path):
        if not path.is_dir() and not is_archive(path):
            with path.open("rb") as single:
                return {"test": _decode(path.name, single, release, TEST_SIZE)}
        for name, file in _folder_files(path, release) if path.is_dir() else _archive_files(path, release):
            if name in _other(release).telltales:
                holds_other = True
            elif (batch := name.removesuffix(".bin")) not in batches:
                batches[batch] = _decode(name, file, release, TEST_SIZE * release.train_batches.get(batch, 1))
    if release.test_batch not in batches:
        if holds_other and not batches:
            raise _mistaken(str(path), release)
        raise InputError(
            f"{path} holds no {release.test_batch} or {release.test_batch}.bin. "
            f"Give {release.title}'s binary or Python release."
        )
    splits: dict[Split, Records] = {"test": batches[release.test_batch]}
    if all(batch in batches for batch in release.train_batches):
        splits["train"] = np.concatenate([batches[batch] for batch in release.train_batches])
    return splits


def _folder_files(folder: Path, release: CifarRelease) -> Iterator[tuple[str, IO[bytes]]]:
    batches = find(folder, release.batch_names)
    if all(path.stem != release.test_batch for path in batches) and (archives := find(folder, release.archive_names)):
        yield from _archive_files(archives[0], release)
        return
    for path in batches or find(folder, _other(release).telltales):
        with path.open("rb") as file:
            yield path.name, file


def _archive_files(path: Path, release: CifarRelease) -> Iterator[tuple[str, IO[bytes]]]:
    with path.open("rb") as archive:
        for name, file in members(archive, [*release.batch_names, *release.archive_names, *_other(release).telltales]):
            if name in release.archive_names:  # dataset sites zip the official archive as it is
                yield from members(file, release.batch_names)
            else:
                yield name, file


def _decode(name: str, file: IO[bytes], release: CifarRelease, count: int) -> Records:
    content = file.read(count * MAX_BYTES_PER_IMAGE + 1)
    if len(content) > count * MAX_BYTES_PER_IMAGE:
        raise InputError(f"{name} is too large to be a {release.title} batch. Give the binary or Python release.")
    if content.startswith(pickle.PROTO):  # a binary batch starts with a label, which is a lower byte
        return _decode_pickle(name, content, release, count)
    if len(content) == count * (IMAGE_BYTES + _other(release).label_bytes):
        raise _mistaken(name, release)
    if len(content) != (expected := count * (IMAGE_BYTES + release.label_bytes)):
        raise InputError(
            f"{name} has {len(content):,} bytes where a {release.title} batch has {expected:,}: it is truncated, "
            "or another kind of file. Download the binary or Python release again."
        )
    return np.frombuffer(content, np.uint8).reshape(count, -1)[:, release.label_bytes - 1 :]


def _decode_pickle(name: str, content: bytes, release: CifarRelease, count: int) -> Records:
    try:
        loaded = _InertUnpickler(io.BytesIO(content), encoding="bytes").load()
        batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in loaded.items()}
        if release.labels_key in batch or _other(release).labels_key not in batch:
            pixels = np.frombuffer(batch["data"].payload(), np.uint8).reshape(count, IMAGE_BYTES)
            return np.column_stack([np.fromiter(batch[release.labels_key], np.uint8), pixels])
    except Exception as error:  # unpickling damaged bytes can raise nearly anything
        raise InputError(
            f"{name} is truncated, or is a pickle of something other than a {release.title} batch. "
            "Download the binary or Python release again."
        ) from error
    raise _mistaken(name, release)


def _other(release: CifarRelease) -> CifarRelease:
    return CIFAR100_RELEASE if release is CIFAR10_RELEASE else CIFAR10_RELEASE


def _mistaken(name: str, release: CifarRelease) -> InputError:
    return InputError(f"{name} looks like {_other(release).title}, and this track needs {release.title}.")


class _Inert:
    """Stands in for every class and function that a pickle names, and only keeps what it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.parts = arguments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.parts = state

    def payload(self) -> bytes:
        """The raw bytes of a pickled NumPy array."""
        match self.parts:
            case (*_, bytes() as raw) | (bytes() | bytearray() as raw, *_):  # up to protocol 4, and protocol 5
                return bytes(raw)
            case (*_, _Inert(parts=(str() as text, "latin1"))):  # how Python 3 writes bytes in protocol 2
                return text.encode("latin1")
        raise ValueError("not an array")


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Inert]:
        return _Inert
