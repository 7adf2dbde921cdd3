"""What has to be known about a torch module before any of it is replaced."""

import torch
from torch import Tensor, nn

from lcabench.benchmark.acceleration.cpu.layers import Shape


def input_shapes(model: nn.Module, probe: Tensor) -> dict[nn.Module, Shape]:
    """The shape of a sample, for each module that is called on one batch of images."""
    shapes: dict[nn.Module, Shape] = {}

    def note(module: nn.Module, inputs: tuple[object, ...]) -> None:
        if len(inputs) == 1 and isinstance(x := inputs[0], Tensor) and x.ndim == 4:
            shapes.setdefault(module, tuple(x.shape[1:]))

    handles = [module.register_forward_pre_hook(note) for module in model.modules()]
    with torch.no_grad():
        model(probe[:2].clone())
    for handle in handles:
        handle.remove()
    return shapes


def is_plain(module: nn.Module) -> bool:
    """Whether calling it runs its class's `forward` and nothing else."""
    kinds = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
    hooked = any(getattr(module, f"_{kind}") or getattr(nn.modules.module, f"_global_{kind}") for kind in kinds)
    return not hooked and "forward" not in vars(module)
