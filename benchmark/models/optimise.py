"""A faster copy of a model that computes the same function."""

import copy
from collections import Counter
from contextlib import suppress

import torch
from torch import Tensor, fx, nn
from torch.nn.utils import fuse_conv_bn_eval

from lcabench.benchmark.kernels.inspection import input_shapes, is_plain
from lcabench.benchmark.lca.layers import LCAConv
from lcabench.benchmark.models.graph import GraphNetwork

TOLERANCE = 1e-4  # of the largest output


def optimised(model: nn.Module, probe: Tensor) -> nn.Module:
    """The fastest frozen copy of `model` that answers `probe` as it does; or `model` itself, if there is none.

    A caller's own module may do anything, so any failure here means only that it runs as it is.
    """
    expected = _answer(model, probe)
    for channels_last in (True, False):  # a `view` in the caller's code may need torch's default layout
        with suppress(Exception):
            faster = _faster_copy(model, probe, channels_last)
            if (_answer(faster, probe) - expected).abs().max() <= TOLERANCE * expected.abs().max():
                return faster
    return model


def runs_in_flat_memory(model: nn.Module) -> bool:
    """Whether this optimised CPU model holds only a few samples' activations, however large its batch."""
    from lcabench.benchmark.kernels import modules

    return modules.is_one_program(model)


def _faster_copy(model: nn.Module, probe: Tensor, channels_last: bool) -> nn.Module:
    faster = copy.deepcopy(model).requires_grad_(False)
    with suppress(Exception):  # control flow that depends on the input cannot be traced
        _fold_batch_norm(faster)
    for module in faster.modules():
        if channels_last and type(module) is nn.Conv2d:
            module.to(memory_format=torch.channels_last)
    if probe.is_cpu:
        from lcabench.benchmark.kernels import modules  # loads the kernels, which a GPU should not wait for

        modules.accelerate(faster, input_shapes(faster, probe), channels_last)
    return faster


@torch.no_grad()
def _answer(model: nn.Module, probe: Tensor) -> Tensor:
    output: Tensor = model(probe.clone())
    return output


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, LCAConv | GraphNetwork) or super().is_leaf_module(module, name)


def _fold_batch_norm(model: nn.Module) -> None:
    """The trace only finds the pairs. The model's own `forward` still runs, so no branch of it is frozen."""
    # Tracing leaves proxies in any attribute that `forward` sets, so it gets a copy of its own.
    calls = _Tracer().trace(copy.deepcopy(model)).find_nodes(op="call_module")
    uses = Counter(call.target for call in calls)
    for call in calls:
        source = next(iter(call.all_input_nodes), call)
        if not (
            source.op == "call_module" and len(source.users) == 1 and uses[call.target] == uses[source.target] == 1
        ):
            continue
        conv, norm = model.get_submodule(source.target), model.get_submodule(call.target)
        if not (type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d and is_plain(conv) and is_plain(norm)):
            continue
        if norm.running_var is not None:
            model.set_submodule(source.target, fuse_conv_bn_eval(conv, norm))
            model.set_submodule(call.target, nn.Identity())
