"""Which of two guesses at a network's settings explains its statistics better."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from lcabench.benchmark.checkpoints.formats.networks import Weights
from lcabench.benchmark.checkpoints.inference.fingerprint import recorded
from lcabench.benchmark.checkpoints.inference.images import Augmented, is_large, shifted
from lcabench.benchmark.checkpoints.inference.trace import Candidate, Trace
from lcabench.benchmark.checkpoints.settings import apply, value_of
from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import Description
from lcabench.benchmark.models.frontends import build_frontend
from lcabench.benchmark.models.network import Resize

WORK = 5e9  # multiplications in the longest pass; a count, not a time, so that every machine decides alike
FEW, MANY = 16, 128  # images
FEW_CODES, MANY_CODES = 8, 24  # LCA costs more than most backbones
FEW_LARGE, MANY_LARGE_CODES = 8, 16  # of clips or large images, each of which has many more positions
WINDOW = 7  # batch-norms that judge a setting, from the unit where it first acts
ALIKE_AT_FIRST = {"before_sum", "both"}  # values of block.activation that differ only after a projection
# Changes in one batch-norm's residuals. Attacks or drift in training can mimic a smaller one that all channels share,
# but hardly the clipping of a few.
VISIBLE, VISIBLE_CLIPPING = 0.015, 0.003
CERTAIN, LIKELY = 3, 2  # standard errors
WIDE_LEAD, WIDE_DEFEAT = 1.3, 1 / 1.5  # ratios of misfit that more images would not overturn
HALFWAY, FAR_BEYOND = 0.5, 2  # places between two guesses; one far beyond the second has some other cause


@dataclass(frozen=True)
class Guess:
    description: Description
    view: Augmented
    shifts_code: bool = False  # LCA is slow, so people encode each image once and crop the codes instead

    @property
    def inlet(self) -> object:
        """All that decides what enters the backbone."""
        return self.description.mean, self.description.std, self.description.frontend, self.view, self.shifts_code

    def changed(self, settings: Mapping[str, str]) -> Self:
        return replace(self, description=apply(self.description, settings))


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
        return self.ratio >= ratio and self.z >= (LIKELY if self.ratio >= WIDE_LEAD else CERTAIN)

    @property
    def is_decisive(self) -> bool:
        return abs(self.z) >= CERTAIN and not WIDE_DEFEAT < self.ratio < WIDE_LEAD


IMPOSSIBLE = Lead(math.inf, math.inf)


@dataclass(frozen=True)
class Place:
    """Where the recorded statistics lie, on the line from one guess (0) to another (1).

    Least squares looks only in the direction in which the two differ, so it resolves far less than the misfit.
    """

    share: float
    error: float

    @classmethod
    def fit(cls, own: Tensor, changes: Tensor, groups: int | Sequence[int]) -> list[Self]:
        """One place for each column of `changes` to the residuals `own`. A group's are taken to err together."""
        inverse = changes.pinverse()
        shares = -inverse @ own
        parts = (inverse * (own + changes @ shares)).split(groups, dim=1)
        errors = torch.stack([part.sum(1) for part in parts]).norm(dim=0)
        return list(map(cls, shares.tolist(), errors.tolist()))


class Probe:
    """Holds the best guess so far, and measures alternatives against it."""

    def __init__(self, weights: Weights, guess: Guess, device: torch.device) -> None:
        self.weights, self.device, self.recorded = weights, device, recorded(weights)
        self._inputs: dict[object, Tensor] = {}
        self._batches: dict[tuple[object, int], Tensor] = {}
        self._anchors: dict[object, Guess] = {}
        self.guess, self._candidate, self._traces = guess, self._build(guess), dict[int, Trace]()
        large = is_large(get_track(guess.description.track), guess.description.resize)
        if guess.description.lca or (large and guess.description.frontend):
            self.few, self.many = FEW_CODES, MANY_LARGE_CODES if large else MANY_CODES
        else:
            self.few = FEW_LARGE if large else FEW
            self.many = self._affordable()
        self.most = self.many if large else MANY

    def adopt(self, guess: Guess) -> None:
        self.guess, self._candidate = guess, self._build(guess)
        self._traces = {self.few: Trace(self._candidate, self._batch(guess, self.few), self._traces.get(self.few))}

    def lead(self, alternative: Guess) -> Lead:
        """How much better the guess fits the batch-norms than an alternative. A close contest gets more images."""
        candidate = self._build(alternative) if alternative.inlet == self.guess.inlet else None
        places = {getattr(x.description.backbone, "block_activation", None) for x in (self.guess, alternative)}
        window = math.inf if places == ALIKE_AT_FIRST else WINDOW
        for count in (self.few, self.many):
            try:
                lead = (
                    self._contest(candidate, count, window)
                    if candidate
                    else self._contest_of_inlets(alternative, count)
                )
            except (InputError, RuntimeError):  # LCA diverges, or the maps no longer fit together
                return IMPOSSIBLE
            if lead.is_decisive:
                break
        return lead

    def leans_to(self, look_alike: Guess) -> bool:
        """Whether the statistics are clearly nearer to a look-alike, whose slight effect builds up with depth."""
        candidate = self._build(look_alike)
        clips = value_of(look_alike.description, "activation") == "relu6"
        for count in (self.few, min(self._affordable(), self.most)):
            own = self._own(count)
            other = Trace(candidate, own.batch, own)
            for norms in (WINDOW, 2 * WINDOW, 4 * WINDOW, math.inf):
                ours, theirs = own.residuals(norms=norms), other.residuals(norms=norms)
                changes = list(map(torch.sub, theirs, ours))
                (place,) = Place.fit(torch.cat(ours), torch.cat(changes)[:, None], list(map(len, ours)))
                size = max(change.square().mean().sqrt() for change in changes)
                if size >= VISIBLE / 2 and place.share + CERTAIN * place.error < HALFWAY:
                    return False
            if size < (VISIBLE_CLIPPING if clips else VISIBLE) or place.share < HALFWAY:
                return False
        return HALFWAY + LIKELY * place.error < place.share < FAR_BEYOND

    def refit(self, feeds: Sequence[Guess], *alternatives: Guess) -> tuple[Guess, list[Place]]:
        """Where the first batch-norm lies between the guess and alternatives with other frontends.

        Augmentation can pass for such a change, so this is under that feed of the guess which leaves least unexplained.
        """
        changes = torch.stack(
            [self._first(x, self.few) - self._first(self.guess, self.few) for x in alternatives], dim=1
        )

        def unexplained(feed: Guess) -> float:
            residuals = self._anchored(feed, self.many)
            return float((residuals - changes @ (changes.pinverse() @ residuals)).norm())

        best = min(feeds, key=unexplained)
        return best, Place.fit(self._first(best, self.most), changes, groups=1)

    def answers(self, alternative: Guess) -> tuple[Lead, Lead]:
        """The lead over an alternative by wrong answers, and by the loss. Labels see past the last batch-norm."""
        own, labels = self._own(self.many), self.guess.view.labels[: self.many]
        both = own.logits, Trace(self._build(alternative), self._batch(alternative, self.many), own).logits
        errors = ((logits.argmax(dim=1) != labels).float() for logits in both)
        return Lead.of(*errors), Lead.of(*(F.cross_entropy(logits, labels, reduction="none") for logits in both))

    def misfits(self) -> list[float]:
        """The guess's median residual at each batch-norm."""
        return [float(residuals.abs().median()) for residuals in self._own(self.many).residuals()]

    def _affordable(self) -> int:
        """How many images the longest pass through the backbone can take."""
        return min(max(int(WORK * self.few / self._own(self.few).work), 2 * FEW), MANY)

    def _contest_of_inlets(self, alternative: Guess, count: int) -> Lead:
        """Compare two frontends at the first batch-norm only, since later ones see little of them."""
        return Lead.of(*(self._anchored(guess, count).abs() for guess in (self.guess, alternative)))

    def _contest(self, candidate: Candidate, count: int, window: float) -> Lead:
        own = self._own(count)
        other = Trace(candidate, own.batch, own)
        ours, theirs = (trace.residuals(other.departure, window) for trace in (own, other))
        return Lead.of(torch.cat(ours).abs(), torch.cat(theirs).abs()) if ours else Lead(1, 0)

    def _anchored(self, guess: Guess, count: int) -> Tensor:
        """The first residuals, less their sampling error. Any settings share it, so one larger run measures it."""
        feed = replace(self.guess, view=guess.view, shifts_code=guess.shifts_code)
        lca = self.guess.description.lca
        kind = lca and (lca.stride, lca.standardize == "none")  # but these change the noise too
        anchor = self._anchors.setdefault((guess.view, guess.shifts_code, kind), feed)
        return self._first(guess, count) + self._first(anchor, self.most) - self._first(anchor, count)

    def _first(self, guess: Guess, count: int) -> Tensor:
        return Trace(self._candidate, self._batch(guess, count)).residuals(norms=1)[0]

    def _build(self, guess: Guess) -> Candidate:
        return Candidate(guess.description, self.weights, self.recorded)

    def _own(self, count: int) -> Trace:
        if count not in self._traces:
            self._traces[count] = Trace(self._candidate, self._batch(self.guess, count))
        return self._traces[count]

    def _batch(self, guess: Guess, count: int) -> Tensor:
        """What enters the backbone. It is the same object each time, which is how traces know that they start alike."""
        if (guess.inlet, count) not in self._batches:
            inputs = self._encoded(replace(guess, shifts_code=False), count)
            self._batches[guess.inlet, count] = shifted(inputs) if guess.shifts_code else inputs
        return self._batches[guess.inlet, count]

    @torch.no_grad()
    def _encoded(self, guess: Guess, count: int) -> Tensor:
        description, known = guess.description, self._inputs.get(guess.inlet, torch.empty(0, device=self.device))
        if len(known) < min(count, len(guess.view.labels)):
            x = guess.view.inputs(slice(len(known), count), description.mean, description.std).to(self.device)
            x = Resize(description.resize)(x) if description.resize else x
            if description.frontend:
                layer = build_frontend(description.frontend, x.shape[1:])
                layer.load_state_dict({key: self.weights[f"frontend.{key}"] for key in layer.state_dict()})
                x = layer.to(self.device)(x)
            known = self._inputs[guess.inlet] = torch.cat([known, x])
        return known[:count]
