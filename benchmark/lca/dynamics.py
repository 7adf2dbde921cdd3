"""The recurrence that both solvers compute.

`Phi` turns a code into a picture on the zero-padded canvas `x`, and `d` is each feature's squared norm. From `u = 0`:

    a = threshold(u)
    u <- u + rate * (Phi^T (x - Phi a) + d * a - u)

The code is `threshold(u)` after `steps` of these. The threshold's slope is 1 where a unit is on and 0 elsewhere, so
one bit per unit and step gives the exact gradient of the unrolled loop. Going backward from `p = on * dL/da`:

    dL/dx += rate * Phi p
    p <- p - rate * (p + on * (Phi^T Phi p - d * p))
"""

from dataclasses import dataclass

WATCHED_STEPS = 16  # divergence is judged on the last steps, since an early overshoot can die out


@dataclass(frozen=True)
class Dynamics:
    stride: tuple[int, ...]
    lambda_: float
    rate: float  # 1 / tau
    steps: int
    hard: bool
    nonnegative: bool

    @property
    def watched_from(self) -> int:
        """A solver's `misfit` is the largest `|x - Phi a|` after this many steps or more."""
        return max(self.steps - WATCHED_STEPS, 0) + 1
