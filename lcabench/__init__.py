"""lcabench's public Python names, loaded on first use so that importing the package does not import torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lcabench.benchmark.attacks.standalone import attack as attack
    from lcabench.benchmark.checkpoints.export import export_model as export_model
    from lcabench.benchmark.checkpoints.loading import load_model as load_model
    from lcabench.benchmark.errors import InputError as InputError
    from lcabench.benchmark.evaluation.local import evaluate as evaluate
    from lcabench.benchmark.lca import prepare as prepare
    from lcabench.benchmark.lca.dictionary import update_dictionary as update_dictionary
    from lcabench.benchmark.lca.layers import LCAConv2d as LCAConv2d
    from lcabench.benchmark.lca.layers import LCAConv3d as LCAConv3d

_MODULES = {
    "InputError": "errors",
    "LCAConv2d": "lca.layers",
    "LCAConv3d": "lca.layers",
    "attack": "attacks.standalone",
    "evaluate": "evaluation.local",
    "export_model": "checkpoints.export",
    "load_model": "checkpoints.loading",
    "prepare": "lca",
    "update_dictionary": "lca.dictionary",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"lcabench.benchmark.{_MODULES[name]}"), name)
