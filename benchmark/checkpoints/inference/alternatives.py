"""The other values that each setting could have."""

from collections.abc import Iterator
from dataclasses import dataclass

from lcabench.benchmark.checkpoints.inference.constants import in_use
from lcabench.benchmark.checkpoints.settings import SETTINGS, spell, value_of
from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.models.description import ConvNet, Description, ResNet

# In the order in which they act, since a wrong early setting blurs the evidence for a later one.
ORDER = (
    *("lca.stride", "lca.standardize", "lca.lambda", "mean", "lca.iterations", "lca.threshold", "lca.nonnegative"),
    *("lca.padding", "stem.pool", "stem.stride", "time.pool", "time.stem_stride", "activation", "concatenation"),
    *("shortcut.input", "shortcut.padding", "strides", "time.strides", "stride_at", "shortcut", "padding"),
    "block.activation",
)
LAMBDAS = (0.1, 0.25, 0.5, 1.0)  # those of the paper and of lcapt
RELUS = {"relu", "leaky_relu", "relu6"}  # too alike for the misfit to tell
NUMBERS = {
    "lca.stride": (1, 2, 4),
    "lca.iterations": (200, 600, 1000),
    "stem.stride": (1, 2),
    "time.stem_stride": (1, 2),
    "norm.eps": (1e-5, 1e-3),
}
# Values so common that the evidence must rule them out. Any other is taken only on strong evidence.
COMMON = {
    "activation": ("relu", "silu"),
    "concatenation": ("append", "prepend"),
    "shortcut.input": ("activated", "raw"),
    "lca.standardize": ("channel", "sample", "none"),
    "lca.stride": ("1", "2"),
}


@dataclass(frozen=True)
class Alternative:
    value: str
    settings: dict[str, str]
    common: bool


def alternatives(description: Description, key: str) -> Iterator[Alternative]:
    if key == "mean":
        yield from _constants(description)
    elif key == "lca.lambda" and description.lca:
        yield from _lambdas(description.lca.lambda_)
    else:
        own, common = value_of(description, key), _common(description, key)
        alike = [RELUS, {"channel", "sample"} if len(description.mean) == 1 else set()]
        for value in _values(description, key):
            if value != own and not any({own, value} <= values for values in alike):
                yield Alternative(value, {key: value}, value in common)


def look_alikes(description: Description) -> Iterator[tuple[str, str]]:
    """Settings that change the statistics by less than training's own drift, so they need not be ruled out."""
    if (activation := value_of(description, "activation")) in RELUS:
        yield from (("activation", value) for value in sorted(RELUS - {activation}))
    yield "norm.eps", next(alternatives(description, "norm.eps")).value


def _lambdas(own: float) -> Iterator[Alternative]:
    """The usual lambdas that are nearest on either side."""
    for value in [x for x in LAMBDAS if x < own][-1:] + [x for x in LAMBDAS if x > own][:1]:
        yield Alternative(spell(value), {"lca.lambda": spell(value)}, common=True)


def _values(description: Description, key: str) -> list[str]:
    if key == "time.pool" and value_of(description, "stem.pool") == "none":
        return []
    if key in ("strides", "time.strides"):
        strides = SETTINGS[key].read(value_of(description, key))
        return [
            spell((*strides[:at], 2 if stride == 1 else 1, *strides[at + 1 :])) for at, stride in enumerate(strides)
        ]
    return [spell(value) for value in NUMBERS.get(key, SETTINGS[key].choices)]


def _common(description: Description, key: str) -> tuple[str, ...]:
    net = description.backbone
    assert isinstance(net, ConvNet)
    # People adapt torchvision's four-stage networks to small images, and keep or drop the pool.
    if key == "stem.pool" and isinstance(net, ResNet) and len(net.stages) == 4 and not net.preactivation:
        return "none", "max3"
    return COMMON.get(key, ())


def _constants(description: Description) -> Iterator[Alternative]:
    """Other constants are tried only in front of LCA. Elsewhere the first batch-norm gives them directly."""
    cancelling = ("channel", "sample") if len(description.mean) == 1 else ("channel",)
    if description.lca and description.lca.standardize not in cancelling:
        for constants in in_use(get_track(description.track)):
            if constants.usual and (constants.mean, constants.std) != (description.mean, description.std):
                yield Alternative(str(constants), constants.settings, description.lca.standardize == "none")
