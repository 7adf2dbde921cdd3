"""The allow-list of ONNX operators, each written in torch."""

from lcabench.benchmark.models.operators import arithmetic, layers, resize, shapes
from lcabench.benchmark.models.operators.table import OPERATORS

__all__ = ["OPERATORS", "arithmetic", "layers", "resize", "shapes"]
