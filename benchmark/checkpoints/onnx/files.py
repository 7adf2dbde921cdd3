"""Telling an ONNX file and finding its second file. `lcabench submit` does this too, so it imports no torch."""

import mmap
from pathlib import Path

_SECOND_FIELD_TAGS = b"\x12\x1a\x22\x28\x32\x3a\x42"  # what can follow the IR version in a ModelProto
_EXTERNAL_DATA_KEY = b"\n\x08location"  # as protobuf writes it, for a tensor that lies in another file


def is_onnx(path: Path) -> bool:
    """Whether the file starts like an ONNX model. A damaged one does too, and `import_onnx` says so."""
    with path.open("rb") as file:
        head = file.read(8)
    is_safetensors_length = head[4:] == bytes(4)
    return (
        len(head) == 8 and head[0] == 8 and head[1] < 64 and head[2] in _SECOND_FIELD_TAGS and not is_safetensors_length
    )


def find_companion(path: Path) -> Path | None:
    """The weights file beside a graph that needs one. Its name follows from the graph's, never from its content."""
    names = (f"{path.name}.data", f"{path.name}_data", *(path.stem + end for end in (".data", ".bin", ".weights")))
    companion = next((beside for name in names if (beside := path.with_name(name)).is_file()), None)
    if companion is None or not is_onnx(path):
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return companion if content.find(_EXTERNAL_DATA_KEY) >= 0 else None
