"""Finding the fixed first layer of a state_dict: LCA, plain features or VOneNet's Gabor filters."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from lcabench.benchmark.checkpoints.settings import parse_settings
from lcabench.benchmark.checkpoints.state_dicts.layers import SavedLayer, missing
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import (
    FeatureFrontend,
    Frontend,
    LCAFrontend,
    StandardizeFrontend,
    VOneFrontend,
)

OUR_FILTERS = "frontend.filters"
BANKS = ("simple_conv_q0", "simple_conv_q1")  # VOneBlock's, a quarter of a period apart
VONE_FLAGS = {
    "simple_channels": "vone.simple",
    "stride": "vone.stride",
    "k_exc": "vone.gain",
    "noise_scale": "vone.noise_scale",
    "noise_level": "vone.noise_level",
}
VONE_CONSTANTS = {
    "vonenet": {"mean": "0.5", "std": "0.5"},
    "imagenet": {"mean": "0.485,0.456,0.406", "std": "0.229,0.224,0.225"},
}


@dataclass(frozen=True)
class Found:
    """A frontend under its usual settings, and the layers that follow it."""

    rest: list[SavedLayer]
    frontend: Frontend | None = None
    filters: SavedLayer | None = None
    recorded: Mapping[str, str] = field(default_factory=dict)  # the settings that the file states


def find_frontend(layers: list[SavedLayer], channels: int, settings: Mapping[str, str], tree: object) -> Found:
    """`tree` is all that the file holds."""
    kind = settings.get("frontend")
    if kind in ("none", "standardize"):
        plain = [SavedLayer(x.path, "conv", x.tensors) if x.kind == "lca" else x for x in layers]
        return Found(plain, StandardizeFrontend() if kind == "standardize" else None)
    if any(layer.path.endswith(BANKS) for layer in layers):
        return _published_vone(layers, settings, _flags(tree))
    first = [x for x in layers if x.kind in ("conv", "lca") and x.reads == channels and "bias" not in x.tensors]
    ours = next((x for x in first if x.path.endswith(OUR_FILTERS)), None)
    filters = ours or _dictionary(layers, first) or (first[0] if kind in ("lca", "features") and first else None)
    if filters is None:
        return Found(layers)
    rest = [layer for layer in layers if layer is not filters]
    stem = next((x for x in rest if x.kind == "conv" and ".stem.conv0" in x.path), None)
    if ours and stem and stem.reads < ours.width <= 2 * stem.reads:  # a complex cell reads two filters
        complex_ = ours.width - stem.reads
        cells = VOneFrontend(simple=stem.reads - complex_, complex=complex_, kernel=ours.kernel)
        return Found(rest, cells, ours, {"vone.simple": str(cells.simple)})
    shape: dict[str, Any] = {"features": filters.width, "kernel": filters.kernel}
    if is_video := filters.weight.ndim == 5:
        shape |= {"kernel": tuple(filters.weight.shape[2:]), "stride": (1, 2, 2)}
    if kind == "features" or (ours and not kind):
        return Found(rest, FeatureFrontend(**shape), filters)
    is_odd = all(side % 2 for side in filters.weight.shape[2:])
    return Found(
        rest, LCAFrontend(**shape, tau=250 if is_video else 100, padding="same" if is_odd else "valid"), filters
    )


def _dictionary(layers: list[SavedLayer], first: list[SavedLayer]) -> SavedLayer | None:
    """lcapt's layer is known by its key, and ours by features of unit norm."""
    unit = (x for x in first if (x.weight.flatten(1).norm(dim=1) - 1).abs().max() < 5e-3)
    return next((layer for layer in layers if layer.kind == "lca"), None) or next(unit, None)


def _published_vone(layers: list[SavedLayer], settings: Mapping[str, str], flags: Mapping[str, object]) -> Found:
    banks = [next((x for x in layers if x.kind == "conv" and x.path.endswith(name)), None) for name in BANKS]
    in_phase, quadrature = banks
    if not (in_phase and quadrature and in_phase.weight.shape == quadrature.weight.shape):
        raise missing([f"{BANKS[0]}.weight or {BANKS[1]}.weight, both of one shape"])
    recorded, cells = _vone_settings(flags), in_phase.width
    simple = int({**recorded, **settings}.get("vone.simple", cells // 2))
    if simple > cells:
        raise InputError(f"This VOneNet has {cells} cells, so it cannot have {simple} simple ones. Set vone.simple.")
    filters = SavedLayer(in_phase.path, "conv", {"weight": torch.cat([in_phase.weight, quadrature.weight[simple:]])})
    frontend = VOneFrontend(simple=simple, complex=cells - simple, kernel=in_phase.kernel)
    rest = [layer for layer in layers if layer not in banks]
    return Found(rest, frontend, filters, {key: value for key, value in recorded.items() if key not in settings})


def _flags(tree: object) -> Mapping[str, object]:
    """A dictionary, or the stand-in for an argparse.Namespace, which has attributes."""
    flags = tree.get("flags") if isinstance(tree, dict) else None
    return {**getattr(flags, "__dict__", {}), **flags} if isinstance(flags, dict) else {}


def _vone_settings(flags: Mapping[str, object]) -> dict[str, str]:
    found = {key: flags[flag] for flag, key in VONE_FLAGS.items() if isinstance(flags.get(flag), int | float)}
    match flags:
        case {"noise_mode": None | "None"}:
            found["vone.noise"] = "false"
        case {"noise_mode": "neuronal" | "gaussian" as model}:
            found |= {"vone.noise": "true", "vone.noise_model": model}
    if isinstance(normalization := flags.get("normalization"), str):
        found |= VONE_CONSTANTS.get(normalization, {})
    try:
        return parse_settings(f"{key}={value}" for key, value in found.items())
    except (InputError, ValueError) as error:
        raise InputError(f"The file's flags are not valid. {error} Save the state_dict without them.") from None
