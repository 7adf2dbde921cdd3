"""The view of a model on which an attack descends: its real logits, and the most useful gradient that they have."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product, starmap
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from lcabench.benchmark.attacks.classifier import Batch, Classifier, Loss, is_correct
from lcabench.benchmark.attacks.landmarks import find_entries, find_exit, real_logits
from lcabench.benchmark.attacks.losses import margin
from lcabench.benchmark.attacks.norms import L2, LINF
from lcabench.benchmark.attacks.taps import Route, Tapped
from lcabench.benchmark.runtime.draws import draw_key, generator

LEAST_PROBES = 4  # a line through fewer points proves nothing
SAME_DIRECTION = 0.99  # the cosine of two gradients
CONTEST_RADIUS, CONTEST_STEPS = 4 / 255, 3
CLEAR_LEAD = 1.02  # by which a costlier view must win the contest

log = logging.getLogger(__name__)


class Answer(NamedTuple):
    logits: Tensor  # the real ones, to descend on
    output: Tensor  # the model's own, which alone decides a win


class View:
    """A classifier as it is or, given a tapped module, through that."""

    def __init__(self, classifier: Classifier, tapped: nn.Module | None = None) -> None:
        self.tapped, self.randomised = tapped, classifier.randomised
        self._classifier = classifier if tapped is None else classifier.running(tapped)

    def answer(self, batch: Batch) -> Answer:
        return self._split(self._classifier.logits(batch))

    def trials(self, batch: Batch, passes: int) -> Answer:
        return self._split(self._classifier.trials(batch, passes))

    def gradient(self, batch: Batch, loss: Loss, passes: int = 1) -> tuple[Answer, Tensor]:
        both, gradient = self._classifier.gradient(
            batch, lambda both, labels: loss(self._split(both).logits, labels), passes=passes
        )
        return self._split(both), gradient

    def _split(self, both: Tensor) -> Answer:
        logits, output = (both, both) if self.tapped is None else both.unbind(dim=-2)
        return Answer(logits.float(), output)


class Margins(NamedTuple):
    margin: Tensor  # of the real logits
    gradient: Tensor  # of the margin, in the pixels
    correct: Tensor  # by the model's own output


def margin_and_gradient(classifier: Classifier, batch: Batch) -> Margins:
    """From one pass forward and back. A randomised model meets the noise of `batch.keys`."""
    answer, gradient = views_of(classifier)[0].gradient(batch, margin)
    return Margins(margin(answer.logits, batch.labels), gradient, is_correct(answer.output, batch.labels))


_chosen: WeakKeyDictionary[Classifier, list[nn.Module | None]] = WeakKeyDictionary()


def views_of(classifier: Classifier) -> list[View]:
    """The best view and, where that may have missed a part of the model, the plain one. They are chosen once."""
    if classifier not in _chosen:
        with torch.enable_grad():
            _chosen[classifier] = _choose(classifier)
    return [View(classifier, tapped) for tapped in _chosen[classifier]]


def _choose(classifier: Classifier) -> list[nn.Module | None]:
    plain, probe = View(classifier), _probe(classifier)
    logits = classifier.logits(probe)
    probe = Batch(probe.pixels, logits.argmax(dim=1), probe.keys)
    with _optional():
        real = real_logits(classifier.original, probe.pixels, classes=logits.shape[1])
        if real.are_output and _hides_nothing(classifier, probe, real.values):
            return [None]
        views = [plain] * real.are_output + list(_tapped_views(classifier, probe.pixels, real.values))
        best = (_contest(views, probe) or plain).tapped
        return [best] if best is None or real.keep_order or classifier.randomised else [best, None]
    return [None]


@contextmanager
def _optional() -> Iterator[None]:
    """A caller's own module may do anything, so a failure to look inside it costs only that view."""
    try:
        yield
    except Exception as error:
        log.info("The attack does without one of its views of the model: %.200r", error)


def _probe(classifier: Classifier) -> Batch:
    """The classifier's own probe, moved off the grid of 8-bit values, as an attack's images are."""
    rows = torch.arange(max(LEAST_PROBES, len(classifier.probe)))
    pixels = classifier.probe[rows % len(classifier.probe)]
    noise = generator(draw_key("probe")).uniform(-CONTEST_RADIUS, CONTEST_RADIUS, pixels.shape)
    return Batch((pixels + torch.from_numpy(noise).to(pixels)).clamp(0, 1), rows.to(pixels.device), rows)


def _hides_nothing(classifier: Classifier, probe: Batch, logits: Tensor) -> bool:
    """Whether the plain gradient is the one that all our means together would find."""
    with _optional():
        entry = next(iter(find_entries(classifier.original, probe.pixels, logits.shape[1])), None)
        route = Route(classifier.original, entry, unmasked=True)
        if exit := find_exit(route, probe.pixels, logits):
            views = View(classifier), View(classifier, Tapped(route, exit))
            return _same_direction(*(view.gradient(probe, margin)[1] for view in views))
    return False


def _tapped_views(classifier: Classifier, probe: Tensor, logits: Tensor) -> Iterator[View]:
    """From the cheapest to the costliest."""
    for model in dict.fromkeys([classifier.model, classifier.original]):
        entries = [None, *find_entries(model, probe, logits.shape[1])]
        for route in starmap(Route, product([model], entries, [False, True])):
            with _optional():
                if exit := find_exit(route, probe, logits):
                    yield View(classifier, Tapped(route, exit))


def _contest(views: list[View], probe: Batch) -> View | None:
    """The first of the views whose gradients lower the margin most, in a few steps."""
    tried: list[Tensor] = []
    best, most = None, 0.0
    for view in views:
        with _optional():
            before, gradient = view.gradient(probe, margin)
            if any(_same_direction(gradient, other) for other in tried):
                continue
            tried.append(gradient)
            pixels = probe.pixels
            for step in range(CONTEST_STEPS):
                gradient = view.gradient(probe.at(pixels), margin)[1] if step else gradient
                pixels = LINF.project(pixels - gradient.sign() * CONTEST_RADIUS / 2, probe.pixels, CONTEST_RADIUS)
            after = view.answer(probe.at(pixels))
            lost = margin(before.logits, probe.labels) - margin(after.logits, probe.labels)
            if (gain := float(lost.mean() / before.logits.std())) > CLEAR_LEAD * most:
                best, most = view, gain
    return best


def _same_direction(first: Tensor, second: Tensor) -> bool:
    cosines = (L2.steepest(first) * L2.steepest(second)).flatten(1).sum(dim=1)
    return bool((cosines > SAME_DIRECTION).all())
