"""CIFAR-10-C: the official files when they are installed, otherwise regenerated from the test images."""

import hashlib
import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import IO, Literal

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.archives import find, is_archive, members
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.data.files import NPY_ERRORS, data_folder, reading, remove_installed, replacing, workspace
from lcabench.benchmark.data.tracks import CIFAR10
from lcabench.benchmark.errors import InputError, MissingDataError
from lcabench.benchmark.runtime.draws import draw_key, generator
from lcabench.benchmark.runtime.home import cache_folder

NAME = "cifar10c"
CORRUPTIONS = (
    "gaussian_noise",
    "shot_noise",
    "impulse_noise",
    "speckle_noise",
    "gaussian_blur",
    "defocus_blur",
    "motion_blur",
    "zoom_blur",
    "fog",
    "contrast",
    "saturate",
)
OTHERS = ("brightness", "elastic_transform", "frost", "glass_blur", "jpeg_compression", "pixelate", "snow", "spatter")
SEVERITIES = 5
VARIANTS_SHAPE = (len(CORRUPTIONS), SEVERITIES, *CIFAR10.shape)
GENERATOR_VERSION = 2  # raise it with any change to the regenerated pixels

TEST_SIZE = CIFAR10.test_size
NEEDED_FILES = [f"{name}.npy" for name in ("labels", *CORRUPTIONS)]
FILE_NAMES = [*NEEDED_FILES, *(f"{name}.npy" for name in OTHERS)]
LABELS_SHA256 = "6a8165895f9893dda34865cd20c859ff671a41ab83c436c07d26826f33e22c5d"  # the test labels, five times
RELEASE = "CIFAR-10-C.tar from https://zenodo.org/record/2535967"

Indices = Sequence[int] | NDArray[np.integer]


def source() -> Literal["official", "regenerated"]:
    return "official" if _official_digest() else "regenerated"


def digest() -> str:
    return _official_digest() or hashlib.sha256(f"{datasets.digest(CIFAR10)}/{GENERATOR_VERSION}".encode()).hexdigest()


def others_digest() -> str | None:
    """Identifies the eight corruptions that the paper leaves out, if their official files are installed."""
    record = _official_folder() / (_official_digest() or "") / "others"
    return record.read_text() if record.is_file() else None


def load(dataset: Dataset, indices: Indices, names: Sequence[str] = CORRUPTIONS) -> NDArray[np.uint8]:
    """Every variant of the chosen test images, as (image, corruption, severity, 3, 32, 32)."""
    variants = np.empty((len(indices), len(names), *VARIANTS_SHAPE[1:]), np.uint8)
    if official := _official_digest():
        for column, name in enumerate(names):
            path = _official_folder() / official / f"{name}.npy"
            try:
                images = np.lib.format.open_memmap(path, mode="r").reshape(SEVERITIES, TEST_SIZE, 32, 32, 3)
            except (FileNotFoundError, *NPY_ERRORS) as error:
                raise MissingDataError(f"{path} is missing or damaged. Add CIFAR-10-C again.") from error
            variants[:, column] = images[:, np.asarray(indices, np.intp)].transpose(1, 0, 4, 2, 3)
        return variants
    for row, path in zip(variants, _cached(indices, lambda: dataset), strict=True):
        row[:] = np.fromfile(path, np.uint8).reshape(VARIANTS_SHAPE)
    return variants


def prepare(indices: Indices) -> None:
    """Write what `load` would have to, for a process that may only read. With a full cache this reads no image."""
    if not _official_digest():
        _cached(indices, cache(lambda: datasets.load(CIFAR10)))


def _cached(indices: Indices, dataset: Callable[[], Dataset]) -> list[Path]:
    """The file of each image's variants, regenerated if it is missing."""
    folder = cache_folder() / "cifar10c" / digest()
    paths = [folder / f"{index}.bin" for index in indices]
    for path, index in zip(paths, map(int, indices), strict=True):
        if not path.is_file() or path.stat().st_size != math.prod(VARIANTS_SHAPE):
            with replacing(path) as draft:  # processes that race here write the same bytes
                draft.write_bytes(regenerate(dataset().images[index], index).data)
    return paths


def regenerate(image: NDArray[np.uint8], index: int) -> NDArray[np.uint8]:
    from lcabench.benchmark.corruptions.common import corrupt  # SciPy is slow to import

    random = generator(draw_key("cifar10c", index))  # one stream will do: an image's variants are made together
    variants = [corrupt(name, image, severity, random) for name in CORRUPTIONS for severity in range(1, SEVERITIES + 1)]
    return np.stack(variants).reshape(VARIANTS_SHAPE)


def add(path: Path) -> None:
    """Install the official files from their folder, its parent or their archive."""
    path, root = Path(path).expanduser(), _official_folder()
    with workspace(NAME) as staging:
        digests = {}
        with reading(path):
            for name, file in _files(path):
                array = _read_array(name, file)
                digests[name] = hashlib.sha256(array.data).hexdigest()
                np.save(staging / name, array)
        if missing := [name for name in NEEDED_FILES if name not in digests]:
            raise InputError(f"{path} lacks {', '.join(missing)}. Give {RELEASE}, packed or unpacked.")

        def joined(names: Sequence[str]) -> str:
            return hashlib.sha256("".join(digests[f"{name}.npy"] for name in names).encode()).hexdigest()

        if len(digests) == len(FILE_NAMES):
            (staging / "others").write_text(joined(OTHERS))
        previous, current = _official_digest(), joined(CORRUPTIONS)
        (root / current).mkdir(parents=True, exist_ok=True)
        for staged in sorted(staging.iterdir(), key=lambda file: file.name == "others"):
            with replacing(root / current / staged.name) as draft:
                shutil.move(staged, draft)
        with replacing(root / "current") as draft:
            draft.write_text(current)
        if previous and previous != current:
            shutil.rmtree(root / previous, ignore_errors=True)


def remove() -> None:
    if not _official_folder().is_dir():
        raise InputError("The official CIFAR-10-C is not installed.")
    remove_installed(NAME, r"current|lock|[0-9a-f]{64}")


def _official_folder() -> Path:
    return data_folder() / NAME


def _official_digest() -> str | None:
    """It also names the installed files' folder, so that one write switches to a whole new set."""
    pointer = _official_folder() / "current"
    return pointer.read_text() if pointer.is_file() else None


def _files(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if path.is_dir() and (found := find(path, ["gaussian_noise.npy", "labels.npy"])):
        # CIFAR-100-C often lies beside it, with the same file names.
        folder = min((file.parent for file in found), key=lambda folder: "100" in str(folder.relative_to(path)))
        for name in FILE_NAMES:
            if (folder / name).is_file():
                with (folder / name).open("rb") as file:
                    yield name, file
        return
    for packed in find(path, ["CIFAR-10-C.tar"])[:1] if path.is_dir() else [path]:
        if is_archive(packed):
            with packed.open("rb") as archive:
                yield from members(archive, FILE_NAMES)


def _read_array(name: str, file: IO[bytes]) -> NDArray[np.uint8]:
    """The file's array. Its header is checked before any memory is set aside."""
    is_labels = name == "labels.npy"
    expected = (SEVERITIES * TEST_SIZE,) if is_labels else (SEVERITIES * TEST_SIZE, 32, 32, 3)
    try:
        np.lib.format.read_magic(file)
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    except NPY_ERRORS as error:
        raise InputError(f"{name} is not a NumPy array file. Use {RELEASE}.") from error
    if shape != expected or fortran_order or not (dtype.kind in "iu" if is_labels else dtype == np.uint8):
        raise InputError(f"{name} holds {dtype} {shape} where CIFAR-10-C has uint8 {expected}. Use {RELEASE}.")
    size = int(np.prod(shape)) * dtype.itemsize
    if len(content := file.read(size)) < size:
        raise InputError(f"{name} is truncated. Download {RELEASE} again.")
    array = np.frombuffer(content, dtype).astype(np.uint8, copy=False).reshape(shape)
    if is_labels and hashlib.sha256(array.data).hexdigest() != LABELS_SHA256:
        cause = "belongs to CIFAR-100-C" if array.max() >= len(CIFAR10.classes) else "differs from CIFAR-10's labels"
        raise InputError(f"{name} {cause}. Use {RELEASE}.")
    return array
