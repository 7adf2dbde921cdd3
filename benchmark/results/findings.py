"""The checks that every evaluation gets, as pure functions of what it measured. Imports no torch."""

from math import sqrt

from lcabench.benchmark.attacks.settings import Symptom
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.protocol import BANDITS, PGD, REFERENCE_RADII
from lcabench.benchmark.results.document import Finding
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


def findings(measurements: Measurements) -> list[Finding]:
    """None are given until the families that they rest on are complete."""
    if not measurements.complete(PGD.name):
        return []
    found = [
        Finding(check=str(symptom.name).lower(), explanation=sentence.format(share=f"{share:.0%}"))
        for symptom, (tolerated, sentence) in _CHECKS.items()
        if (share := (measurements.symptoms & symptom != 0).mean()) > tolerated
    ]
    if measurements.complete(BANDITS.name) and (lead := _black_box_lead(measurements)):
        explanation = f"At 8/255 Bandits, with no gradients, beats PGD by {100 * lead:.0f} points, so they mislead."
        found.append(Finding(check="bandits_beats_pgd", explanation=explanation))
    return found


def next_plan(measurements: Measurements, audit_requested: bool) -> Plan:
    """The plan, with the audit that its finished families call for, if any."""
    plan = measurements.plan
    if findings(measurements) and not plan.paper_exact:
        return plan.with_audit("required")
    return plan.with_audit("requested" if audit_requested else None)


def _black_box_lead(measurements: Measurements) -> float:
    """The share of samples by which Bandits beats PGD, or 0 if chance explains it."""
    white, black = (measurements.at_radius(family, "linf", REFERENCE_RADII["linf"]) for family in (PGD, BANDITS))
    lead, disagreements = (white - black).sum(), (white != black).sum()
    return float(lead / white.size) if lead >= 2 * sqrt(disagreements) else 0
