"""LCA as torch layers."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.lca.dense import DenseLCA
from lcabench.benchmark.lca.dynamics import Dynamics

CHOICES = {"standardize": ("channel", "sample", "none"), "threshold": ("soft", "hard"), "padding": ("same", "valid")}
DIVERGED = 1.5  # a code that misses the input by this many times the input's own norm is far worse than no code


class LCAConv(nn.Module):
    """Replaces its input by a sparse code over the dictionary `weight`, which is frozen by default."""

    axes: ClassVar[tuple[str, ...]]
    pad_time = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int] = 7,
        stride: int | Sequence[int] = 2,
        lambda_: float = 0.5,
        tau: float = 100,
        iterations: int = 600,
        standardize: str = "channel",
        threshold: str = "soft",
        nonnegative: bool = True,
        padding: str = "same",
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = _count("in_channels", in_channels), _count("out_channels", out_channels)
        self.kernel_size, self.stride = self._per_axis("kernel_size", kernel_size), self._per_axis("stride", stride)
        self.lambda_, self.tau, self.iterations = lambda_, tau, iterations
        self.standardize, self.threshold, self.nonnegative, self.padding = standardize, threshold, nonnegative, padding
        self.dynamics()  # refuse bad settings now, not at the first call
        weight = nn.init.trunc_normal_(torch.empty(out_channels, in_channels, *self.kernel_size))
        self.weight = nn.Parameter(unit_norm(weight), requires_grad=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.encode(self.canvas(images)).to(images.dtype)

    def canvas(self, images: Tensor) -> Tensor:
        """The standardised, zero-padded input, less any edge that no feature reaches. Float32 at least."""
        if images.ndim != len(self.axes) + 2 or images.shape[1] != self.in_channels or not images.is_floating_point():
            raise InputError(
                f"This LCA layer takes floats shaped (batch, {self.in_channels}, {', '.join(self.axes)}), "
                f"but got {images.dtype} shaped {tuple(images.shape)}."
            )
        edges = self.edges(images.shape[2:])
        images = images.to(torch.float64 if torch.float64 in (images.dtype, self.weight.dtype) else torch.float32)
        return F.pad(standardise(images, self.standardize), edges)

    def encode(self, canvas: Tensor) -> Tensor:
        """The code for a batch of canvases. A sample that holds NaN or infinity gets a code of NaN."""
        dynamics, weight = self.dynamics(), self.weight.to(canvas.dtype)
        if not torch.is_grad_enabled():  # autograd would still report these as needing a gradient
            canvas, weight = canvas.detach(), weight.detach()
        solution: tuple[Tensor, Tensor] = _solver_for(canvas, weight).apply(canvas, weight, dynamics)
        code, misfit = solution
        size = canvas.detach().flatten(1).norm(dim=1)
        settled = (misfit <= DIVERGED * size) & size.isfinite() & weight.isfinite().all()
        if settled.all():
            return code
        if not weight.isfinite().all():
            raise InputError(
                "The LCA dictionary holds NaN or infinite weights. Use a checkpoint saved before they arose."
            )
        if (size.isfinite() & ~settled).any():
            raise InputError(
                f"The LCA steps diverge at tau={self.tau:g}. Raise tau, and check that the features have unit norm."
            )
        return code * torch.where(settled, 1.0, torch.nan).view(-1, *[1] * (code.ndim - 1))

    def edges(self, sides: Sequence[int]) -> list[int]:
        """The padding, as `F.pad` takes it, that turns an input of these sides into a canvas."""
        edges: list[int] = []
        for axis, side, size, stride in zip(self.axes, sides, self.kernel_size, self.stride, strict=True):
            margin = size // 2 if self.padding == "same" and (self.pad_time or axis != "frames") else 0
            slack = side + 2 * margin - size
            if slack < 0 or side == 0:
                raise InputError(f"An input of {tuple(sides)} is too small for an LCA kernel of {self.kernel_size}.")
            edges = [margin, margin - slack % stride, *edges]
        return edges

    def dynamics(self) -> Dynamics:
        """The current settings, checked."""
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"LCA {name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}.")
        if self.padding == "same" and any(size % 2 == 0 for size in self.kernel_size):
            raise InputError(f"LCA padding 'same' needs an odd kernel, not {self.kernel_size}. Use padding 'valid'.")
        if not (isinstance(self.lambda_, Real) and 0 <= self.lambda_ < math.inf):
            raise InputError(f"LCA lambda must be a finite number, 0 or more, not {self.lambda_!r}.")
        if not (isinstance(self.tau, Real) and 1 <= self.tau < math.inf):
            raise InputError(f"LCA tau must be a finite number, 1 or more, not {self.tau!r}: shorter ones diverge.")
        steps = _count("iterations", self.iterations) - 1  # lcapt returns the code from before its last update
        hard = self.threshold == "hard"
        return Dynamics(self.stride, float(self.lambda_), 1 / float(self.tau), steps, hard, self.nonnegative)

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "lambda_", "tau", "iterations", *CHOICES, "nonnegative")
        settings = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"{self.in_channels}, {self.out_channels}, {settings}"

    def _per_axis(self, name: str, value: int | Sequence[int]) -> tuple[int, ...]:
        values = value if isinstance(value, Sequence) else [value] * len(self.axes)
        if len(values) != len(self.axes):
            raise InputError(f"LCA {name} must be one number, or one each for {', '.join(self.axes)}, not {value!r}.")
        return tuple(_count(name, each) for each in values)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        """Also accept lcapt's keys."""
        state_dict.pop(prefix + "forward_pass", None)
        if prefix + "weights" in state_dict and prefix + "weight" not in state_dict:
            state_dict[prefix + "weight"] = state_dict.pop(prefix + "weights")
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class LCAConv2d(LCAConv):
    """LCA over images, (batch, channels, height, width). The defaults are the paper's for CIFAR-10."""

    axes = ("height", "width")


class LCAConv3d(LCAConv):
    """LCA over clips, (batch, channels, frames, height, width). `pad_time=False` pads only height and width."""

    axes = ("frames", "height", "width")

    def __init__(self, *args: Any, pad_time: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.pad_time = pad_time

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, pad_time={self.pad_time}"


def unit_norm(weight: Tensor) -> Tensor:
    return F.normalize(weight.flatten(1)).view(weight.shape)


def _solver_for(canvas: Tensor, weight: Tensor) -> type[torch.autograd.Function]:
    if canvas.device.type != "cpu" or canvas.dtype != torch.float32 or weight.requires_grad:
        return DenseLCA
    from lcabench.benchmark.lca.sparse.solver import SparseLCA  # loads the kernels, which only LCA should wait for

    return SparseLCA


def standardise(images: Tensor, over: str) -> Tensor:
    """Zero mean and unit (unbiased) deviation, over each `sample` or each `channel` of each frame."""
    if over == "none":
        return images
    values = images.flatten(1 if over == "sample" else -2).contiguous()
    values = values - values[..., :1].detach()  # a flat image becomes exactly zero, not its mean's rounding error
    values = values - values.mean(-1, keepdim=True)
    deviation: Tensor = values.norm(dim=-1, keepdim=True) / math.sqrt(max(values.shape[-1] - 1, 1))
    return (values / (deviation + 1e-12)).view(images.shape)


def _count(name: str, value: object) -> int:
    if not isinstance(value, Integral) or value < 1:
        raise InputError(f"LCA {name} must be a whole number, 1 or more, not {value!r}.")
    return int(value)
