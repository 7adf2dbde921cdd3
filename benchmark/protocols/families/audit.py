"""AutoAttack's APGD and Square, on the samples that every other attack left standing."""

from dataclasses import replace
from typing import TYPE_CHECKING

from lcabench.benchmark.attacks.settings import AUDIT_SETTINGS
from lcabench.benchmark.protocols.families.bandits import BANDITS
from lcabench.benchmark.protocols.families.pgd import PGD, radii
from lcabench.benchmark.protocols.families.worst_case import WORST_CASE
from lcabench.benchmark.protocols.family import Cell, Family

if TYPE_CHECKING:
    from torch import Tensor

    from lcabench.benchmark.evaluation.runner import ShardRun


def _measure(run: "ShardRun") -> list["Tensor"]:
    from lcabench.benchmark.attacks.audit import audit
    from lcabench.benchmark.attacks.classifier import Batch
    from lcabench.benchmark.attacks.norms import Budget
    from lcabench.benchmark.attacks.proposal import Proposal

    def attack(batch: Batch, cell: Cell) -> Proposal:
        return audit(run.classifier, batch, Budget(cell.condition, cell.value))

    # Bandits judged a randomised model under other noise, and having to survive that too would break it by luck.
    return run.at_each_radius(attack, ladder=not run.classifier.randomised)


AUDIT = Family(
    "audit",
    "Audit",
    "PGD with straight-through gradients, APGD, targeted APGD and Square, on the samples still standing at "
    "RobustBench's radii. An owner may ask for it, and it never lowers a rank.",
    _measure,
    passes=2500,
    conditions=tuple(replace(each, levels=(each.headline,), headline=None) for each in radii("Audit") if each.headline),
    attack=(AUDIT_SETTINGS,),
    revision=2,
    audit="requested",
    builds_on=(PGD, WORST_CASE, BANDITS),
    shares_noise_with=PGD,
    chaotic=True,
)
FULL_AUDIT = replace(
    AUDIT,
    name="full_audit",
    title="Full audit",
    summary="The audit at each of PGD's radii. It runs by itself when a check fires, and its wins then count against "
    "the worst case and PGD too.",
    passes=6000,
    conditions=radii("Full audit"),
    audit="required",
    tightens=(WORST_CASE, PGD, AUDIT),
    on_board=False,
)
