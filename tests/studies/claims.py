"""The paper's CIFAR-10 claims, tested on the reference models: `python -m tests.studies.claims`.

It rewrites the tables of docs/claims.md from the outcomes in `claims/`. Delete a file there to measure it again.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from lcabench import evaluate, load_model
from lcabench.benchmark.pretrained import references
from lcabench.benchmark.results.document import Result, Scores
from lcabench.benchmark.results.packing import unpack
from lcabench.benchmark.results.statistics import Difference
from lcabench.benchmark.training.recipes import get_recipe

PAGE = Path(__file__).parents[2] / "docs" / "claims.md"
OUTCOMES = Path(__file__).with_suffix("")
REFERENCES = Path(references.__file__).parent
RUNS = {
    "clean": {"samples": 10_000, "seeds": [0], "only": "clean"},
    "cifar10c": {"samples": 500, "only": "clean,cifar10c"},
}

LCANETS = ("lcanet-0.1", "lcanet-0.5", "lcanet-1.0")
RIVALS = ("resnet18", "resnet18-at-0.5", "vonenet")
CONTROL = "resnet18-standardised"
MODELS = (
    *("resnet18", CONTROL, "resnet18-at-0.25", "resnet18-at-0.5", "resnet18-at-1.0"),
    *(*LCANETS, "lcanet-at", "lcanet-f", "krotov", "vonenet"),
)
LEADS = ("fog", "gaussian_blur", "defocus_blur", "motion_blur", "zoom_blur")
ALIKE = 5  # points: what "competitive", "matches" and "alike" are taken to allow
HOLDS, FAILS, UNDECIDED = "holds", "does not hold", "undecided"


def keep(result, path):
    """Only what cannot be computed again: the plan, the weights' digest and the outcomes."""
    path.write_text(result.model_copy(update={"results": [], "scores": Scores()}).model_dump_json() + "\n")


@cache
def result_of(model, run):
    path = REFERENCES / f"{model}.json" if run == "quick" else OUTCOMES / f"{model}.{run}.json"
    if not path.exists():
        keep(evaluate(load_model(REFERENCES / f"{model}.safetensors"), name=model, **RUNS[run]), path)
    return Result.model_validate_json(path.read_bytes())


@cache
def measurements(model, run):
    return unpack(result_of(model, run))


@dataclass(frozen=True)
class Score:
    """The mean over those of a family's cells that `chosen` accepts."""

    title: str
    run: str
    family: str
    chosen: Callable = lambda _: True

    def table(self, model):
        measured = measurements(model, self.run)
        columns = [self.chosen(cell) for cell in measured.plan.family(self.family).cells]
        return measured.counted[self.family][..., columns].mean(axis=2)

    def of(self, model):
        return measurements(model, self.run).score(self.table(model), self.family)

    def best(self, models):
        return max(models, key=lambda model: self.of(model).mean)

    def gap(self, ahead, behind):
        return f"{self.title}: {title(ahead)} minus {title(behind)}", self.of(ahead).minus(self.of(behind))


def corrupted(name):
    return Score(name.replace("_", " ").capitalize(), "cifar10c", "cifar10c", lambda cell: cell.condition == name)


CLEAN = Score("Clean", "clean", "clean")
CIFAR10C = Score("CIFAR-10-C", "cifar10c", "cifar10c")
CONTRAST = Score("Contrast 5", "cifar10c", "cifar10c", lambda cell: (cell.condition, cell.severity) == ("contrast", 5))
PGD = Score("PGD", "quick", "pgd")
PGD_LINF = Score("PGD, L∞", "quick", "pgd", lambda cell: cell.condition == "linf")
PGD_L2 = Score("PGD, L2", "quick", "pgd", lambda cell: cell.condition == "l2")


@dataclass(frozen=True)
class Check:
    """The claim is that a difference, in points, lies between `least` and `most`."""

    title: str
    difference: Difference
    least: float = -np.inf
    most: float = np.inf

    @property
    def verdict(self):
        low, high = 100 * self.difference.low, 100 * self.difference.high
        if self.least < low and high < self.most:
            return HOLDS
        return FAILS if high < self.least or low > self.most else UNDECIDED

    @property
    def row(self):
        bounds = [
            f"{word} {bound:g}" for word, bound in (("over", self.least), ("under", self.most)) if np.isfinite(bound)
        ]
        mean, low, high = (f"{100 * value:+.1f}" for value in dict(self.difference).values())
        return self.title, " and ".join(bounds), mean, f"{low} to {high}", self.verdict


def title(model):
    return get_recipe(model).title


def lost_to_contrast(model):
    lost = Score("Clean", "cifar10c", "clean").of(model).minus(CONTRAST.of(model))
    return f"{title(model)}: clean minus contrast 5", lost


def claims():
    ranking = ("vonenet", *reversed(LCANETS), "resnet18")
    best = CIFAR10C.best(LCANETS)
    leads = [corrupted(name) for name in LEADS]
    return {
        "LCANets' clean accuracy is competitive": [Check(*CLEAN.gap(each, "resnet18"), -ALIKE) for each in LCANETS],
        "Under PGD, adversarial training is far ahead; then come VOneNet, LCANets by falling lambda, and ResNet": [
            Check(*PGD.gap("resnet18-at-0.5", PGD.best(ranking)), ALIKE),
            *(Check(*PGD.gap(ahead, behind), 0) for ahead, behind in pairwise(ranking)),
        ],
        "On CIFAR-10-C the best LCANet leads every other model by over 6 points, and VOneNet is weak": [
            *(Check(*CIFAR10C.gap(best, rival), 6) for rival in RIVALS),
            Check(*CIFAR10C.gap("resnet18", "vonenet"), 0),
        ],
        "Contrast leaves LCANets unaffected while others collapse, and LCANets lead on fog and every blur": [
            *(Check(*lost_to_contrast(each), most=2) for each in LCANETS),
            *(Check(*lost_to_contrast(each), 20) for each in RIVALS),
            *(Check(*score.gap(best, score.best(RIVALS)), 0) for score in leads),
        ],
        "LCANet-AT matches ResNet-18-AT under PGD, and keeps an LCANet's robustness to corruption": [
            *(Check(*score.gap("lcanet-at", "resnet18-at-0.5"), -ALIKE) for score in (PGD_L2, PGD_LINF)),
            Check(*CIFAR10C.gap("lcanet-at", "lcanet-0.5"), -ALIKE),
        ],
        "Krotov's features and LCA's perform alike": [
            Check(*score.gap("krotov", "lcanet-f"), -ALIKE, ALIKE) for score in (CLEAN, CIFAR10C, PGD)
        ],
        "Our control: standardisation alone explains the contrast result": [
            Check(*lost_to_contrast(CONTROL), most=2),
        ],
        "Our control: the best LCANet still leads a standardised ResNet": [
            Check(*score.gap(best, CONTROL), 0) for score in (CIFAR10C, *leads)
        ],
    }


def verdict(checks):
    return next(each for each in (FAILS, UNDECIDED, HOLDS) if each in {check.verdict for check in checks})


def table(heading, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))


def sections():
    tested, scores = claims(), (CLEAN, CIFAR10C, CONTRAST, PGD)

    def cell(score, model):
        estimate = score.of(model).estimate()
        return f"{100 * estimate.accuracy:.1f} ({100 * estimate.low:.1f} to {100 * estimate.high:.1f})"

    heading = ("Difference, in points", "Claimed", "Ours", "95% interval", "Verdict")
    return {
        "verdicts": table(("Claim", "At this scale"), [(claim, verdict(each)) for claim, each in tested.items()]),
        "scores": table(
            ("Model", *(score.title for score in scores)),
            [(title(model), *(cell(score, model) for score in scores)) for model in MODELS],
        ),
        "checks": "\n\n".join(
            f"### {claim}\n\n{table(heading, [check.row for check in checks])}" for claim, checks in tested.items()
        ),
    }


def page():
    computed = sections()
    marked = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
    return marked.sub(lambda found: f"<!-- {found[1]} -->\n{computed[found[1]]}\n<!-- end -->", PAGE.read_text("utf-8"))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
