"""The paper's black-box attack."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.attacks.settings import BANDITS_SETTINGS, SCALE_FREE_SETTINGS, Symptom
from lcabench.benchmark.protocols.family import STANDING, Condition, Family

if TYPE_CHECKING:
    from torch import Tensor

    from lcabench.benchmark.evaluation.runner import ShardRun

# The original's loop leaves before the step that would reach its limit, and a step takes two queries.
ORIGINAL_SETTINGS = replace(BANDITS_SETTINGS, queries=BANDITS_SETTINGS.queries - 2)
TOLERATED_BLINDNESS = 0.05  # of the samples


def _measure(run: "ShardRun") -> list["Tensor"]:
    from lcabench.benchmark.attacks.bandits import bandits, scale_free_bandits
    from lcabench.benchmark.attacks.classifier import Batch
    from lcabench.benchmark.attacks.losses import cross_entropy
    from lcabench.benchmark.attacks.proposal import Proposal

    any_iterate = not run.classifier.randomised
    before = run.starting_outcomes(clean_errors_count=any_iterate)
    rows = (before == STANDING).nonzero().squeeze(1)
    if not len(rows):
        return [before] * len(run.cells)
    # Each radius is a run of its own, but they share one batch so that it stays full as samples fall.
    batch = Batch.join([run.batch(cell)[rows] for cell in run.cells])
    epsilon = run.pixels.new_tensor([cell.value for cell in run.cells]).repeat_interleave(len(rows))
    found: Proposal
    if run.paper_exact:
        found = bandits(
            run.classifier, batch, epsilon, cross_entropy, stop_early=any_iterate, settings=ORIGINAL_SETTINGS
        )
    else:
        found = scale_free_bandits(run.classifier, batch, epsilon, stop_early=any_iterate)
        run.symptoms[rows] |= found.symptoms.view(len(run.cells), -1).amax(dim=0)
    if run.classifier.randomised:  # its noise drowns the small difference between two probes
        run.symptoms |= Symptom.FLAT_OUTPUTS
    proposals = map(Proposal, found.pixels.split(len(rows)), found.effort.split(len(rows)))
    pairs = zip(run.cells, proposals, strict=True)
    return [before.index_put((rows,), run.judge(cell, rows, proposal)) for cell, proposal in pairs]


def _caveat(symptoms: NDArray[np.int16]) -> str | None:
    if (symptoms != 0).mean() > TOLERATED_BLINDNESS:
        return "The model's outputs are too noisy or too flat for Bandits to follow, so this figure overstates it."
    return None


BANDITS = Family(
    "bandits",
    "Bandits",
    f"Black-box: {BANDITS_SETTINGS.queries} queries of the model's output.",
    _measure,
    passes=1000,
    conditions=(Condition("linf", "Bandits, L∞", "radius", (8, 13, 26), denominator=255),),
    attack=(BANDITS_SETTINGS, SCALE_FREE_SETTINGS),
    symptoms=Symptom.FLAT_OUTPUTS,
    caveat=_caveat,
    chaotic=True,
    queries=BANDITS_SETTINGS.queries,
    levels_are_ours=True,
)
