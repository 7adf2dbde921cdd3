"""A state_dict as layers, told apart by their tensors."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from lcabench.benchmark.checkpoints.formats.networks import Weights
from lcabench.benchmark.data.tracks import Track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import Conv

Kind = Literal["conv", "norm", "linear", "lca"]

USE_ONNX = "For any other architecture, upload ONNX: `lcabench.export_model(model, 'model.onnx')`."
# Counters, the block that TRADES' WideResNet builds but never calls, and two leftovers that VOneNet's loader drops.
IDLE = re.compile(r"(^|\.)(n_averaged|total_ops|total_params|forward_pass)$|(^|\.)(sub_block1|vone_block\.div_[ut])\.")
MEAN_NAMES = ("mean", "mu", "new_mean", "means", "pixel_mean")
STD_NAMES = ("std", "sigma", "new_std", "sds", "stds", "pixel_std")
FIELDS: dict[Kind, tuple[set[str], set[str]]] = {  # required, optional
    "conv": ({"weight"}, {"bias"}),
    "linear": ({"weight"}, {"bias"}),
    "norm": ({"weight", "bias", "running_mean", "running_var"}, {"num_batches_tracked"}),
    "lca": ({"weight"}, set()),
}


@dataclass(frozen=True)
class StateDict:
    weights: Weights
    track: Track
    settings: Mapping[str, str]  # that the user declared
    tree: object  # all that the file holds, where some authors record settings


@dataclass(frozen=True, eq=False)
class SavedLayer:
    path: str
    kind: Kind
    tensors: Weights

    @property
    def weight(self) -> Tensor:
        return self.tensors["weight"]

    @property
    def width(self) -> int:
        return len(self.weight)

    @property
    def reads(self) -> int:
        return self.weight.shape[1]

    @property
    def kernel(self) -> int:
        return self.weight.shape[-1]

    @property
    def frames(self) -> int:
        return self.weight.shape[2] if self.weight.ndim == 5 else 1

    @property
    def parts(self) -> "list[SavedLayer]":
        """The layers of the file that it stands for."""
        return [self]

    def key(self, field: str = "weight") -> str:
        return f"{self.path}.{field}".lstrip(".")

    def as_conv(self, channels: int) -> Conv:
        """Its description, where it is fed this many channels. Only a spatial convolution may come in groups."""
        if self.kernel % 2 == 0 or self.frames % 2 == 0:
            raise InputError(f"{self.key()} has an even kernel, whose stride and padding cannot be told. {USE_ONNX}")
        groups = channels // self.reads if self.kernel > 1 and channels % self.reads == 0 else 1
        groups = groups if self.width % groups == 0 else 1
        bias = "bias" in self.tensors
        return Conv(channels=self.width, kernel=self.kernel, groups=groups, bias=bias, frames=self.frames)


def missing(keys: Iterable[str], advice: str = f"Save the whole of `model.state_dict()`. {USE_ONNX}") -> InputError:
    return InputError(f"Missing from the file: {_listed(keys)}. {advice}")


def surplus(keys: Iterable[str]) -> InputError:
    return InputError(
        f"Surplus in the file: {_listed(keys)}. The architectures read from a state_dict have no place for that. "
        f"Remove what the model does not use. {USE_ONNX}"
    )


def _listed(keys: Iterable[str], most: int = 6) -> str:
    keys = sorted(keys, key=natural)
    return ", ".join(keys[:most]) + (f" and {len(keys) - most} more" if len(keys) > most else "")


def natural(name: str) -> list[str | int]:
    """A sorting key that puts layer2 before layer10. A file's own order proves nothing."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]


def as_float32(weights: Weights) -> Weights:
    """Refuses values that are not finite."""
    converted = {key: value.detach().float() if value.is_floating_point() else value for key, value in weights.items()}
    if broken := [key for key, value in converted.items() if not value.isfinite().all()]:
        raise InputError(
            f"The weights hold NaN or infinite values, in {_listed(broken, 3)}. "
            "Use a checkpoint saved before training diverged."
        )
    return converted


def take_constants(weights: Weights, channels: int) -> dict[str, tuple[float, ...]]:
    """Remove and return the mean and std of a normalisation layer, if the network stores them."""
    found = [[key for key in weights if key.rpartition(".")[2] in names] for names in (MEAN_NAMES, STD_NAMES)]
    if any(len(keys) != 1 or weights[keys[0]].numel() not in (1, channels) for keys in found):
        return {}
    mean, std = (weights.pop(key).flatten().expand(channels).tolist() for (key,) in found)
    return {"mean": tuple(float(f"{x:.7g}") for x in mean), "std": tuple(float(f"{x:.7g}") for x in std)}


def group(weights: Weights) -> list[SavedLayer]:
    """The layers in natural order. Every tensor belongs to one, and each has all of its own."""
    modules: dict[str, Weights] = defaultdict(dict)
    for key in sorted(weights, key=natural):
        if not IDLE.search(key):
            path, _, field = key.rpartition(".")
            modules[path][field] = weights[key]
    layers, absent, extra = [], list[str](), list[str]()
    for path, tensors in modules.items():
        kind = _kind(tensors)
        layer = SavedLayer(path, kind or "linear", tensors)
        required, optional = FIELDS[layer.kind]
        if kind or tensors.keys() == {"bias"}:
            absent += map(layer.key, required - tensors.keys())
            extra += map(layer.key, tensors.keys() - required - optional)
            layers.append(layer)
        else:
            extra += map(layer.key, tensors)
    if absent:
        raise missing(absent)
    if extra:
        raise surplus(extra)
    for layer in layers:
        _check_values(layer)
    return layers


def _kind(tensors: Weights) -> Kind | None:
    """Also brings the weight under its usual name."""
    if "weight_orig" in tensors and "weight_mask" in tensors and "weight" not in tensors:  # torch.nn.utils.prune
        if tensors["weight_orig"].shape != tensors["weight_mask"].shape:
            return None
        tensors["weight"] = tensors.pop("weight_orig") * tensors.pop("weight_mask")
    if "weights" in tensors and "weight" not in tensors and tensors["weights"].ndim in (4, 5):  # lcapt
        tensors["weight"] = tensors.pop("weights")
        return "lca"
    if tensors.keys() & {"running_mean", "running_var", "num_batches_tracked"}:
        return "norm"
    by_rank: dict[int, Kind] = {2: "linear", 4: "conv", 5: "conv"}
    return by_rank.get(tensors["weight"].ndim) if "weight" in tensors else None


def _check_values(layer: SavedLayer) -> None:
    for field, tensor in layer.tensors.items():
        if field != "num_batches_tracked" and (tensor.dtype != torch.float32 or not tensor.numel() or not tensor.ndim):
            raise InputError(f"{layer.key(field)} is empty or not floating-point. Save unquantised weights.")
    if layer.kind == "norm" and (layer.tensors["running_var"] < 0).any():
        raise InputError(f"{layer.key('running_var')} holds a negative variance. Save the checkpoint again.")
