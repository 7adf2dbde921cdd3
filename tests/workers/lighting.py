"""A family and a protocol that lcabench knows nothing of, as a package would offer them."""

from lcabench.benchmark.protocols.families.clean import CLEAN
from lcabench.benchmark.protocols.family import Condition, Family
from lcabench.benchmark.protocols.protocol import Profile, Protocol


def dim(run):
    return [run.classify(cell, run.batch(cell).at(run.pixels * cell.value)) for cell in run.cells]


DIMMING = Family(
    "dimming",
    "Dimming",
    "Every pixel is multiplied by a gain.",
    dim,
    passes=2,
    conditions=(Condition("gain", "Dimmed", "gain", (1, 0)),),
)
LIGHTING = Protocol(
    name="lighting",
    title="Lighting",
    summary="What is left when the light goes out.",
    families=(CLEAN, DIMMING),
    overall=(DIMMING,),
    profiles={"glance": Profile(40), "stare": Profile(80)},
    default_profile="glance",
    seeds=(7, 8),
)
