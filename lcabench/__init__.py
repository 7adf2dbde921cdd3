"""lcabench's public Python names, loaded on first use so that importing the package does not import torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lcabench.benchmark.checkpoints.export import export_model
    from lcabench.benchmark.checkpoints.loading import load_model
    from lcabench.benchmark.evaluation.local import evaluate
    from lcabench.benchmark.lca.layers import LCAConv2d, LCAConv3d

__all__ = ["LCAConv2d", "LCAConv3d", "evaluate", "export_model", "load_model"]

_MODULES = {
    "LCAConv2d": "lca.layers",
    "LCAConv3d": "lca.layers",
    "evaluate": "evaluation.local",
    "export_model": "checkpoints.export",
    "load_model": "checkpoints.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"lcabench.benchmark.{_MODULES[name]}"), name)
