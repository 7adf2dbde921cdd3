"""Projected gradient descent (Madry et al., 2018), stepping as ART's does."""

from lcabench.benchmark.attacks.classifier import Batch, Classifier, Loss, is_correct
from lcabench.benchmark.attacks.norms import Norm
from lcabench.benchmark.attacks.proposal import Proposal, Search
from lcabench.benchmark.attacks.settings import PGD_SETTINGS, PGDSettings


def pgd(
    classifier: Classifier,
    batch: Batch,
    norm: Norm,
    epsilon: float,
    loss: Loss,
    *,
    stop_early: bool,
    settings: PGDSettings = PGD_SETTINGS,
) -> Proposal:
    """Propose each sample's last iterate or, with `stop_early`, its first misclassified one."""
    search, stride = Search(batch, settings.steps), epsilon * settings.step_fraction
    for step in range(settings.steps):
        logits, gradient = classifier.gradient(search.batch.at(search.pixels, draw=step + 1), loss)
        if stop_early and (kept := search.settle(is_correct(logits, search.batch.labels), step)) is not None:
            if not search.batch:
                break
            gradient = gradient[kept]
        stepped = search.pixels.add(norm.steepest(gradient), alpha=stride)
        search.move_to(norm.project(stepped, search.batch.pixels, epsilon))
    return search.proposal()
