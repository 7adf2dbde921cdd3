"""The audit's attacks: APGD and Square from AutoAttack (Croce and Hein, 2020), on our batches and draws."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from pyautoattack.autopgd_base import APGDAttack
from pyautoattack.square import SquareAttack
from torch import Tensor

from lcabench.benchmark.attacks.bandits import bandits
from lcabench.benchmark.attacks.classifier import Batch, Classifier, Loss, is_correct
from lcabench.benchmark.attacks.losses import log_odds_of_error, logit_ratio, rescaled_log_odds
from lcabench.benchmark.attacks.norms import NORMS, Budget
from lcabench.benchmark.attacks.pgd import pgd
from lcabench.benchmark.attacks.proposal import Proposal
from lcabench.benchmark.attacks.settings import AUDIT_SETTINGS
from lcabench.benchmark.attacks.unmasking import Unmasked
from lcabench.benchmark.runtime.draws import draw_key, generator

Attack = Callable[[Classifier, Batch, Budget], Tensor]

LIBRARY_NORMS = {"linf": "Linf", "l2": "L2"}
EFFORT_OF_PGD, EFFORT_OF_APGD, EFFORT_OF_TARGETED_APGD, EFFORT_OF_QUERIES = 1, 2, 3, 4
TRIAL_DRAWS = range(1000, 1010)  # of noise that neither an attack nor the verdict meets


def audit(classifier: Classifier, batch: Batch, budget: Budget) -> Proposal:
    """The best image that any of the attacks finds. Its effort is the number of the attack that found it."""
    classifier = classifier.wrapped(Unmasked)
    return (_strongest if classifier.randomised else _first_to_win)(classifier, batch, budget)


def _first_to_win(classifier: Classifier, batch: Batch, budget: Budget) -> Proposal:
    rivals = classifier.logits(batch).scatter(1, batch.labels[:, None], -torch.inf).argsort(dim=1, descending=True)
    aimed = [replace(batch, labels=torch.stack([batch.labels, rival], dim=1)) for rival in rivals[:, :-1].T]
    attacks: list[tuple[Attack, Batch, int]] = [
        (_pgd, batch, EFFORT_OF_PGD),
        (partial(_apgd, loss=log_odds_of_error), batch, EFFORT_OF_APGD),
        *(
            (partial(_apgd, loss=logit_ratio, run=run), targeted, EFFORT_OF_TARGETED_APGD)
            for run, targeted in enumerate(aimed[: AUDIT_SETTINGS.targets], start=1)
        ),
        (_square, batch, EFFORT_OF_QUERIES),
    ]
    proposal = Proposal(batch.pixels.clone(), torch.zeros_like(batch.labels))
    rows = torch.arange(len(batch), device=batch.labels.device)
    for attack, samples, effort in attacks:
        if len(rows):
            proposal.pixels[rows], proposal.effort[rows] = attack(classifier, samples[rows], budget), effort
            rows = rows[classifier.correct(batch.at(proposal.pixels)[rows])]
    return proposal


def _strongest(classifier: Classifier, batch: Batch, budget: Budget) -> Proposal:
    """A randomised model gets one verdict, so the attacks compete on trials of their own, and not on lucky passes."""
    attacks: list[tuple[Attack, int]] = [
        (_pgd, EFFORT_OF_PGD),
        (partial(_apgd, loss=log_odds_of_error), EFFORT_OF_APGD),
        (partial(_apgd, loss=logit_ratio, run=1), EFFORT_OF_APGD),
        *([(_bandits, EFFORT_OF_QUERIES)] if budget.norm == "linf" else []),
    ]
    proposal = Proposal(batch.pixels.clone(), torch.full_like(batch.labels, EFFORT_OF_PGD))
    rows, highest = (
        torch.arange(len(batch), device=batch.labels.device),
        batch.pixels.new_full([len(batch)], -torch.inf),
    )
    for attack, effort in attacks:
        if left := batch[rows]:
            images = attack(classifier, left, budget)
            trials = torch.stack([classifier.logits(left.at(images, draw)) for draw in TRIAL_DRAWS])
            loss = log_odds_of_error(trials.mean(dim=0), left.labels)
            beaten = ~torch.stack([is_correct(logits, left.labels) for logits in trials]).any(dim=0)
            better = beaten | (loss > highest[rows])
            changed = rows[better]
            proposal.pixels[changed], proposal.effort[changed], highest[changed] = images[better], effort, loss[better]
            rows = rows[~beaten]
    return proposal


def _bandits(classifier: Classifier, batch: Batch, budget: Budget) -> Tensor:
    epsilon = batch.pixels.new_full([len(batch)], budget.radius)
    return bandits(classifier, batch, epsilon, log_odds_of_error, stop_early=False).pixels


def _pgd(classifier: Classifier, batch: Batch, budget: Budget) -> Tensor:
    norm = NORMS[budget.norm]
    return pgd(classifier, batch, norm, budget.radius, rescaled_log_odds, stop_early=not classifier.randomised).pixels


def _apgd(classifier: Classifier, batch: Batch, budget: Budget, loss: Loss, run: int = 0) -> Tensor:
    oracle = _Oracle(classifier, batch, loss)
    attack = APGDAttack(
        oracle,
        n_iter=AUDIT_SETTINGS.apgd_steps,
        norm=LIBRARY_NORMS[budget.norm],
        eps=budget.radius,
        eot_iter=AUDIT_SETTINGS.gradient_rounds if classifier.randomised else 1,
        is_tf_model=True,  # its name for a model that brings its own loss and gradient
    )
    attack.init_hyperparam(batch.pixels)
    norm = NORMS[budget.norm]
    noise = torch.from_numpy(np.stack(list(_start_noise(batch, budget, run)))).to(batch.pixels)
    start = batch.pixels + budget.radius * noise / norm.length(noise)
    with classifier.seeded(0):  # it draws a start of its own, and then takes ours
        highest_loss, *_ = attack.attack_single_run(batch.pixels, oracle.labels, x_init=start)
    found = torch.where(oracle.standing.view(-1, *[1] * (start.ndim - 1)), highest_loss, oracle.winners)
    return norm.project(found.detach(), batch.pixels, budget.radius)


def _start_noise(batch: Batch, budget: Budget, run: int) -> Iterator[np.ndarray]:
    for key in batch.keys.tolist():
        random, shape = generator(draw_key(key, "apgd", run)), batch.pixels.shape[1:]
        yield random.uniform(-1, 1, shape) if budget.norm == "linf" else random.standard_normal(shape)


class _Oracle:
    """Answers APGD's calls, and spends nothing more on a sample once it has fallen."""

    def __init__(self, classifier: Classifier, batch: Batch, loss: Loss) -> None:
        self._classifier, self._batch, self._loss, self._calls = classifier, batch, loss, 0
        self.labels = batch.labels.view(len(batch), -1)[:, 0]
        self.standing = torch.ones_like(self.labels, dtype=torch.bool)
        self.winners = batch.pixels.clone()
        self._logits: Tensor | None = None

    def get_logits_loss_grad_xent(self, pixels: Tensor, _: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        self._calls += 1
        pixels, rows = pixels.detach(), self.standing.nonzero().squeeze(1)
        gradient = torch.zeros_like(pixels)
        if batch := self._batch.at(pixels, draw=self._calls)[rows]:
            logits, gradient[rows] = self._classifier.gradient(batch, self._loss)
            self._logits = logits if self._logits is None else self._logits.index_put((rows,), logits)
            if not self._classifier.randomised:
                self.standing[rows], self.winners[rows] = is_correct(logits, self.labels[rows]), batch.pixels
        assert self._logits is not None
        return self._logits, self._loss(self._logits, self._batch.labels), gradient


class _SharedSquare(SquareAttack):  # type: ignore[misc]
    """Every sample gets the same draws, so that none depends on its batch mates.

    A clip comes with its frames as channels. They share their signs, or pooling over time would cancel the change.
    """

    frames = 1

    def random_choice(self, shape: list[int]) -> Tensor:
        *samples, channels, height, width = shape
        signs: Tensor = super().random_choice([*[1] * len(samples), channels // self.frames, height, width])
        return signs.repeat_interleave(self.frames, dim=-3).expand(shape)


def _square(classifier: Classifier, batch: Batch, budget: Budget) -> Tensor:
    def predict(pixels: Tensor) -> Tensor:
        return classifier.logits(batch[: len(pixels)].at(pixels.view(-1, *shape))) if len(pixels) else clean_logits[:0]

    clean_logits, shape, images = classifier.logits(batch[:1]), batch.pixels.shape[1:], batch.pixels.flatten(1, -3)
    attack = _SharedSquare(
        predict,
        norm=LIBRARY_NORMS[budget.norm],
        n_queries=AUDIT_SETTINGS.square_queries,
        eps=budget.radius,
        resc_schedule=False,
    )
    attack.frames = shape[1:-2].numel()
    attack.init_hyperparam(images)
    with classifier.seeded(draw_key("square", budget.norm, str(budget.radius))):
        _, found = attack.attack_single_run(images, batch.labels)
    return NORMS[budget.norm].project(found.view(-1, *shape), batch.pixels, budget.radius)
