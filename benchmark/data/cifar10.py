"""Read CIFAR-10's binary and Python releases into records."""

import io
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.data.files import find, is_archive, members, reading
from lcabench.benchmark.data.tracks import Split
from lcabench.benchmark.errors import InputError

URL = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
CHECKSUM = "md5:c58f30108f718f92721af3b95e74349a"  # as torchvision lists it; the content is then checked by SHA-256

BATCH_SIZE = 10_000
IMAGE_BYTES = 3 * 32 * 32
MAX_BATCH_BYTES = 64 * 2**20  # twice an official batch
TRAIN_BATCHES = [f"data_batch_{number}" for number in range(1, 6)]
BATCH_NAMES = [batch + suffix for batch in ("test_batch", *TRAIN_BATCHES) for suffix in (".bin", "")]
ARCHIVE_NAMES = [
    f"cifar-10-{release}.{suffix}" for release in ("binary", "python") for suffix in ("tar.gz", "tar", "zip")
]
CIFAR100_NAMES = ["fine_label_names.txt", "test.bin", "meta"]


def read(path: Path) -> dict[Split, NDArray[np.uint8]]:
    """The test records at `path`, and the training records if all five batches are there."""
    batches: dict[str, NDArray[np.uint8]] = {}
    looks_like_cifar100 = False
    with reading(path):
        if not path.is_dir() and not is_archive(path):
            with path.open("rb") as single:
                return {"test": _decode(path.name, single)}
        for name, file in _folder_files(path) if path.is_dir() else _archive_files(path):
            if name in CIFAR100_NAMES:
                looks_like_cifar100 = True
            elif (batch := name.removesuffix(".bin")) not in batches:
                batches[batch] = _decode(name, file)
    if "test_batch" not in batches:
        if looks_like_cifar100 and not batches:
            raise _cifar100(str(path))
        raise InputError(f"{path} holds no test_batch or test_batch.bin. Give CIFAR-10's binary or Python release.")
    splits: dict[Split, NDArray[np.uint8]] = {"test": batches["test_batch"]}
    if all(batch in batches for batch in TRAIN_BATCHES):
        splits["train"] = np.concatenate([batches[batch] for batch in TRAIN_BATCHES])
    return splits


def _folder_files(folder: Path) -> Iterator[tuple[str, IO[bytes]]]:
    batches = find(folder, BATCH_NAMES)
    if all(path.stem != "test_batch" for path in batches) and (archives := find(folder, ARCHIVE_NAMES)):
        yield from _archive_files(archives[0])
        return
    for path in batches or find(folder, CIFAR100_NAMES):
        with path.open("rb") as file:
            yield path.name, file


def _archive_files(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with path.open("rb") as archive:
        for name, file in members(archive, BATCH_NAMES + CIFAR100_NAMES + ARCHIVE_NAMES):
            if name in ARCHIVE_NAMES:  # dataset sites zip the official archive as it is
                yield from members(file, BATCH_NAMES)
            else:
                yield name, file


def _decode(name: str, file: IO[bytes]) -> NDArray[np.uint8]:
    content = file.read(MAX_BATCH_BYTES + 1)
    if len(content) > MAX_BATCH_BYTES:
        raise InputError(f"{name} is too large to be a CIFAR-10 batch. Give CIFAR-10's binary or Python release.")
    if content.startswith(pickle.PROTO):  # a binary batch starts with a label, which is below 10
        return _decode_pickle(name, content)
    if len(content) == BATCH_SIZE * (IMAGE_BYTES + 2):
        raise _cifar100(name)
    if len(content) != (expected := BATCH_SIZE * (IMAGE_BYTES + 1)):
        raise InputError(
            f"{name} has {len(content):,} bytes where a CIFAR-10 batch has {expected:,}: it is truncated, "
            "or another kind of file. Download the binary or Python release again."
        )
    return np.frombuffer(content, np.uint8).reshape(BATCH_SIZE, -1)


def _decode_pickle(name: str, content: bytes) -> NDArray[np.uint8]:
    try:
        loaded = _InertUnpickler(io.BytesIO(content), encoding="bytes").load()
        batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in loaded.items()}
        if "fine_labels" not in batch:
            pixels = np.frombuffer(batch["data"].payload(), np.uint8).reshape(BATCH_SIZE, IMAGE_BYTES)
            return np.column_stack([np.fromiter(batch["labels"], np.uint8), pixels])
    except Exception as error:  # unpickling damaged bytes can raise nearly anything
        raise InputError(
            f"{name} is truncated, or is a pickle of something other than a CIFAR-10 batch. "
            "Download the binary or Python release again."
        ) from error
    raise _cifar100(name)


def _cifar100(name: str) -> InputError:
    return InputError(f"{name} looks like CIFAR-100. This track needs CIFAR-10, from {URL}")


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
