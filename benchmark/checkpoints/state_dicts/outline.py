"""The shape that convolutional classifiers share: a stem, numbered blocks and a linear head."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

from lcabench.benchmark.checkpoints.formats.networks import shared_start
from lcabench.benchmark.checkpoints.state_dicts.frontends import Found
from lcabench.benchmark.checkpoints.state_dicts.layers import USE_ONNX, SavedLayer, StateDict, missing, natural, surplus
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import VOneFrontend

NUMBERED = re.compile(r"(?!conv|bn|norm).*[0-9]")  # `layer1`, `3` or `denselayer12`, but not `conv2`


@dataclass(frozen=True, eq=False)
class Group:
    """The layers under one numbered path, such as a residual block."""

    path: str
    layers: list[SavedLayer]

    @property
    def parent(self) -> str:
        return self.path.rpartition(".")[0]

    @property
    def convs(self) -> list[SavedLayer]:
        return [layer for layer in self.layers if layer.kind == "conv"]

    @property
    def norms(self) -> list[SavedLayer]:
        return [layer for layer in self.layers if layer.kind == "norm"]

    def name_of(self, layer: SavedLayer) -> str:
        return layer.path.removeprefix(f"{self.path}.")

    @property
    def keys(self) -> set[str]:
        """Of its weights and biases, relative to its path."""
        fields = {"weight", "bias"}
        return {f"{self.name_of(layer)}.{field}" for layer in self.layers for field in fields & layer.tensors.keys()}


@dataclass(frozen=True)
class Outline:
    state: StateDict
    constants: dict[str, tuple[float, ...]]  # the mean and std, if the network stores them
    found: Found
    channels: int  # that enter the stem
    stem: list[SavedLayer]
    norms: list[SavedLayer]  # outside the groups: the stem's, and perhaps one before the head
    groups: list[Group]
    head: SavedLayer

    @classmethod
    def of(cls, state: StateDict, constants: dict[str, tuple[float, ...]], found: Found, head: SavedLayer) -> Self:
        layers, channels = found.rest, getattr(found.frontend, "features", state.track.shape[0])
        root = shared_start(layer.path.split(".")[:-1] for layer in layers if layer.kind == "conv")
        members: dict[str, list[SavedLayer]] = defaultdict(list)
        for layer in layers:
            parts = layer.path.split(".")[:-1]
            while len(parts) > root and not NUMBERED.fullmatch(parts[-1]):
                parts.pop()
            members[".".join(parts) if len(parts) > root else ""].append(layer)
        outside = members.pop("", [])
        if not found.filters and not any(layer.kind == "conv" for layer in outside):
            numbered = (
                path for path, inside in members.items() if inside[0].kind == "conv" and inside[0].reads == channels
            )
            outside += members.pop(next(numbered, ""), [])
        stem = [layer for layer in outside if layer.kind == "conv"]
        if not members:
            raise InputError(
                f"The layers form no numbered blocks, so their keys do not show how they connect. {USE_ONNX}"
            )
        if not stem and not found.filters:
            raise missing(["the first convolution, such as conv1.weight"])
        stem.sort(key=lambda conv: conv.reads != channels)
        home = stem[0].path.rpartition(".")[0] if stem else ""
        norms = sorted((x for x in outside if x.kind == "norm"), key=lambda norm: norm.path.rpartition(".")[0] != home)
        groups = [Group(path, members[path]) for path in sorted(members, key=natural)]
        return cls(state, constants, found, channels, stem, norms, groups, head)

    @property
    def is_video(self) -> bool:
        return any(conv.weight.ndim == 5 for group in self.groups for conv in group.convs)

    @property
    def stem_width(self) -> int:
        return self.stem[-1].width if self.stem else self.channels

    def ends(self, width: int, preactivation: bool) -> tuple[dict[str, Any], list[SavedLayer], list[SavedLayer]]:
        """The fields of `ConvNet`, and the layers before and after groups that end with this many channels."""
        norms, before, convs, channels = list(self.norms), list[SavedLayer](), [], self.channels

        def take_norm(width: int) -> list[SavedLayer]:
            norm = next((norm for norm in norms if norm.width == width), None)
            return [norms.pop(norms.index(norm))] if norm else []

        for index, conv in enumerate(self.stem):
            if index and conv.reads != channels:
                raise surplus([conv.key()])
            before += [*(take_norm(channels) if index else []), conv]
            convs.append(conv.as_conv(channels))
            channels = conv.width
        if len(before) < 2 * len(convs) - 1:
            raise surplus(conv.key() for conv in self.stem[1:])
        final = take_norm(width) if preactivation and len(norms) == 1 else []
        first = take_norm(channels)
        final = final or take_norm(width)
        if norms:
            raise surplus(norm.key() for norm in norms)
        if self.stem and not first and not preactivation and not isinstance(self.found.frontend, VOneFrontend):
            raise missing([f"the batch-norm after {self.stem[-1].path}, such as bn1.weight"])
        for_large_images = len(convs) > 1 or any(conv.kernel >= 7 for conv in convs)
        fields = {
            "stem": tuple(convs),
            "stem_norm": bool(first),
            "stem_stride": 2 if for_large_images else 1,
            "stem_pool": "max3" if for_large_images else "none",
            "final_norm": bool(final),
            "head_grid": 1 if self.is_video else max(1, round((self.head.reads / width) ** 0.5)),
            "head_bias": "bias" in self.head.tensors,
        }
        return fields, before + first, [*final, self.head]


def check_alike(groups: Sequence[Group]) -> None:
    """Name the keys in which one group differs from the rest."""
    counts = Counter(key for group in groups for key in group.keys)
    usual = {key for key, count in counts.items() if count >= min(0.75 * len(groups), max(len(groups) - 1, 1))}
    for group in groups:
        is_stray = 2 * len(group.keys & usual) < len(usual)
        if extra := [key for key in group.keys if is_stray or (counts[key] == 1 and len(groups) > 3)]:
            raise surplus(f"{group.path}.{key}" for key in extra)
    if absent := [f"{group.path}.{key}" for group in groups for key in usual - group.keys]:
        raise missing(absent)


def check_numbers(groups: Sequence[Group]) -> None:
    """Name a gap in the numbering."""
    for first, second in pairwise(groups):
        (*name, number, _), (*next_name, next_number, _) = natural(first.path), natural(second.path)
        if name == next_name and int(next_number) > int(number) + 1:
            raise missing([f"all of {''.join(map(str, name))}{int(number) + 1}"])
