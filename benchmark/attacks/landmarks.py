"""Finds where a model's real network begins and ends, from what it computes for a few images."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lcabench.benchmark.attacks.classifier import is_correct
from lcabench.benchmark.attacks.taps import Entry, Exit, Visit, Watch, entered, rows_of
from lcabench.benchmark.runtime.torch_generators import seeded

LEAST_AGREEMENT = 0.7  # the share of the probe on which the logits must give the model's answer
ENTRY_MISFIT = 0.3  # how far an entry may be from a line through the pixels, in its own standard deviations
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
        return _mostly(output.gather(1, logits.argmax(dim=1, keepdim=True)) == output.amax(dim=1, keepdim=True))

    def decides(number: int) -> bool:
        """One member of an ensemble agrees with the answers too, but they do not follow when it is turned round."""

        def turn(each: int, tensor: Tensor) -> Tensor | None:
            return (tensor.amax(tuple(range(1, tensor.ndim)), keepdim=True) - tensor) / 4 if each == number else None

        return not _mostly(is_correct(_watched(model, probe, classes, turn), output.argmax(dim=1)))

    deciding = (rows for number, rows in tensors.items() if agrees(rows) and (rows.equal(output) or decides(number)))
    earliest = next(deciding, output)
    rescaled = [rows for rows in (*tensors.values(), output) if _same_logits(earliest, rows) and agrees(rows)]
    logits = rescaled[-1] if rescaled else earliest
    in_order = output.gather(1, logits.argsort(dim=1, stable=True))
    return RealLogits(logits, logits is output, bool((in_order[:, 1:] >= in_order[:, :-1]).all()))


def find_exit(model: nn.Module, entry: Entry | None, probe: Tensor, logits: Tensor) -> Exit | None:
    """The first tensor that holds these logits. An optimised copy may never show them."""
    _, tensors = _record(entered(model, entry), _taped(probe), logits.shape[1])
    totals = logits.sum(dim=1)
    probabilities = bool((logits >= 0).all() and totals.allclose(totals[0], rtol=1e-4, atol=0))
    for number, rows in tensors.items():
        if _same_logits(rows, logits):
            slopes, shifts, _ = _fit(rows.T, logits.T)
            unit = logits.std() if not probabilities else totals[0]
            return Exit(number, (slopes / unit).float(), (shifts / unit).float(), probabilities)
    return None


def find_entry(model: nn.Module, probe: Tensor) -> Entry | None:
    """The last tensor that is still the input, but for a slight change and a scale and shift of each channel."""
    entries, channels = [], probe.transpose(0, 1).flatten(1)

    def note(number: int, tensor: Tensor) -> None:
        if (rows := rows_of(tensor.detach(), len(probe))) is not None:
            line = _fit(channels, rows.reshape(probe.shape).transpose(0, 1).flatten(1))
            if line.misfit < ENTRY_MISFIT:
                entries.append(Entry(number, line.slopes.float()))

    _watched(model, _taped(probe), probe[0].numel(), note)
    return entries[-1] if entries else None


def _mostly(holds: Tensor) -> bool:
    return bool(holds.float().mean() >= LEAST_AGREEMENT)


def _taped(probe: Tensor) -> Tensor:
    return probe.detach().requires_grad_()


def _watched(model: Callable[[Tensor], Tensor], probe: Tensor, width: int, visit: Visit) -> Tensor:
    with seeded(0, probe.device):  # every pass meets the same noise
        return Watch(width, visit).run(model, probe.clone()).detach().double()


def _record(model: Callable[[Tensor], Tensor], probe: Tensor, classes: int) -> tuple[Tensor, dict[int, Tensor]]:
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
