"""The same function with a more useful gradient: straight through step functions, and with NaN cut off."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

ROUNDINGS = {"round", "floor", "ceil", "trunc", "fix", "sign", "sgn", "heaviside"}
ROUNDINGS |= {"fake_quantize_per_tensor_affine", "fake_quantize_per_channel_affine"}
DIVISIONS = {"div", "divide", "floor_divide", "floordiv"}
SAWTOOTHS = {"remainder", "fmod", "mod", "frac"}  # x minus a step function of x
COMPARISONS = {"gt": 1, "ge": 1, "greater": 1, "greater_equal": 1, "lt": -1, "le": -1, "less": -1, "less_equal": -1}
CASTS = {"to", "type", "type_as", "byte", "char", "short", "int", "long", "half", "float", "double"}
CARRIERS = {"add", "radd", "sub", "rsub", "mul", "rmul", "neg", "truediv", "sum", "clamp", "clip"}
CARRIERS |= {"view", "reshape", "flatten", "permute", "transpose", "squeeze", "unsqueeze", "contiguous"}


class Unmasked(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> Tensor:
        with StraightThrough() if torch.is_grad_enabled() else nullcontext():
            output: Tensor = self.model(pixels)
        cut_off_nan(output)
        return output


def cut_off_nan(output: Tensor) -> None:
    """Zero what each operation passes back that is not finite, before it is added to the sound paths' gradients."""

    def finite(gradients: Sequence[Tensor | None], _: object) -> tuple[Tensor | None, ...]:
        return tuple(None if gradient is None else gradient.nan_to_num(0, 0, 0) for gradient in gradients)

    waiting, seen = [output.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) and node not in seen:
            seen.add(node)
            node.register_hook(finite)
            waiting += [source for source, _ in node.next_functions]


class StraightThrough(TorchFunctionMode):
    """Gives each step function's result the gradient of a smooth stand-in.

    Integers and booleans carry no gradient, so their stand-ins wait on the side until they become floats again.
    """

    def __init__(self) -> None:
        super().__init__()
        self._stand_ins = WeakTensorKeyDictionary()

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        # The stand-in comes first: an operation in place would destroy what it is made from.
        stand_in = self._stand_in(name.strip("_"), func, args, kwargs) if args else None
        result = func(*args, **kwargs)
        if not isinstance(stand_in, Tensor) or not isinstance(result, Tensor):
            return result
        if not result.is_floating_point():
            self._stand_ins[result] = stand_in
            return result
        result_with_gradient = result.detach() + (stand_in - stand_in.detach()).nan_to_num(0).to(result.dtype)
        return result.copy_(result_with_gradient) if result is args[0] else result_with_gradient

    def _stand_in(self, name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        first, *others = smooth = [
            self._stand_ins.get(each, each) if isinstance(each, Tensor) else each for each in args
        ]
        waiting = any(new is not old for new, old in zip(smooth, args, strict=True))
        if name == "getitem":  # an index must stay an integer, so a lookup table gets no stand-in
            return None if first is args[0] else func(first, *args[1:])
        if name in CARRIERS and waiting:
            return func(*smooth, **kwargs)
        if not (isinstance(first, Tensor) and first.is_floating_point()):
            return None
        if name in ROUNDINGS or (name in CASTS and (waiting or func(*args, **kwargs).is_floating_point() is False)):
            return first.clone()
        if name in SAWTOOTHS:
            return first.detach()
        if name in DIVISIONS and others and (waiting or "floor" in name or kwargs.get("rounding_mode")):
            return first / others[0]
        if name in COMPARISONS and others:
            return COMPARISONS[name] * (first - others[0])
        if name == "where" and waiting and len(others) == 2 and all(map(_is_constant, others)):
            return first * (others[0] - others[1])
        return None


def _is_constant(value: object) -> bool:
    return not isinstance(value, Tensor) or isinstance(value, nn.Parameter) or value.numel() == 1
