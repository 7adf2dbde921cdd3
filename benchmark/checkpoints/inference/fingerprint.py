"""A batch-norm's running mean and variance record what it saw in training."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lcabench.benchmark.checkpoints.formats.networks import Weights

KEPT = 0.9  # of the running statistics at each step, under torch's default momentum
WORST = 3.0  # a residual is cut off here, so that no few channels decide


@dataclass(frozen=True)
class Statistics:
    mean: Tensor
    variance: Tensor

    def residuals(self, mean: Tensor, variance: Tensor) -> Tensor:
        """How far measured statistics lie from these: for each channel a shift in deviations, then a log scale."""
        floor = 0.02 * self.variance.mean() + 1e-20  # mutes the channels that died in training
        shift = (mean - self.mean) / (self.variance + floor).sqrt()
        scale = 0.5 * ((variance + floor) / (self.variance + floor)).log()
        return torch.cat([shift, scale], dim=-1).nan_to_num(WORST).clamp(-WORST, WORST)


def training_steps(weights: Weights) -> int:
    """Zero also for a file from before torch counted them."""
    return max((int(count) for key, count in weights.items() if key.endswith(".num_batches_tracked")), default=0)


def is_blank(weights: Weights) -> bool:
    """Whether the statistics are still those of a new network."""
    return all(bool((variance == 1).all()) for key, variance in weights.items() if key.endswith(".running_var"))


def recorded(weights: Weights) -> dict[str, Statistics]:
    """By the path of each batch-norm. After few steps, the share of the initial values is taken out."""
    paths = [key.removesuffix(".running_var") for key in weights if key.endswith(".running_var")]
    steps = training_steps(weights)
    initial = KEPT**steps if steps > 0 else 0.0
    if any(weights[f"{path}.running_var"].min() < 0.99 * initial for path in paths):
        initial = 0.0  # another momentum was used
    return {
        path: Statistics(
            weights[f"{path}.running_mean"] / (1 - initial),
            (weights[f"{path}.running_var"] - initial).clamp(min=0) / (1 - initial),
        )
        for path in paths
    }
