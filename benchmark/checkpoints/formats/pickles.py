"""Reading `torch.save` files without running anything in them.

torch's `weights_only` loader keeps us safe. This module lets ordinary training records through it, by giving their
classes inert stand-ins, and explains the files that it turns away.
"""

import pickletools
import sys
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import torch

from lcabench.benchmark.checkpoints.limits import MAX_PICKLE_BYTES, MAX_PICKLE_STEPS
from lcabench.benchmark.errors import InputError

SAVE_WEIGHTS = "Save `model.state_dict()` instead, or export ONNX with `lcabench.export_model(model, 'model.onnx')`."

# The parts of the standard library that hold data. A checkpoint has no reason to name any other.
DATA_MODULES = {
    *("argparse", "collections", "copy_reg", "copyreg", "datetime", "decimal", "enum", "fractions", "functools"),
    *("pathlib", "types", "typing", "uuid"),
}
DATA_BUILTINS = {
    *("bool", "bytes", "complex", "dict", "float", "frozenset", "getattr", "int", "list", "long", "object", "range"),
    *("set", "slice", "str", "tuple", "type", "unicode", "xrange"),
}
PYTHON_2_NAMES = {"__builtin__": "builtins", "copy_reg": "copyreg", "long": "int", "unicode": "str", "xrange": "range"}
# torch would call these with the file's arguments, and they allocate as much as they are told to.
ALLOCATORS = ("_rebuild_device_tensor", "_rebuild_nested", "_rebuild_wrapper")


class Attributes:
    """Stands in for a class of the author's. It keeps an instance's items and attributes, and has no behaviour."""

    def __new__(cls, *args: object) -> Any:
        return OrderedDict()  # the loader sets items on no other type


class Opaque(list[object]):
    """Stands in for a class whose state is no dictionary."""

    def __init__(self, *args: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def named_globals(stream: IO[bytes], pickles: int) -> set[tuple[str, str]]:
    """The modules and names that the next pickles in the stream refer to."""
    names, start = set(), stream.tell()
    for _ in range(pickles):
        for step, (opcode, argument, position) in enumerate(pickletools.genops(stream)):
            if step > MAX_PICKLE_STEPS or (position or 0) - start > MAX_PICKLE_BYTES:
                raise InputError(f"The file holds too much beside its tensors. {SAVE_WEIGHTS}")
            if opcode.proto > 2:
                raise InputError(
                    f"The file uses pickle protocol {opcode.proto} or later, which torch cannot read safely. "
                    "Save it again with `torch.save(model.state_dict(), path)`, leaving pickle_protocol unset."
                )
            if opcode.name in ("GLOBAL", "INST"):
                module, _, name = str(argument).partition(" ")
                names.add((module, name))
    return names


def load(path: Path, names: set[tuple[str, str]]) -> object:
    """The file's contents, given its `named_globals`."""
    stand_ins: list[Any] = []
    for module, name in sorted(names):
        if _is_code(module, name):
            raise InputError(
                f"Loading this file would run code ({module[:80]}.{name[:80]}), so it is refused. "
                "Save only the weights, with `torch.save(model.state_dict(), path)`."
            )
        spelled = f"{PYTHON_2_NAMES.get(module, module)}.{PYTHON_2_NAMES.get(name, name)}"
        stand_ins.append((_stand_in(module, name), spelled))  # torch's own allow-list comes first
    stand_ins.append(Opaque)
    with path.open("rb") as file, torch.serialization.safe_globals(stand_ins):
        # Python 2 wrote NumPy's bytes as strings, which torch's default of UTF-8 cannot decode.
        return torch.load(file, map_location="cpu", weights_only=True, encoding="latin1")


def _stand_in(module: str, name: str) -> object:
    if module.startswith("dill") and name == "_load_type":  # how dill names a class
        return lambda _: Opaque
    return Opaque if module.startswith("numpy") or name in ("partial", "deque", "list") else Attributes


def _is_code(module: str, name: str) -> bool:
    package = module.partition(".")[0]
    if package in ("builtins", "__builtin__"):
        return name not in DATA_BUILTINS
    if package in sys.stdlib_module_names:
        return package not in DATA_MODULES and (module, name) != ("_codecs", "encode")
    return package == "torch" and (name.startswith(ALLOCATORS) or name in ("load", "_load_from_bytes"))
