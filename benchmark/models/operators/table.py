"""How an operator is declared.

Its function takes the node's inputs by position and its attributes by keyword, under their ONNX names and with their
ONNX defaults. An attribute that the function does not know is therefore an error, and never ignored.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

Ints = Sequence[int]
Function = Callable[..., Tensor | Sequence[Tensor]]
Declared = TypeVar("Declared", bound=Function)

# By ONNX's type number. Every floating-point type runs as float32.
DTYPES = {
    1: torch.float32,
    2: torch.uint8,
    3: torch.int8,
    5: torch.int16,
    6: torch.int32,
    7: torch.int64,
    9: torch.bool,
}


@dataclass(frozen=True)
class Operator:
    function: Function
    # The inputs after the first, where they fix a shape: they must be constant, and become these attributes.
    # Older opsets have them as attributes already.
    static: tuple[str, ...] = ()


OPERATORS: dict[str, Operator] = {}


def operator(name: str, *static: str) -> Callable[[Declared], Declared]:
    def declare(function: Declared) -> Declared:
        OPERATORS[name] = Operator(function, static)
        return function

    return declare


def require(condition: object, feature: str) -> None:
    if not condition:
        raise NotImplementedError(f"{feature} is not supported")
