"""The settings that weights do not record: their names, how people type them, and their place in a description."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import reduce
from operator import getitem
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from lcabench.benchmark.checkpoints.classes import classes_in, read_order, spell_names, spell_order
from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import (
    MAX_ITERATIONS,
    MAX_SIDE,
    MIN_SIDE,
    ConvNet,
    DenseNet,
    Description,
    FeatureFrontend,
    LCAFrontend,
    ResNet,
    Timing,
    VOneFrontend,
)

CONSTANTS = ("mean", "std")
MAX_LAMBDA = 100
SYNONYMS = {
    "swish": "silu",
    "leakyrelu": "leaky_relu",
    "leaky_relu_0.01": "leaky_relu",
    "relu_6": "relu6",
    "avg": "average",
    "yes": "true",
    "no": "false",
    "standardise": "standardize",
}


@dataclass(frozen=True)
class Key:
    help: str
    read: Callable[[str], Any]  # from typed text to a value; raises ValueError with what was expected
    choices: tuple[str, ...] = ()
    place: tuple[str, ...] = ()  # the path to its field in a description, if it has one


def spell(value: object) -> str:
    """The canonical text of a value."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        values = list(value)
        are_names = all(isinstance(each, str) for each in values)
        return spell_names(values) if are_names else ",".join(spell(float(each)) for each in values)
    if isinstance(value, bool | None):
        return str(value).lower()
    return f"{value:.9g}" if isinstance(value, float) else str(value)


def _number(low: float, high: float, whole: bool = False) -> Callable[[str], float]:
    def read(text: str) -> float:
        top, slash, bottom = text.partition("/")  # constants are often written as 125.3/255
        try:
            value = float(top) / float(bottom if slash else 1)
        except (ValueError, ZeroDivisionError):
            value = math.nan
        if not low <= value <= high or (whole and not value.is_integer()):
            raise ValueError(f"a {'whole ' if whole else ''}number from {low:g} to {high:g}")
        return int(value) if whole else value

    return read


def _several(read_one: Callable[[str], float]) -> Callable[[str], tuple[float, ...]]:
    def read(text: str) -> tuple[float, ...]:
        try:
            return tuple(map(read_one, re.split(r"[\s,;]+", re.sub(r"\s*/\s*", "/", text).strip("()[], \t"))))
        except ValueError as expected:
            raise ValueError(f"values with commas between them, each {expected}") from None

    return read


def _choice(help_: str, owner: type[BaseModel], field: str) -> Key:
    options = get_args(owner.model_fields[field].annotation) or (True, False)
    parents = ("backbone", "time") if owner is Timing else ("backbone" if issubclass(owner, ConvNet) else "frontend",)
    return _one_of(help_, options, (*parents, field))


def _one_of(help_: str, options: Iterable[object], place: tuple[str, ...] = ()) -> Key:
    values = {spell(value): value for value in options}

    def read(text: str) -> object:
        word = re.sub(r"[\s-]+", "_", text.lower())
        if (word := SYNONYMS.get(word, word)) not in values:
            raise ValueError(f"one of {', '.join(values)}")
        return values[word]

    return Key(help_, read, tuple(values), place)


_stride = _number(1, 8, whole=True)


def _stride_of_axes(text: str) -> float | tuple[float, ...]:
    values = _several(_stride)(text)
    if len(values) not in (1, 3):
        raise ValueError("one number, or for clips one each for frames, height and width")
    return values if values[1:] else values[0]


def _side(text: str) -> float | None:
    try:
        return None if text.lower() == "none" else _number(MIN_SIDE, MAX_SIDE, whole=True)(text)
    except ValueError as expected:
        raise ValueError(f"none, or {expected}") from None


SETTINGS = {
    "mean": Key("Subtracted from [0, 1] pixels, per channel", _several(_number(-10, 10)), place=("mean",)),
    "std": Key("Divides the pixels after that, per channel", _several(_number(1e-4, 1e3)), place=("std",)),
    "resize": Key("The side to which the model resizes its input, or none", _side, place=("resize",)),
    "claimed_accuracy": Key(
        "Clean accuracy in percent, checked before the evaluation starts",
        lambda text: _number(0, 100)(text.removesuffix("%")),
    ),
    "network": Key("Which network to take from a file that holds several", str),
    "classes": Key(
        "Order of the outputs: track, ascii (as Python sorts the folders), or all names with commas between them",
        read_order,
        place=("classes",),
    ),
    "frontend": _one_of("What the fixed first layer is", ("lca", "features", "vone", "standardize", "none")),
    "activation": _choice("The activation function", ConvNet, "activation"),
    "stem.stride": Key("Stride of the first convolution", _stride, place=("backbone", "stem_stride")),
    "stem.pool": _choice("Max-pooling after the stem: none, 3x3 or 2x2", ConvNet, "stem_pool"),
    "strides": Key("Stride of each residual stage, as in 1,2,2,2", _several(_stride), place=("backbone", "strides")),
    "time.stem_stride": Key("Stride of the stem over frames", _stride, place=("backbone", "time", "stem_stride")),
    "time.pool": _choice("Whether the stem's pool spans frames too", Timing, "pool"),
    "time.strides": Key("Stride of each stage over frames", _several(_stride), place=("backbone", "time", "strides")),
    "stride_at": _choice("Which convolution of a bottleneck strides", ResNet, "stride_at"),
    "padding": _choice("Strided convolutions pad all sides, or right and bottom", ResNet, "padding"),
    "shortcut": _choice("How a shortcut halves the map", ResNet, "shortcut"),
    "shortcut.padding": _choice("Where a shortcut without weights adds zero channels", ResNet, "shortcut_padding"),
    "shortcut.input": _choice("What the projection of a pre-activation block reads", ResNet, "shortcut_input"),
    "block.activation": _choice("Where a residual block's last activation stands", ResNet, "block_activation"),
    "concatenation": _choice("Where a DenseNet layer puts its new channels", DenseNet, "concatenation"),
    "head.activation": _choice("Whether the last block ends in an activation", ResNet, "head_activation"),
    "head.pool": _choice("Pooling before the linear head", ConvNet, "head_pool"),
    "head.bias": _choice("Whether the linear head has a bias", ConvNet, "head_bias"),
    "norm.eps": Key("Batch-norm's epsilon", _number(1e-12, 1), place=("backbone", "norm_eps")),
    "lca.lambda": Key("LCA's threshold", _number(0, MAX_LAMBDA), place=("frontend", "lambda_")),
    "lca.tau": Key("LCA's time constant", _number(1, 1e6), place=("frontend", "tau")),
    "lca.iterations": Key("LCA's iterations", _number(1, MAX_ITERATIONS, whole=True), place=("frontend", "iterations")),
    "lca.stride": Key("LCA's stride; for clips as in 1,2,2", _stride_of_axes, place=("frontend", "stride")),
    "lca.standardize": _choice("What LCA standardises its input over", LCAFrontend, "standardize"),
    "lca.threshold": _choice("LCA's threshold function", LCAFrontend, "threshold"),
    "lca.nonnegative": _choice("Whether LCA's code is non-negative", LCAFrontend, "nonnegative"),
    "lca.padding": _choice("LCA's padding", LCAFrontend, "padding"),
    "lca.pad_time": _choice("Whether LCA pads a clip's frames too", LCAFrontend, "pad_time"),
    "frontend.stride": Key("Stride of plain features", _stride_of_axes, place=("frontend", "stride")),
    "frontend.standardize": _choice("What a frontend without LCA standardises over", FeatureFrontend, "standardize"),
    "vone.simple": Key("How many cells are simple", _number(0, 4096, whole=True), place=("frontend", "simple")),
    "vone.stride": Key("Stride of the Gabor filters", _stride, place=("frontend", "stride")),
    "vone.gain": Key("Multiplies the cells' responses (k_exc)", _number(1e-6, 1e6), place=("frontend", "gain")),
    "vone.noise": _choice("Whether the cells are noisy at test time", VOneFrontend, "noise"),
    "vone.noise_model": _choice("The kind of noise (noise_mode)", VOneFrontend, "noise_model"),
    "vone.noise_scale": Key("VOneNet's noise_scale", _number(1e-6, 1e6), place=("frontend", "noise_scale")),
    "vone.noise_level": Key("VOneNet's noise_level", _number(0, 1e6), place=("frontend", "noise_level")),
}


def parse_settings(pairs: Iterable[str]) -> dict[str, str]:
    """Check `KEY=VALUE` strings and return them in canonical spelling. Blank strings are skipped."""
    settings: dict[str, str] = {}
    for pair in filter(str.strip, (each.replace("\ufeff", "") for each in pairs)):  # as pasted from a file
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"Write the setting {pair.strip()!r} as KEY=VALUE, as in mean=0.485,0.456,0.406.")
        key, text = _known_key(name), text.strip().strip("'\"")
        try:
            value = spell(SETTINGS[key].read(text))
        except ValueError as expected:
            raise InputError(f"The setting {key} takes {expected}, not {text!r}.") from None
        if settings.setdefault(key, value) != value:
            raise InputError(f"The setting {key} is given twice, as {settings[key]} and as {value}. Keep one.")
    return settings


def _known_key(name: str) -> str:
    def letters(text: str) -> str:
        return re.sub(r"[\W_]", "", text.lower()).replace("standardise", "standardize")

    keys = {letters(key): key for key in SETTINGS}
    if letters(name) in keys:
        return keys[letters(name)]
    near = get_close_matches(letters(name), keys, n=1)
    advice = f"Did you mean {keys[near[0]]}?" if near else f"The settings are {', '.join(SETTINGS)}."
    raise InputError(f"There is no setting {name.strip()!r}. {advice}")


def value_of(description: Description, key: str) -> str:
    if key == "classes":
        return spell_order(description.classes)
    return spell(reduce(getattr, SETTINGS[key].place, description))


def applicable(description: Description) -> list[str]:
    """The settings that have a bearing on this network's function."""
    keys, net, track = set(CONSTANTS), description.backbone, get_track(description.track)
    if description.classes or list(track.classes) != sorted(track.classes):  # elsewhere both usual orders are one
        keys.add("classes")
    if frontend := description.frontend:
        prefix = frontend.kind if frontend.kind in ("lca", "vone") else "frontend"
        keys |= {key for key in SETTINGS if key.startswith(f"{prefix}.") and hasattr(frontend, SETTINGS[key].place[1])}
    if not track.video:
        keys.discard("lca.pad_time")
    if isinstance(net, ConvNet):
        keys |= {"activation", "stem.pool", "head.pool", "head.bias", "norm.eps", *["stem.stride"] * bool(net.stem)}
        if not (description.frontend or track.video):
            keys.add("resize")
    if isinstance(net, DenseNet):
        keys.add("concatenation")
    if isinstance(net, ResNet):
        keys |= {"strides", "shortcut"}
        keys |= {"time.strides", "time.pool", *["time.stem_stride"] * bool(net.stem)} if net.time else {"padding"}
        if any(len(block.convs) == 3 for block in net.blocks):
            keys.add("stride_at")
        if any(stage[0].projection is None for stage in net.stages[1:]):
            keys.add("shortcut.padding")
        if net.preactivation and any(block.projection and not block.projection_norm for block in net.blocks):
            keys.add("shortcut.input")
        if not net.preactivation:
            keys |= {"block.activation", "head.activation"}
    return [key for key in SETTINGS if key in keys]


def apply(description: Description, settings: Mapping[str, str]) -> Description:
    """The description with these settings in place of its own."""
    fields, allowed = description.model_dump(), applicable(description)
    kind = description.frontend.kind if description.frontend else "none"
    for key, text in settings.items():
        if not SETTINGS[key].place and (key != "frontend" or text == kind):
            continue
        if key not in (*allowed, "classes") and (key, text) != ("resize", "none"):
            raise InputError(
                f"The setting {key} does not apply to this network, {description.architecture}. "
                f"Remove it; those that apply are {', '.join(allowed)}."
            )
        *parents, field = SETTINGS[key].place
        value = SETTINGS[key].read(text)
        if key in CONSTANTS:
            value = _per_channel(key, value, len(description.mean))
        elif key == "classes":
            value = classes_in(value, get_track(description.track))
        reduce(getitem, parents, fields)[field] = value
    try:
        return Description.model_validate(fields)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"The settings do not fit {description.architecture}: {reason}.") from None


def _per_channel(key: str, values: tuple[float, ...], channels: int) -> tuple[float, ...]:
    if len(values) not in (1, channels):
        raise InputError(f"The setting {key} has {len(values)} values for {channels} channel(s). Give one for each.")
    return values * (channels // len(values))
