"""Our own format: a safetensors file whose metadata describes the network."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import BaseModel, PositiveInt, ValidationError
from safetensors.torch import save_file

from lcabench.benchmark.checkpoints.formats.containers import Contents
from lcabench.benchmark.checkpoints.formats.networks import Weights
from lcabench.benchmark.checkpoints.state_dicts.layers import missing, surplus
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import Description, Frozen, omitted_at
from lcabench.benchmark.models.network import skeleton

METADATA_KEY = "lcabench"
VERSION = 1


class Marked(BaseModel):
    """The start of the JSON in a model's or a dictionary's metadata."""

    version: PositiveInt = 1  # of a file from before they were marked


class Header(Marked, Frozen):
    description: Description
    undecided: tuple[str, ...] = ()
    inferred: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    is_reading: bool = omitted_at(False)


@dataclass(frozen=True)
class ModelFile:
    description: Description
    weights: Weights
    undecided: tuple[str, ...] = ()  # the settings for which `description` has only the usual value
    inferred: tuple[str, ...] = ()  # those that conversion found; any other is declared by the file
    notes: tuple[str, ...] = ()
    is_reading: bool = False  # of a file in another format, so the labels have yet to bear it out

    def write(self, path: Path) -> None:
        header = Header(version=VERSION, **{name: value for name, value in vars(self).items() if name != "weights"})
        # safetensors takes no tensors that share memory.
        apart = {key: x.detach().cpu().clone(memory_format=torch.contiguous_format) for key, x in self.weights.items()}
        save_file(apart, path, {METADATA_KEY: header.model_dump_json()})

    def digest(self) -> str:
        """The same for the same weights, whatever container they came in."""
        digest = hashlib.sha256()
        for key, tensor in sorted(self.weights.items()):
            if not key.endswith("num_batches_tracked"):
                digest.update(f"{key}{tuple(tensor.shape)}".encode())
                digest.update(tensor.contiguous().flatten().numpy().data)
        return digest.hexdigest()

    def check(self) -> None:
        """Refuse weights that are not exactly those of the description."""
        try:
            expected = skeleton(self.description).state_dict()
        except InputError:
            raise
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"The description in this file cannot be built: {error}. Export the model again."
            ) from None
        if absent := expected.keys() - self.weights.keys():
            raise missing(absent, "Export the model again.")
        if extra := self.weights.keys() - expected.keys():
            raise surplus(extra)
        for key, tensor in self.weights.items():
            if (tensor.shape, tensor.dtype) != (expected[key].shape, expected[key].dtype):
                raise InputError(
                    f"{key} is {tensor.dtype} shaped {tuple(tensor.shape)}, but the file's own description calls for "
                    f"{expected[key].dtype} shaped {tuple(expected[key].shape)}. Export the model again."
                )


def check_version(metadata: str, kind: str, newest: int) -> None:
    with suppress(ValidationError):  # whoever reads the rest names the fault
        if (version := Marked.model_validate_json(metadata).version) > newest:
            raise InputError(
                f"This {kind} has format version {version}, and this lcabench reads up to version {newest}. "
                "Upgrade lcabench."
            )


def parse(contents: Contents) -> ModelFile:
    check_version(contents.metadata[METADATA_KEY], "model file", VERSION)
    try:
        header = Header.model_validate_json(contents.metadata[METADATA_KEY])
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))[:100]
        raise InputError(
            f"The description in this file is not valid ({place}: {first['msg']}). Export the model again."
        ) from None
    assert isinstance(contents.tree, dict)  # only safetensors has metadata
    return ModelFile(weights=contents.tree, **{name: value for name, value in header if name != "version"})
