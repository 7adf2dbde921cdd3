"""A faster copy of a model that computes the same function."""

import copy
import dis
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise

import torch
from torch import Tensor, fx, nn
from torch.nn.utils import fuse_conv_bn_eval

from lcabench.benchmark.acceleration.cpu.inspection import input_shapes, is_plain
from lcabench.benchmark.acceleration.passes import SharedStart, split_at_noise

TOLERANCE = 1e-4  # of the largest output
MAX_KERNEL_WEIGHTS = 100_000_000  # the CPU kernels keep up to 32 bytes for each


def optimised(model: nn.Module, probe: Tensor) -> nn.Module:
    """The fastest frozen copy of `model` that answers `probe` as it does; or `model` itself, if there is none.

    A caller's own module may do anything, so any failure here means only that it runs as it is.
    """
    if halves := split_at_noise(model):
        steady, noisy = halves
        return SharedStart(optimised(steady, probe), optimised(noisy, steady(probe).detach()))
    for channels_last in (True, False):  # a `view` in the caller's code may need torch's default layout
        with suppress(Exception):
            return _verified(_faster_copy(model, probe, channels_last), model, probe)
    return model


def runs_in_flat_memory(model: nn.Module) -> bool:
    """Whether this optimised CPU model holds only a few samples' activations, however large its batch."""
    from lcabench.benchmark.acceleration.cpu import modules

    return modules.is_one_program(model)


def _faster_copy(model: nn.Module, probe: Tensor, channels_last: bool) -> nn.Module:
    faster = copy.deepcopy(model).requires_grad_(False)
    for parent in input_shapes(faster, probe):
        with suppress(Exception):  # not all code can be traced
            _fold_batch_norm(parent)
    for module in faster.modules():
        if channels_last and type(module) is nn.Conv2d:
            module.to(memory_format=torch.channels_last)
    if probe.is_cpu and sum(weight.numel() for weight in faster.parameters()) <= MAX_KERNEL_WEIGHTS:
        from lcabench.benchmark.acceleration.cpu import modules  # loads the kernels, which a GPU should not wait for

        modules.accelerate(faster, input_shapes(faster, probe), channels_last)
    return faster


@torch.no_grad()
def _verified(faster: nn.Module, model: nn.Module, probe: Tensor) -> nn.Module:
    with torch.random.fork_rng([probe.device] if probe.is_cuda else []):  # so that both draw the same noise, if any
        expected = model(probe.clone())
    if not (faster(probe.clone()) - expected).abs().max() <= TOLERANCE * expected.abs().max():
        raise ValueError("The copy answers otherwise.")
    return faster


def _fold_batch_norm(parent: nn.Module) -> None:
    """The parent's own `forward` still runs; only its children change."""
    kinds = {name: type(child) for name, child in parent.named_children() if is_plain(child)}
    if not {nn.Conv2d, nn.BatchNorm2d} <= set(kinds.values()):
        return
    for first, second in _chained_children(parent):
        if (kinds.get(first), kinds.get(second)) == (nn.Conv2d, nn.BatchNorm2d):
            conv, norm = getattr(parent, first), getattr(parent, second)
            if norm.running_var is not None and not norm.training:
                setattr(parent, first, fuse_conv_bn_eval(conv, norm))
                setattr(parent, second, nn.Identity())


def _chained_children(parent: nn.Module) -> list[tuple[str, str]]:
    """The children that are called once, in pairs where the second is the only reader of the first."""
    if "forward" in vars(parent) or _branches(parent.forward):
        return []
    if type(parent).forward is nn.Sequential.forward:
        return list(pairwise(parent._modules))
    # Tracing leaves proxies in any attribute that `forward` sets, so it gets a copy of its own.
    calls = _Tracer().trace(copy.deepcopy(parent)).find_nodes(op="call_module")
    uses = Counter(call.target for call in calls)
    once = {call for call in calls if uses[call.target] == 1}
    pairs = [(call, next(iter(call.users))) for call in calls if call in once and len(call.users) == 1]
    return [(first.target, second.target) for first, second in pairs if second in once]


def _branches(forward: Callable[..., object]) -> bool:
    """A trace shows one path only. A test for an optional child, which stays None or not, does not count."""
    return any("_IF_" in each.opname and "NONE" not in each.opname for each in dis.get_instructions(forward))


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return True
