"""Running a caller's own module, and giving it back as it came."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from lcabench.benchmark.attacks.classifier import best_device
from lcabench.benchmark.runtime.precision import full_precision


@contextmanager
def borrowed(model: nn.Module, device: str | None = None) -> Iterator[torch.device]:
    """Hold the model in evaluation mode, in float32 and on a device, outside any inference mode or autocast.

    Without `device`, a model that is on a GPU stays there, and any other goes to the first GPU if there is one.
    The model's own tensors are never changed: converted copies take their place for a while.
    """
    origin = device_of(model)
    place = origin if device is None and origin and origin.type == "cuda" else best_device(device)
    with ExitStack() as undo, torch.inference_mode(False), torch.enable_grad(), full_precision(place):
        stand_ins: dict[Tensor, Tensor] = {}  # so that tied weights stay tied
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
            for table in _tables(module):
                for name, tensor in list(table.items()):
                    if isinstance(tensor, Tensor):
                        undo.callback(table.__setitem__, name, tensor)
                        if tensor not in stand_ins:
                            stand_ins[tensor] = _converted(tensor, place)
                        table[name] = stand_ins[tensor]
        model.eval()
        yield place


def device_of(model: nn.Module) -> torch.device | None:
    return next((tensor.device for tensor in chain(model.parameters(), model.buffers())), None)


def _tables(module: nn.Module) -> list[Any]:
    """Where a module keeps tensors. Constants such as a mean are often plain attributes."""
    return [module._parameters, module._buffers, vars(module)]


def _converted(tensor: Tensor, device: torch.device) -> Tensor:
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    if (tensor.device, tensor.dtype) == (device, dtype) and not tensor.is_inference():
        return tensor
    converted = tensor.detach().to(device, dtype, copy=True)  # a tensor made in inference mode cannot be on a tape
    return nn.Parameter(converted, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else converted
