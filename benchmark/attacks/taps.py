"""Reading and replacing the tensors that a model computes on its way, whatever its code looks like."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import debug_unwrap
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from lcabench.benchmark.attacks.unmasking import StraightThrough, cut_off_nan

Visit = Callable[[int, Tensor], Tensor | None]  # (a tensor's number, the tensor) -> what takes its place, if anything


class Watch(TorchFunctionMode):
    """Numbers the float tensors that have `width` values to a row, as they appear, and shows each to `visit`."""

    def __init__(self, width: int, visit: Visit) -> None:
        super().__init__()
        self._width, self._visit, self._count = width, visit, 0
        self._replacements = WeakTensorKeyDictionary()  # None for a tensor that was seen and stays

    def run(self, model: Callable[[Tensor], Tensor], pixels: Tensor) -> Tensor:
        with self:
            output = model(pixels)
        replaced: Tensor = self._known(output)
        return replaced

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        inside_custom_function = not torch._C._is_fwd_grad_enabled()
        if inside_custom_function:
            return func(*args, **(kwargs or {}))
        args = self._known(args)
        if func in (Tensor.numpy, Tensor.__array__):  # a replacement may have a gradient where the model expects none
            args = (args[0].detach(), *args[1:])
        result = func(*args, **{name: self._known(value) for name, value in (kwargs or {}).items()})
        return self._new(result) if self._fits(result) else result

    def _known(self, value: Any) -> Any:
        """An argument. The results of custom functions and of numpy are first met here."""
        if type(value) in (list, tuple):
            return type(value)(map(self._known, value))
        if not self._fits(value):
            return value
        if value not in self._replacements:
            return self._new(value)
        return value if (replacement := self._replacements[value]) is None else replacement

    def _new(self, tensor: Tensor) -> Tensor:
        self._count += 1
        self._replacements[tensor] = replacement = self._visit(self._count, tensor)
        if replacement is None:
            return tensor
        self._replacements[replacement] = None
        return replacement

    def _fits(self, value: object) -> bool:
        # The number of rows plays no part, so that a tensor has the same number in a batch of any size.
        return isinstance(value, Tensor) and prod(value.shape[1:]) == self._width and value.is_floating_point()


def rows_of(tensor: Tensor, samples: int) -> Tensor | None:
    """Its values as a row for each sample, if it has that many. An ONNX graph runs under `vmap`, and may be padded."""
    whole = debug_unwrap(tensor)
    rows = whole.reshape(-1, prod(tensor.shape[1:]))
    return rows[:samples] if len(rows) == samples or (whole is not tensor and len(rows) > samples) else None


class InputTap(NamedTuple):
    """A tensor that is all but the input: the gradient goes from there straight to the pixels."""

    number: int
    slopes: Tensor  # of the tensor against the pixels, for each channel


class LogitTap(NamedTuple):
    """A tensor that holds the logits, before whatever the model does to them."""

    place: int  # among the possible exits
    scale: Tensor  # for each class
    shift: Tensor
    logarithm: bool  # it holds probabilities


class Route(NamedTuple):
    """A way for the gradient through a model."""

    model: nn.Module
    entry: InputTap | None
    unmasked: bool  # straight through step functions, and with NaN cut off

    @torch.enable_grad()
    def possible_exits(self, pixels: Tensor, classes: int) -> tuple[Tensor, list[Tensor]]:
        """The model's output, and in order each tensor on the tape that has the shape of its logits."""
        exits: list[Tensor] = []

        @torch.enable_grad()
        def keep(_: int, tensor: Tensor) -> None:
            if debug_unwrap(tensor).grad_fn and (rows := rows_of(tensor, len(pixels))) is not None:
                exits.append(rows.clone())  # the model may go on to change it in place

        taped = pixels if pixels.requires_grad else pixels.detach().requires_grad_()
        with StraightThrough() if self.unmasked else nullcontext():
            return Watch(classes, keep).run(_entered(self.model, self.entry), taped.clone()), exits


class Tapped(nn.Module):
    """Answers with the logits at `exit` and the model's own output, stacked on the second axis."""

    def __init__(self, route: Route, exit: LogitTap) -> None:
        super().__init__()
        self.route, self.exit = route, exit

    def forward(self, pixels: Tensor) -> Tensor:
        output, exits = self.route.possible_exits(pixels, len(self.exit.scale))
        logits = exits[self.exit.place] * self.exit.scale + self.exit.shift if self.exit.place < len(exits) else output
        if self.exit.logarithm:
            logits = logits.clamp_min(torch.finfo(torch.float32).tiny).log()
        if self.route.unmasked:
            cut_off_nan(logits)
        return torch.stack([logits, output.detach()], dim=1)


def _entered(model: nn.Module, entry: InputTap | None) -> Callable[[Tensor], Tensor]:
    """The model, with no gradient through what comes before `entry`."""
    if entry is None:
        return model

    def run(pixels: Tensor) -> Tensor:
        link = ((pixels - pixels.detach()).flatten(2) * entry.slopes[:, None]).flatten(1)  # zero, with a gradient

        def graft(number: int, tensor: Tensor) -> Tensor | None:
            if number != entry.number or rows_of(tensor, len(pixels)) is None:
                return None
            torch.set_grad_enabled(True)  # the model may have switched it off
            fresh = tensor.detach().clone(memory_format=torch.contiguous_format)
            debug_unwrap(fresh).view(-1, link.shape[1])[: len(link)].add_(link)
            return fresh

        return Watch(link.shape[1], graft).run(model, pixels)

    return run
