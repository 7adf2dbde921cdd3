"""From bytes to nested dictionaries of tensors. Content decides the format, never the file's name."""

import io
import pickle
import warnings
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from safetensors import safe_open

from lcabench.benchmark.checkpoints.formats import pickles
from lcabench.benchmark.checkpoints.formats.pickles import SAVE_WEIGHTS
from lcabench.benchmark.checkpoints.limits import MAX_FILE_BYTES, MAX_PICKLE_BYTES, MAX_ZIP_ENTRIES, MAX_ZIP_RATIO
from lcabench.benchmark.errors import InputError

FORMATS = "Upload a state_dict saved by torch.save, a safetensors file or an ONNX file."
FROM_KERAS = "Export the model with `model.export('model.onnx', format='onnx')`, and upload that."
LEGACY_MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)[2:-1]
LEGACY_PICKLES = 5  # magic number, version, system, contents, storage keys
MISTAKES = {
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`, and upload the file that replaces it.",
    b"<!doctype": "a web page, probably from a failed download. Download the checkpoint again.",
    b"<html": "a web page, probably from a failed download. Download the checkpoint again.",
    b"\x1f\x8b": "compressed with gzip. Unpack it and upload the checkpoint itself.",
    b"\x89hdf": f"a Keras or HDF5 file. {FROM_KERAS}",
}


@dataclass(frozen=True)
class Contents:
    tree: object
    size: int  # bytes, unpacked
    metadata: dict[str, str] = field(default_factory=dict)


def check_size(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the file of weights in it, such as model.safetensors.")
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if (size := path.stat().st_size) == 0:
        raise InputError(f"The file is empty. {FORMATS}")
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"The file has {size / 2**30:.1f} GiB, over the limit of {MAX_FILE_BYTES / 2**30:g} GiB. "
            "Save `model.state_dict()` alone, without the optimiser's state."
        )


def read(path: Path) -> Contents:
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"PK\x03\x04"):
        reader = _read_zip
    elif start[8:9] == b"{":
        reader = _read_safetensors
    elif start.startswith(b"\x80"):
        reader = _read_legacy
    else:
        mistake = next((text for magic, text in MISTAKES.items() if start.lower().lstrip().startswith(magic)), None)
        raise InputError(f"This file is {mistake}" if mistake else f"This file is not a checkpoint. {FORMATS}")
    try:
        with warnings.catch_warnings(action="ignore"):
            return reader(path)
    except InputError:
        raise
    except Exception as error:  # parsers fail on damaged input in every way that there is
        raise InputError(
            f"The file is damaged or cut short, or holds objects that cannot be read safely ({_reason(error)}). "
            f"Copy it again. If that does not help: {SAVE_WEIGHTS}"
        ) from None


def _reason(error: Exception) -> str:
    text = str(error).rpartition("WeightsUnpickler error:")[2]  # what precedes is advice to switch the safety off
    return text.strip().partition("\n")[0].partition(". ")[0][:150] or type(error).__name__


def _read_safetensors(path: Path) -> Contents:
    with safe_open(path, "pt") as file:
        # Its tensors map the file, so they would change when a training run saves over it.
        tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118 (not a dict)
        return Contents(tensors, path.stat().st_size, file.metadata() or {})


def _read_legacy(path: Path) -> Contents:
    with path.open("rb") as file:
        if LEGACY_MAGIC not in file.read(32):
            raise InputError(f"This file is a plain pickle, which could run code when loaded. {FORMATS}")
        file.seek(0)
        names = pickles.named_globals(file, LEGACY_PICKLES)
    return Contents(pickles.load(path, names), path.stat().st_size)


def _read_zip(path: Path) -> Contents:
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        size = sum(entry.file_size for entry in entries)
        if len(entries) > MAX_ZIP_ENTRIES or size > min(MAX_FILE_BYTES, MAX_ZIP_RATIO * path.stat().st_size + 2**20):
            raise InputError(
                f"This zip would unpack to {size:,} bytes in {len(entries):,} entries, far more than a checkpoint of "
                "its size. Upload the file as torch.save wrote it."
            )
        inside = {entry.filename.partition("/")[2]: entry for entry in entries}
        if "constants.pkl" in inside:
            raise InputError(f"This is a TorchScript archive, which runs code when loaded. {SAVE_WEIGHTS}")
        if inside.keys() & {"archive_format", "serialized_exported_program.json"}:
            raise InputError(f"This is a torch.export (.pt2) archive, which runs code when loaded. {SAVE_WEIGHTS}")
        if "model.weights.h5" in archive.namelist():
            raise InputError(f"This is a Keras model. {FROM_KERAS}")
        if "data.pkl" not in inside:
            raise InputError(f"This zip was not written by torch.save. Unpack it. {FORMATS}")
        if inside["data.pkl"].file_size > MAX_PICKLE_BYTES:
            raise InputError(f"The file holds too much beside its tensors. {SAVE_WEIGHTS}")
        # torch does not check the checksums, and can be told not to write them.
        if inside["data.pkl"].CRC and (damaged := archive.testzip()):
            raise InputError(f"The file is damaged: {damaged[:80]} fails its checksum. Copy or save it again.")
        with archive.open(inside["data.pkl"]) as stream:
            names = pickles.named_globals(io.BytesIO(stream.read()), 1)
    return Contents(pickles.load(path, names), size)
