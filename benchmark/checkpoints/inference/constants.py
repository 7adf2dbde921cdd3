"""The normalisation constants, read from the first batch-norm.

Only a convolution lies between the input and that layer, so its statistics under any constants follow in closed form
from the mean and covariance of the image patches.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import product
from types import EllipsisType

import torch
import torch.nn.functional as F
from torch import Tensor

from lcabench.benchmark.checkpoints.inference.fingerprint import Statistics
from lcabench.benchmark.checkpoints.inference.images import Augmented, mixed, noisy
from lcabench.benchmark.checkpoints.settings import spell
from lcabench.benchmark.data.tracks import Track

NEAR = 0.25  # constants that miss by more than this explain nothing
CLOSE = 0.015  # constants that miss by less than this leave nothing to explain
SAME = 0.03  # sets that differ by less, in deviations, are one set to the fingerprint
LEAST_LEAD, LEAD_PER_MISFIT = 1.05, 24  # the ratio of misfits by which one set must beat another
PATCH_WORK = 3 * 10**10  # multiplications for one covariance; beyond them the patches are sampled


@dataclass(frozen=True)
class Constants:
    mean: tuple[float, ...]
    std: tuple[float, ...]
    usual: bool = True  # a rare set must win clearly, and a usual one need not beat it clearly

    @property
    def settings(self) -> dict[str, str]:
        return {"mean": spell(self.mean), "std": spell(self.std)}

    def __str__(self) -> str:
        return f"mean={spell(self.mean)} std={spell(self.std)}"

    def resembles(self, other: "Constants") -> bool:
        channels = zip(self.mean, self.std, other.mean, other.std, strict=False)
        return len(self.mean) == len(other.mean) and all(
            max(abs(mean - m), abs(std - s)) < SAME * std for mean, std, m, s in channels
        )


DEEPMIND = Constants((0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616))


def in_use(track: Track) -> list[Constants]:
    """The sets that people train with."""
    channels = len(track.mean)

    def uniform(mean: float, std: float, usual: bool = False) -> Constants:
        return Constants((mean,) * channels, (std,) * channels, usual)

    sets = [uniform(0, 1, usual=True), uniform(0.5, 0.5, usual=True), Constants(track.mean, track.std)]
    if channels == 3 and track.video:
        sets += [
            Constants((0.4345, 0.4051, 0.3775), (0.2768, 0.2713, 0.2737)),  # 3D-ResNets-PyTorch, for Kinetics
            Constants((0.4477, 0.4209, 0.3906), (0.2767, 0.2695, 0.2714), usual=False),  # and for ActivityNet
            Constants((0.43216, 0.394666, 0.37645), (0.22803, 0.22145, 0.216989)),  # torchvision's video models
            Constants((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # ImageNet
        ]
    elif channels == 3:
        sets += [
            Constants((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),  # kuangliu/pytorch-cifar
            Constants((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # ImageNet
            Constants((0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762), usual=False),  # CIFAR-100
        ]
    else:
        sets += [uniform(0.1307, 0.3081), uniform(0, 1 / 16)]  # MNIST; the digits as scikit-learn counts them
    centred = [Constants(track.mean, (std,) * channels, usual=False) for std in (1, 1 / 255)]
    return [*dict.fromkeys(sets), *centred, uniform(0.5, 0.25), uniform(0.5, 1), uniform(0, 1 / 255)]


@dataclass(frozen=True)
class Fit:
    constants: Constants
    view: Augmented  # under which they fit best
    misfit: float

    @property
    def is_near(self) -> bool:
        return self.misfit < NEAR

    def beats(self, other: "Fit") -> bool:
        """The worse a fit is, the more is unexplained, and the wider its lead must be."""
        return other.misfit > (LEAST_LEAD + LEAD_PER_MISFIT * self.misfit) * self.misfit


@dataclass(frozen=True)
class FirstLayer:
    weight: Tensor
    bias: Tensor | None
    stride: tuple[int, ...]
    recorded: Statistics
    views: Sequence[Augmented]  # the two usual ones first

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        """The means and covariances of each colour's two responses, to it and to a constant. They sum to the output."""
        (width, colours), kernel = self.weight.shape[:2], tuple(self.weight.shape[2:])
        filters = torch.zeros(width, 2, colours, colours + 1, math.prod(kernel), dtype=torch.float64)
        for colour in range(colours):
            filters[:, 0, colour, colour] = filters[:, 1, colour, -1] = self.weight[:, colour].flatten(1)
        filters = filters.view(width, 2 * colours, -1)
        patches = [_patch_moments(view, kernel, self.stride) for view in self.views]
        means = torch.stack([filters @ mean for mean, _ in patches])
        return means, torch.stack([filters @ covariance @ filters.mT for _, covariance in patches])

    def best(self, sets: Sequence[Constants]) -> Fit:
        return min(self._fit_all(sets), key=lambda fit: fit.misfit)

    def contenders(self, sets: Sequence[Constants]) -> list[Fit]:
        """Those that the evidence leaves standing, best first: one if it decides, and none if nothing fits."""
        best, *others = sorted(self._fit_all(sets), key=lambda fit: fit.misfit)
        if not best.is_near:
            return []
        standing = [x for x in others if not best.beats(x) and (x.constants.usual or not best.constants.usual)]
        if not standing and best.misfit > CLOSE:
            standing = self._disguised(best, sets)
        if not any(best.constants.mean):  # nobody trains on pixels that are slightly rescaled
            return [best, *standing]
        # With free constants, a rare augmentation could mimic anything.
        plausible = [x for x in self._fit_all(_around(best.constants)) if x.view in (*self.views[:2], best.view)]
        unlisted = min([best, *plausible], key=lambda fit: fit.misfit)
        return [unlisted, best, *standing] if unlisted.beats(best) else [best, *standing]

    def _disguised(self, best: Fit, sets: Sequence[Constants]) -> list[Fit]:
        """Any set that fits better under mixup, which passes for a larger std, or noise, which passes for a smaller."""
        views = [change(view) for view in self.views[:2] for change in (mixed, noisy)]
        other = replace(self, views=views).best([x for x in sets if x.usual])
        return [other] if other.misfit < best.misfit and not other.constants.resembles(best.constants) else []

    def _fit_all(self, sets: Sequence[Constants]) -> list[Fit]:
        mean, std = torch.tensor([(x.mean, x.std) for x in sets], dtype=torch.float64).unbind(1)
        factors = torch.cat([1 / std, -mean / std], dim=1)
        means = torch.einsum("si,vci->svc", factors, self._moments[0]) + (0 if self.bias is None else self.bias)
        variances = torch.einsum("sij,vcij->svc", factors[:, None] * factors[..., None], self._moments[1])
        misfits, views = self.recorded.residuals(means, variances).abs().mean(-1).min(-1)
        return [
            Fit(x, self.views[v], misfit) for x, v, misfit in zip(sets, views.tolist(), misfits.tolist(), strict=True)
        ]


def _around(known: Constants) -> list[Constants]:
    """Sets that nobody is known to use, clearly apart from this one. They catch an author's own constants."""
    return [
        Constants(
            tuple(round(mean + shift / 20 * std, 3) for mean, std in zip(known.mean, known.std, strict=True)),
            tuple(float(f"{1.04**scale * std:.3g}") for std in known.std),
        )
        for shift, scale in product(range(-8, 9), repeat=2)
        if max(abs(shift), abs(scale)) >= 2
    ]


@lru_cache(maxsize=16)
def _patch_moments(view: Augmented, kernel: tuple[int, ...], stride: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    shown = view.planes[:, -1:]
    blanked = torch.cat([view.planes[:, :-1] * shown, shown], dim=1)
    total, products, count = torch.zeros(1).double(), torch.zeros(1).double(), 0
    size, random = blanked.shape[1] * math.prod(kernel), torch.Generator().manual_seed(0)
    most = max(1, PATCH_WORK // size**2 // len(blanked))  # patches of each sample
    for chunk in blanked.split(16):
        windows = F.pad(chunk, [(side - 1) // 2 for side in reversed(kernel) for _ in range(2)])
        for side, step in zip(kernel, stride, strict=True):
            windows = windows.unfold(2, side, step).movedim(2, -1)
        windows = windows.permute(0, 1, *range(2, windows.ndim, 2), *range(3, windows.ndim, 2))  # taps, then places
        if math.prod(places := windows.shape[-len(kernel) :]) > most:
            chosen = [torch.randint(side, (most,), generator=random) for side in places]
            index: tuple[EllipsisType | Tensor, ...] = (..., *chosen)
            windows = windows[index]
        patches = windows.reshape(len(chunk), size, -1)
        total = total + patches.sum((0, 2))
        products = products + (patches @ patches.mT).double().sum(0)
        count += len(chunk) * patches.shape[2]
    mean = total / count
    return mean, products / count - mean.outer(mean)
