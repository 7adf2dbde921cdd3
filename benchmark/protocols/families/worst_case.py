"""What stands after every white-box attack."""

from typing import TYPE_CHECKING

from lcabench.benchmark.attacks.settings import WORST_CASE_SETTINGS
from lcabench.benchmark.protocols.families.pgd import PGD, radii
from lcabench.benchmark.protocols.family import STANDING, Family

if TYPE_CHECKING:
    from torch import Tensor

    from lcabench.benchmark.evaluation.runner import ShardRun


def _measure(run: "ShardRun") -> list["Tensor"]:
    """The radii run downward, since a sample that stands at one needs no attack at a smaller one."""
    import torch

    from lcabench.benchmark.attacks.norms import Budget
    from lcabench.benchmark.attacks.worst_case import worst_case

    columns, safe = [], dict.fromkeys((cell.condition for cell in run.cells), torch.zeros_like(run.still_open[:, 0]))
    for cell, still_open in reversed(list(zip(run.cells, run.still_open.T, strict=True))):
        outcomes = torch.where(still_open, STANDING, 0)
        rows = (still_open & ~safe[cell.condition]).nonzero().squeeze(1)
        if batch := run.batch(cell)[rows]:
            found = worst_case(run.classifier, batch, Budget(cell.condition, cell.value))
            outcomes[rows] = run.judge(cell, rows, found)
        if not run.classifier.randomised:  # which may have stood by luck
            safe[cell.condition] = outcomes == STANDING
        columns.append(outcomes)
    return columns[::-1]


WORST_CASE = Family(
    "worst_case",
    "Worst case",
    "White-box: a sample stands only if it survives both PGD and an attack of AutoAttack's strength.",
    _measure,
    passes=150,
    conditions=radii("Worst case"),
    attack=(WORST_CASE_SETTINGS,),
    builds_on=(PGD,),
    shares_noise_with=PGD,
    levels_are_ours=True,
)
