"""Which of two guesses at a network's settings explains its statistics better."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from lcabench.benchmark.checkpoints.evidence.fingerprint import recorded
from lcabench.benchmark.checkpoints.evidence.images import View, shifted
from lcabench.benchmark.checkpoints.evidence.trace import Candidate, Trace
from lcabench.benchmark.checkpoints.networks import Weights
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import Description
from lcabench.benchmark.models.network import build_frontend

WORK = 5e9  # multiplications in the longest pass; a count, not a time, so that every machine decides alike
FEW, SOME, MANY = 16, 32, 128  # images
FEW_CODES = 8  # LCA costs more than most backbones
WINDOW = 7  # batch-norms that judge a setting, from the unit where it first acts
FRONTEND_WINDOW = 1  # later ones see little of the frontend


@dataclass(frozen=True)
class Guess:
    description: Description
    view: View
    shifts_code: bool = False  # LCA is slow, so people encode each image once and crop the codes instead

    @property
    def inlet(self) -> object:
        """All that decides what enters the backbone."""
        return self.description.mean, self.description.std, self.description.frontend, self.view, self.shifts_code


@dataclass(frozen=True)
class Lead:
    """How much better one guess fits than another."""

    ratio: float  # the other's misfit over its own
    z: float  # of the paired differences

    @classmethod
    def of(cls, own: Tensor, other: Tensor) -> Self:
        differences = other - own
        return cls(
            float((other.sum() + 1e-9) / (own.sum() + 1e-9)), float(differences.sum() / (differences.norm() + 1e-9))
        )

    def __neg__(self) -> Self:
        return replace(self, ratio=1 / self.ratio, z=-self.z)

    def at_least(self, ratio: float) -> bool:
        return self.ratio >= ratio and self.z >= (2 if self.ratio >= 1.3 else 3)


IMPOSSIBLE = Lead(math.inf, math.inf)


class Probe:
    """Holds the best guess so far, and measures rivals against it."""

    def __init__(self, weights: Weights, guess: Guess, device: torch.device) -> None:
        self.weights, self.device, self.recorded = weights, device, recorded(weights)
        self._batches: dict[tuple[object, int], Tensor] = {}
        self._traces: dict[int, Trace] = {}
        self.adopt(guess)
        self.few = FEW_CODES if guess.description.frontend else FEW
        trace = self._own(self.few)
        work = sum(trace.step(index).work for index in range(len(trace.candidate.units))) / self.few
        self.many = SOME if guess.description.frontend else min(max(int(WORK / work), SOME), MANY)

    def adopt(self, guess: Guess) -> None:
        self.guess, self._candidate = guess, Candidate(guess.description, self.weights, self.recorded, self.device)
        self._traces = {
            n: Trace(self._candidate, self._batch(guess, n), old) for n, old in self._traces.items() if n == self.few
        }

    def lead(self, rival: Guess) -> Lead:
        """Over a rival, by the batch-norms. A few images settle most contests; close ones get more."""
        candidate = Candidate(rival.description, self.weights, self.recorded, self.device)
        window = WINDOW if rival.inlet == self.guess.inlet else FRONTEND_WINDOW
        for count in (self.few, self.many):
            own = self._own(count)
            try:
                other = Trace(candidate, self._batch(rival, count), own)
                theirs = other.residuals(other.departure, window)
            except (InputError, RuntimeError):  # LCA diverges, or the maps no longer fit together
                return IMPOSSIBLE
            if not theirs:
                return Lead(1, 0)
            ours = own.residuals(other.departure, window)
            lead = Lead.of(torch.cat([*ours.values()]).abs(), torch.cat([*theirs.values()]).abs())
            if abs(lead.z) >= 3 and not 1 / 1.5 < lead.ratio < 1.3:
                break
        return lead

    def lead_by_labels(self, rival: Guess) -> Lead:
        """Over a rival, by wrong answers. It sees past the last batch-norm, and past stale statistics."""
        own = self._own(self.many)
        candidate = Candidate(rival.description, self.weights, self.recorded, self.device)
        other = Trace(candidate, self._batch(rival, self.many), own)
        ours = own.logits.argmax(dim=1) != self.guess.view.labels[: self.many]
        theirs = other.logits.argmax(dim=1) != rival.view.labels[: self.many]
        return Lead.of(ours.float(), theirs.float())

    def misfits(self) -> dict[str, float]:
        """The guess's mean residual at each batch-norm."""
        return {path: float(residuals.abs().mean()) for path, residuals in self._own(self.many).residuals().items()}

    def _own(self, count: int) -> Trace:
        if count not in self._traces:
            self._traces[count] = Trace(self._candidate, self._batch(self.guess, count))
        return self._traces[count]

    @torch.no_grad()
    def _batch(self, guess: Guess, count: int) -> Tensor:
        if guess.shifts_code and (guess.inlet, count) not in self._batches:
            self._batches[guess.inlet, count] = shifted(self._batch(replace(guess, shifts_code=False), count))
        if (guess.inlet, count) not in self._batches:
            description = guess.description
            known = [self._batch(guess, self.few)] if count > self.few else []
            x = guess.view.inputs(slice(self.few if known else 0, count), description.mean, description.std).to(
                self.device
            )
            if description.frontend:
                layer = build_frontend(description.frontend, x.shape[1])
                layer.load_state_dict({"weight": self.weights["frontend.weight"]})
                x = layer.to(self.device)(x)
            self._batches[guess.inlet, count] = torch.cat([*known, x])
        return self._batches[guess.inlet, count]
