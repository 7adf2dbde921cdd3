"""Finds where a model's real network begins and ends, from what it computes for a few images."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lcabench.benchmark.attacks.classifier import is_correct
from lcabench.benchmark.attacks.taps import InputTap, LogitTap, Route, Visit, Watch, rows_of
from lcabench.benchmark.runtime.torch_generators import seeded

LEAST_AGREEMENT = 0.7  # the share of the probe on which the logits must give the model's answer
MOST_UNCHANGED = 0.5  # the share on which the answer may stay when they are reversed
FAINT = 1 / 16
ENTRY_MISFIT = 0.3  # how far an entry may be from a line through the pixels, in its own standard deviations
MOST_ENTRIES = 3
EXIT_MISFIT = 1e-3  # the same for two tensors that both count as the logits


class RealLogits(NamedTuple):
    values: Tensor  # for the probe
    are_output: bool  # nothing but a scale and a shift follows them
    keep_order: bool  # the output ranks no two classes the other way round


class _Line(NamedTuple):
    slopes: Tensor
    shifts: Tensor
    misfit: float


@torch.no_grad()
def real_logits(model: nn.Module, probe: Tensor, classes: int) -> RealLogits:
    """The earliest tensor that decides the model's answers, with any scale and shift of each class that follows it."""
    output, tensors = _record(model, probe, classes)

    def agrees(logits: Tensor) -> bool:
        on_top = output.gather(1, logits.argmax(dim=1, keepdim=True)) == output.amax(dim=1, keepdim=True)
        return bool(on_top.float().mean() >= LEAST_AGREEMENT)

    def decides(number: int) -> bool:
        """A member of an ensemble agrees with the answers too, but the others outvote it if it is faintly reversed."""

        def reverse(each: int, tensor: Tensor) -> Tensor | None:
            highest = tensor.amax(tuple(range(1, tensor.ndim)), keepdim=True)
            return FAINT * (highest - tensor) if each == number else None

        unchanged = is_correct(_watched(model, probe, classes, reverse), output.argmax(dim=1))
        return bool(unchanged.float().mean() <= MOST_UNCHANGED)

    deciding = (rows for number, rows in tensors.items() if agrees(rows) and (rows.equal(output) or decides(number)))
    earliest = next(deciding, output)
    rescaled = [rows for rows in (*tensors.values(), output) if _same_logits(earliest, rows) and agrees(rows)]
    logits = rescaled[-1] if rescaled else earliest
    in_order = output.gather(1, logits.argsort(dim=1, stable=True))
    return RealLogits(logits, logits is output, bool((in_order[:, 1:] >= in_order[:, :-1]).all()))


def find_exit(route: Route, probe: Tensor, logits: Tensor) -> LogitTap | None:
    """The first tensor that holds these logits. An optimised copy may never show them."""
    with seeded(0, probe.device):
        _, exits = route.possible_exits(probe, logits.shape[1])
    totals = logits.sum(dim=1)
    probabilities = bool((logits >= 0).all() and totals.allclose(totals[0], rtol=1e-4, atol=0))
    for place, rows in enumerate(map(Tensor.detach, exits)):
        if _same_logits(rows, logits):
            slopes, shifts, _ = _fit(rows.T, logits.T)
            unit = logits.std() if not probabilities else totals[0]
            return LogitTap(place, (slopes / unit).float(), (shifts / unit).float(), probabilities)
    return None


def find_entries(model: nn.Module, probe: Tensor, classes: int) -> list[InputTap]:
    """Each tensor that, on the way to some logits, is the last to be the input but for a slight change.

    A scale and a shift of each channel do not count as a change.
    """
    channels = probe.transpose(0, 1).flatten(1)
    alike: list[InputTap] = []
    last_before_logits: list[InputTap] = []

    def note_image(number: int, tensor: Tensor) -> None:
        if (rows := rows_of(tensor.detach(), len(probe))) is not None:
            line = _fit(channels, rows.reshape(probe.shape).transpose(0, 1).flatten(1))
            if line.misfit < ENTRY_MISFIT:
                alike.append(InputTap(number, line.slopes.float()))

    def note_logits(_: int, tensor: Tensor) -> None:
        if alike and rows_of(tensor.detach(), len(probe)) is not None:
            last_before_logits.append(alike[-1])
            alike.clear()

    watched = partial(Watch(probe[0].numel(), note_image).run, model)
    _watched(watched, probe.detach().requires_grad_(), classes, note_logits)
    return last_before_logits[:MOST_ENTRIES]


def _watched(model: Callable[[Tensor], Tensor], probe: Tensor, width: int, visit: Visit) -> Tensor:
    with seeded(0, probe.device):  # every pass meets the same noise
        return Watch(width, visit).run(model, probe.clone()).detach().double()


def _record(model: nn.Module, probe: Tensor, classes: int) -> tuple[Tensor, dict[int, Tensor]]:
    """The output, and by number each tensor of its shape."""
    tensors: dict[int, Tensor] = {}

    def note(number: int, tensor: Tensor) -> None:
        if (rows := rows_of(tensor.detach(), len(probe))) is not None:
            tensors[number] = rows.to(torch.float64, copy=True)

    return _watched(model, probe, classes, note), tensors


def _same_logits(first: Tensor, second: Tensor) -> bool:
    line = _fit(first.T, second.T)
    return line.misfit < EXIT_MISFIT and bool((line.slopes >= 0).all())


def _fit(x: Tensor, y: Tensor) -> _Line:
    """A least-squares line for each row. The misfit is NaN, and so under no limit, if `y` is constant or not finite."""
    x, y = x.double(), y.double()
    across, up = x - x.mean(dim=1, keepdim=True), y - y.mean(dim=1, keepdim=True)
    slopes = ((across * up).sum(dim=1) / across.square().sum(dim=1)).nan_to_num(0)
    misfit = (up - slopes[:, None] * across).norm() / up.norm()
    return _Line(slopes, y.mean(dim=1) - slopes * x.mean(dim=1), float(misfit))
