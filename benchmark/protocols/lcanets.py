"""The protocol of the LCANets paper, with a worst case to rank on."""

from lcabench.benchmark.attacks.settings import PGD_SETTINGS
from lcabench.benchmark.protocols.families.audit import AUDIT, FULL_AUDIT
from lcabench.benchmark.protocols.families.bandits import BANDITS
from lcabench.benchmark.protocols.families.clean import CLEAN, VIDEO
from lcabench.benchmark.protocols.families.corruptions import CIFAR10C, CIFAR10C_OTHER, CORRUPTION
from lcabench.benchmark.protocols.families.pgd import PGD
from lcabench.benchmark.protocols.families.survey import SURVEY
from lcabench.benchmark.protocols.families.worst_case import WORST_CASE
from lcabench.benchmark.protocols.masking import masking_checks
from lcabench.benchmark.protocols.protocol import Profile, Protocol


def _profile(samples: int, corrupted: int, surveyed: int) -> Profile:
    """The survey predicts corruptions least well, and they cost a twentieth of the attacks, so they take more."""
    return Profile(samples, {CORRUPTION: corrupted, CIFAR10C: corrupted, SURVEY: surveyed})


LCANETS = Protocol(
    name="lcanets",
    title="LCANets",
    summary="It follows “LCANets” (Teti, Kenyon, Migliori and Moore, ICML 2022). The paper fixes the corruptions, PGD "
    "and Bandits, their budgets, and the sample count of the largest profile. Its levels appear only in its plots, so "
    "those marked † are this project's choice, as are the worst case, the smaller profiles and the overall score.",
    families=(CLEAN, VIDEO, CORRUPTION, CIFAR10C, CIFAR10C_OTHER, WORST_CASE, PGD, BANDITS, AUDIT, FULL_AUDIT),
    overall=(CORRUPTION, CIFAR10C, WORST_CASE),
    profiles={
        "smoke": _profile(16, corrupted=16, surveyed=1_000),
        "quick": _profile(64, corrupted=320, surveyed=10_000),
        "medium": _profile(320, corrupted=800, surveyed=20_000),
        "full": _profile(1500, corrupted=1500, surveyed=50_000),
    },
    default_profile="quick",
    checks=masking_checks,
    rules=(
        "An attack only proposes an image. Its budget and pixel range are checked, and the model judges it in float32.",
        "No attack depends on the scale of the logits, so their size gains a model nothing.",
        "A sample is broken if it is misclassified clean or at any iterate. A sample that a white-box attack breaks at "
        "one radius is broken at every larger one. Each Bandits radius is a run of its own.",
        f"A randomised model's gradients are averaged over {PGD_SETTINGS.gradient_passes} passes. Every white-box "
        "attack on a sample at one radius is judged under the same noise, which none of them has seen.",
        "Every evaluation looks for signs that a model defeats the attack rather than the perturbation: gradients that "
        "are zero, NaN or useless, samples that survive an unbounded attack, and Bandits beating PGD at 8/255. If it "
        "finds one, the entry is not ranked until the full audit has run.",
    ),
)
