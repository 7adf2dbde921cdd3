"""The paper's white-box attack, and the signs of masked gradients that it notes on the way."""

from typing import TYPE_CHECKING

from lcabench.benchmark.attacks.settings import PGD_SETTINGS, Symptom
from lcabench.benchmark.protocols.family import STANDING, Cell, Condition, Family

if TYPE_CHECKING:
    from torch import Tensor

    from lcabench.benchmark.evaluation.runner import ShardRun


def radii(title: str) -> tuple[Condition, ...]:
    """The headline radii are RobustBench's. The paper attacks video in L-infinity only."""
    return (
        Condition("linf", f"{title}, L∞", "radius", (0.5, 1, 2, 4, 8), denominator=255, headline=8),
        Condition("l2", f"{title}, L2", "radius", (0.125, 0.25, 0.5, 1), headline=0.5, on_video=False),
    )


def _measure(run: "ShardRun") -> list["Tensor"]:
    from lcabench.benchmark.attacks.classifier import Batch
    from lcabench.benchmark.attacks.losses import cross_entropy, rescaled_log_odds
    from lcabench.benchmark.attacks.norms import NORMS
    from lcabench.benchmark.attacks.pgd import pgd
    from lcabench.benchmark.attacks.proposal import Proposal
    from lcabench.benchmark.attacks.symptoms import gradient_symptoms, unbounded_symptoms

    # A randomised model would be broken by luck at one of 64 iterates, so only its last one is judged.
    ladder = not (run.classifier.randomised or run.paper_exact)
    loss = cross_entropy if run.paper_exact else rescaled_log_odds

    def attack(batch: Batch, cell: Cell) -> Proposal:
        return pgd(run.classifier, batch, NORMS[cell.condition], cell.value, loss, stop_early=ladder)

    columns = run.at_each_radius(attack, ladder)
    # Masking matters only where there is something to hide: on correct samples, and on those that survived.
    survived = columns[len(run.family.conditions[0].levels) - 1] == STANDING
    for rows, examine in ((run.correct, gradient_symptoms), (survived, unbounded_symptoms)):
        if rows.any():
            run.symptoms[rows] |= examine(run.classifier, run.clean_batch[rows])
    return columns


PGD = Family(
    "pgd",
    "PGD",
    f"White-box: {PGD_SETTINGS.steps} gradient steps of 1/{1 / PGD_SETTINGS.step_fraction:g} of the radius, "
    "with no random start.",
    _measure,
    passes=600,
    conditions=radii("PGD"),
    attack=(PGD_SETTINGS,),
    symptoms=Symptom.ZERO_GRADIENT | Symptom.NAN_GRADIENT | Symptom.USELESS_GRADIENT | Symptom.SURVIVES_UNBOUNDED,
    levels_are_ours=True,
)
