"""Projected gradient descent (Madry et al., 2018), stepping as ART's does."""

from lcabench.benchmark.attacks.norms import Norm
from lcabench.benchmark.attacks.proposal import Proposal
from lcabench.benchmark.protocol import PGD_SETTINGS, PGDSettings
from lcabench.benchmark.subject import Batch, Loss, Subject, is_correct


def pgd(
    subject: Subject,
    batch: Batch,
    norm: Norm,
    epsilon: float,
    loss: Loss,
    *,
    stop_early: bool,
    settings: PGDSettings = PGD_SETTINGS,
) -> Proposal:
    """Propose each sample's last iterate or, with `stop_early`, its first misclassified one."""
    proposal, pixels = Proposal(batch), batch.pixels
    for step in range(settings.steps):
        logits, gradient = subject.gradient(batch.at(pixels, draw=step + 1), loss)
        if stop_early and not (standing := is_correct(logits, batch.labels)).all():
            proposal.settle(pixels, step, ~standing)
            batch, pixels, gradient = batch[standing], pixels[standing], gradient[standing]
            if not batch:
                return proposal
        pixels = norm.project(pixels + epsilon * settings.step_fraction * norm.steepest(gradient), batch.pixels, epsilon)
    proposal.settle(pixels, settings.steps)
    return proposal
