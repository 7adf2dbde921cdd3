"""A faster copy of a model that computes the same function."""

import ast
import copy
import inspect
import logging
import textwrap
from collections import Counter
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, fx, nn
from torch.nn.utils import fuse_conv_bn_eval

from lcabench.benchmark.acceleration.cpu.inspection import input_shapes, is_plain
from lcabench.benchmark.acceleration.passes import SharedStart, split_at_noise
from lcabench.benchmark.models.frontends import VOneCells, VOneNoise

TOLERANCE = 1e-4  # of the largest output
MAX_KERNEL_WEIGHTS = 100_000_000  # the CPU kernels keep up to 32 bytes for each

log = logging.getLogger(__name__)


def optimised(model: nn.Module, probe: Tensor, *, planar: bool = False) -> nn.Module:
    """The fastest frozen copy of `model` that answers `probe` as it does; or `model` itself, if there is none.

    A caller's own module may do anything, so any failure here means only that it runs as it is.
    A `planar` copy keeps torch's default memory layout.
    """
    if halves := split_at_noise(model):
        return _optimised_vonenet(*halves, probe)
    for channels_last in [False] if planar else [True, False]:  # a `view` in the caller's code may need the default
        try:
            return _verified(_faster_copy(model, probe, channels_last), model, probe)
        except Exception as error:
            failure = repr(error)
    log.warning("The model runs without acceleration, since making a faster copy failed: %.200s", failure)
    return model


def runs_in_flat_memory(model: nn.Module) -> bool:
    """Whether this optimised CPU model holds only a few samples' activations, however large its batch."""
    from lcabench.benchmark.acceleration.cpu import modules

    return modules.is_one_program(model)


def _optimised_vonenet(steady: nn.Sequential, noisy: nn.Sequential, probe: Tensor) -> SharedStart:
    rates, cells, noise = steady(probe).detach(), steady[-1], noisy[0]
    has_kernel = rates.is_cpu and rates.dtype == torch.float32 and is_plain(cells) and is_plain(noise)
    if not (has_kernel and type(cells) is VOneCells and type(noise) is VOneNoise and cells.cells == noise.cells):
        return SharedStart(optimised(steady, probe), optimised(noisy, rates))
    from lcabench.benchmark.acceleration.vone import FusedVOneNet  # loads the kernels

    return FusedVOneNet(optimised(steady[:-1], probe, planar=True), cells.cells, optimised(noisy[1:], rates))


def _faster_copy(model: nn.Module, probe: Tensor, channels_last: bool) -> nn.Module:
    faster = copy.deepcopy(model).requires_grad_(False)
    for parent in input_shapes(faster, probe):
        try:
            _fold_batch_norm(parent)
        except Exception as error:  # not all code can be read or traced
            log.info("The batch-norms of %s are not folded: %.200r", type(parent).__name__, error)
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
    if "forward" in vars(parent):
        return []
    if type(parent).forward is nn.Sequential.forward:
        return list(pairwise(parent._modules))
    if _has_branches(parent.forward):
        raise ValueError("Its forward has branches, and a trace would show only one.")
    # Tracing leaves proxies in any attribute that `forward` sets, so it gets a copy of its own.
    calls = _Tracer().trace(copy.deepcopy(parent)).find_nodes(op="call_module")
    uses = Counter(call.target for call in calls)
    once = {call for call in calls if uses[call.target] == 1}
    pairs = [(call, next(iter(call.users))) for call in calls if call in once and len(call.users) == 1]
    return [(first.target, second.target) for first, second in pairs if second in once]


def _has_branches(forward: Callable[..., object]) -> bool:
    """A test for an optional child, as in `if self.downsample is not None`, always goes one way and does not count."""
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(forward)))):
        match node:
            case ast.If(test=test) | ast.IfExp(test=test) if ast.unparse(test).endswith((" is None", " is not None")):
                continue
            case ast.If() | ast.IfExp() | ast.While() | ast.Match() | ast.BoolOp() | ast.comprehension(ifs=[_, *_]):
                return True
    return False


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return True
