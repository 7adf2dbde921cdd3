"""LCA's lambda and the length of its run, read from the first batch-norm by least squares.

The two can be told apart: lambda moves each channel's mean, and a longer run leaves fewer and larger values, which
raises every variance. Of tau and the iterations only the ratio shows, and only the ratio matters.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from lcabench.benchmark.checkpoints.inference.alternatives import LAMBDAS
from lcabench.benchmark.checkpoints.inference.probe import Guess, Place, Probe
from lcabench.benchmark.checkpoints.settings import MAX_LAMBDA, spell
from lcabench.benchmark.models.description import MAX_ITERATIONS, LCAFrontend

RARE_LAMBDAS = (0.01, 0.05, 0.15, 0.2, 0.3, 0.4, 0.6, 0.75, 1.25, 1.5, 2.0)
# Logarithms. Under the right settings, estimates for trained networks were off by up to 0.08 and 0.12.
LAMBDA_TOLERANCE, ITERATIONS_TOLERANCE = 0.11, 0.2
SHARP = 1.5  # tolerances; an estimate with a larger standard error settles nothing
HIGHER, SHORTER = 1.25, 0.6  # the changes that are tried; in these directions they cost less, and cannot diverge
REACH = math.log(4)  # of one estimate, which extrapolates from a small change


@dataclass(frozen=True)
class Interval:
    value: float
    error: float  # of its logarithm
    tolerance: float

    @classmethod
    def of(cls, own: float, factor: float, place: Place, tolerance: float) -> Self:
        """From the statistics' place between a value and `factor` times as much."""
        step = math.log(factor)
        return cls(own * math.exp(max(-REACH, min(place.share * step, REACH))), place.error * abs(step), tolerance)

    @property
    def is_sharp(self) -> bool:
        return self.error < SHARP * self.tolerance

    def allows(self, value: float) -> bool:
        factor = math.exp(min(max(self.tolerance, 2 * self.error), REACH))
        return self.value / factor <= value <= self.value * factor


def tune(probe: Probe, feeds: Sequence[Guess], start: LCAFrontend) -> tuple[Guess, dict[str, bool]]:
    """A better guess, and for each of the two settings whether the statistics are sure of it.

    It has the values of `start` if they allow them, and else the roundest that they do.
    """
    own = probe.guess.description.lca
    assert own
    feed, (higher, shorter) = probe.refit(
        feeds,
        probe.guess.changed({"lca.lambda": spell(min(HIGHER * own.lambda_, MAX_LAMBDA))}),
        probe.guess.changed({"lca.iterations": spell(math.ceil(SHORTER * own.iterations))}),
    )
    lambda_ = Interval.of(own.lambda_, HIGHER, higher, LAMBDA_TOLERANCE)
    iterations = Interval.of(own.iterations, SHORTER, shorter, ITERATIONS_TOLERANCE)
    nearest_rare = min(RARE_LAMBDAS, key=lambda value: abs(value - lambda_.value))
    listed = next(filter(lambda_.allows, (start.lambda_, *LAMBDAS, nearest_rare)), None)
    count = start.iterations if iterations.allows(start.iterations) else _rounded(iterations.value)
    settings = {
        "lca.lambda": spell(min(_rounded(lambda_.value), MAX_LAMBDA) if listed is None else listed),
        "lca.iterations": spell(min(math.ceil(count), MAX_ITERATIONS)),
    }
    return feed.changed(settings), {
        "lca.lambda": listed is not None and lambda_.is_sharp,
        "lca.iterations": iterations.is_sharp,
    }


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
