"""The checks for masked gradients, as pure functions of what an evaluation has measured."""

from math import sqrt
from typing import TYPE_CHECKING

from lcabench.benchmark.attacks.settings import Symptom
from lcabench.benchmark.protocols.families.bandits import BANDITS
from lcabench.benchmark.protocols.families.pgd import PGD
from lcabench.benchmark.protocols.protocol import Finding

if TYPE_CHECKING:
    from lcabench.benchmark.results.measurements import Measurements

# Each check fires when more than this share of the samples shows its symptom.
_CHECKS = {
    Symptom.ZERO_GRADIENT: (0.01, "The input gradient is zero on {share} of the samples, so PGD cannot move there."),
    Symptom.NAN_GRADIENT: (
        0.01,
        "The input gradient holds NaN or infinity on {share} of the samples, which stalls PGD.",
    ),
    Symptom.USELESS_GRADIENT: (
        0.1,
        "On {share} of the samples a small step along the gradient gains under a tenth of what it predicts, "
        "so PGD is misled.",
    ),
    Symptom.SURVIVES_UNBOUNDED: (
        0.01,
        "PGD fails on {share} of the samples even with no limit on its change, which no robustness explains.",
    ),
}
STANDARD_ERRORS = 2  # by which Bandits must beat PGD for chance not to explain it


def masking_checks(measurements: "Measurements") -> list[Finding]:
    """None are given until the families that they rest on are complete."""
    if not measurements.complete(PGD.name):
        return []
    found = [
        Finding(check=str(symptom.name).lower(), explanation=sentence.format(share=f"{share:.0%}"))
        for symptom, (tolerated, sentence) in _CHECKS.items()
        if (share := (measurements.symptoms_of(PGD) & symptom != 0).mean()) > tolerated
    ]
    if measurements.complete(BANDITS.name) and (lead := _black_box_lead(measurements)):
        explanation = f"At 8/255 Bandits, with no gradients, beats PGD by {100 * lead:.0f} points, so they mislead."
        found.append(Finding(check="bandits_beats_pgd", explanation=explanation))
    return found


def _black_box_lead(measurements: "Measurements") -> float:
    """The share of samples by which Bandits beats PGD at the radius that both have, or 0 if chance explains it."""
    white, black = (measurements.standing_like(BANDITS.cells[0], family.name) for family in (PGD, BANDITS))
    assert white is not None
    assert black is not None
    lead, disagreements = (white - black).sum(), (white != black).sum()
    return float(lead / white.size) if lead >= STANDARD_ERRORS * sqrt(disagreements) else 0
