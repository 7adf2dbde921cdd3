"""How well scores estimate the whole test set, and how the gate decides: `python -m tests.studies.whole_test_set`.

Two cheap public models were measured on all 10,000 CIFAR-10 test images, and `whole_test_set/` holds their outcomes.
A simulated evaluation shuffles those images and draws its samples from them. Delete a file to measure it again.
"""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from lcabench.benchmark.data.tracks import CIFAR10
from lcabench.benchmark.protocols.families.survey import MIDDLE, Column
from lcabench.benchmark.protocols.family import STANDING
from lcabench.benchmark.protocols.lcanets import LCANETS
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.results.gate import Verdict, decide, risk_shares
from lcabench.benchmark.results.measurements import Measurements

FOLDER = Path(__file__).with_suffix("")
CHECKPOINTS = Path(__file__).parents[3] / "shared" / "checkpoints"
MODELS = {
    "vnncomp_resnet2b": {"mean": (0.4914, 0.4822, 0.4465), "std": (0.2471, 0.2435, 0.2616)},
    "marabou_small_nhwc": {"mean": 0, "std": 1},
}
PARTS = ("clean", "survey", "corruption", "cifar10c", "pgd", "worst_case", "bandits")
SIZE = CIFAR10.test_size


def path_of(model, part):
    return FOLDER / f"{model}.{part}.npz"


def measure(model, part):
    """One part's table, by (image, cell), under seed 0."""
    from lcabench import load_model
    from lcabench.benchmark.attacks.classifier import Classifier, best_device
    from lcabench.benchmark.data import datasets
    from lcabench.benchmark.evaluation import local

    whole = Plan.of(CIFAR10, "full", seeds=[0]).model_copy(update={"samples": SIZE, "counts": {}})
    bases = [family.name for family in whole.family(part).builds_on]
    earlier = Measurements.of(whole.keeping([part, *bases]), [])
    for base in bases:
        earlier.outcomes[base][0] = table_of(model, base)[whole.drawn(base)[0]]
    plan, dataset = whole.keeping([part]), datasets.ensure(CIFAR10)
    network = load_model(CHECKPOINTS / f"{model}.onnx", settings=MODELS[model]).to(device := best_device())
    shards = local.measure(Classifier(network, dataset, device), dataset, plan, [], f"{model} {part}", True, earlier)
    table = Measurements.of(plan, shards).outcomes[part][0][np.argsort(plan.drawn(part)[0])]
    return table if part == "survey" else np.where(table == STANDING, STANDING, 0).astype(np.int8)


@cache
def table_of(model, part):
    if not (path := path_of(model, part)).exists():
        np.savez_compressed(path, measure(model, part).T)
    return np.load(path)["arr_0"].T


@cache
def plan_of(profile):
    return Plan.of(CIFAR10, profile).keeping(PARTS)


@dataclass(frozen=True)
class Truth:
    """A model's outcomes on every test image."""

    tables: dict

    @classmethod
    def of(cls, model):
        return cls({part: table_of(model, part) for part in PARTS})

    @property
    def levels(self):
        return self.tables["survey"][:, Column.LEVEL]

    def accuracy(self, name):
        if name == "overall":
            return np.mean([self.accuracy(family.name) for family in LCANETS.overall])
        return (self.tables[name] == STANDING).mean()

    def evaluate(self, profile, order):
        """The measurements of a profile, had the test set been in this order."""
        measurements = Measurements.of(plan_of(profile), [])
        for part, table in measurements.outcomes.items():
            table[:] = self.tables[part][order[measurements.plan.drawn(part)]]
        return measurements

    def with_levels(self, levels):
        survey = self.tables["survey"].copy()
        survey[:, Column.LEVEL] = levels
        return replace(self, tables=self.tables | {"survey": survey})

    def useless(self, random):
        """As if its gradients said nothing."""
        return self.with_levels(np.where(self.levels > MIDDLE, MIDDLE + random.integers(1, 300, SIZE), MIDDLE - 1))

    def misleading(self, random):
        """Half of the images claim the opposite of their distance, and a tenth claim the wrong side."""
        right = self.levels > MIDDLE
        opposite = np.where(right, self.levels.max() + MIDDLE + 1 - self.levels, self.levels)
        levels = np.where(random.random(SIZE) < 0.5, opposite, self.levels)
        return self.with_levels(np.where(random.random(SIZE) < 0.1, 2 * MIDDLE - levels, levels))

    def extreme(self, random, accuracy):
        """Near 0% or 100%: the rare outcomes are at random among the images that the model gets right, or all."""
        stands = random.random(SIZE) < accuracy
        column = np.where(stands, STANDING, 0)[:, None]
        tables = {part: column.repeat(table.shape[1], 1) for part, table in self.tables.items()}
        changed = replace(self, tables=tables | {part: self.tables[part] for part in ("clean", "survey")})
        return changed.with_levels(np.abs(self.levels - MIDDLE) + MIDDLE)

    def weakened(self, family, drop, columns=slice(None)):
        """These cells lose `drop` of the test set on average, starting with the images nearest to the boundary."""
        table, order = self.tables[family].copy(), np.argsort(self.levels, kind="stable")
        cells = table[order][:, columns]
        rank = np.where(cells == STANDING, (cells == STANDING).cumsum(axis=0), SIZE + 1)
        lost = np.sort(rank, axis=None)[round(drop * cells.size)]
        table[order, columns] = np.where(rank < lost, 0, cells)
        return replace(self, tables=self.tables | {family: table})


def coverage(truth, profile, trials, random):
    """By score, the share of intervals that hold the truth, and their mean half-width. `cells` pools the curves."""
    found = {}
    for _ in range(trials):
        scores = truth.evaluate(profile, random.permutation(SIZE)).scores()
        pairs = [(name, each, truth.accuracy(name)) for name, each in scores.families.items()]
        pairs.append(("overall", scores.overall, truth.accuracy("overall")))
        for family, curves in scores.curves.items():
            points = [point for curve in curves.values() for point in curve]
            pairs += zip(["cells"] * len(points), points, (truth.tables[family] == STANDING).mean(0), strict=True)
        for name, each, true in pairs:
            found.setdefault(name, []).append((each.low - 1e-9 <= true <= each.high + 1e-9, (each.high - each.low) / 2))
    return {name: np.mean(values, axis=0) for name, values in found.items()}


def gate(model, baseline, random, max_drop=2, profiles=("quick", "medium", "full")):
    """The verdict, and the profile that gave it. The two models find unrelated images hard, which is the worst case."""
    orders = random.permutation(SIZE), random.permutation(SIZE)
    for profile, share in zip(profiles, risk_shares(len(profiles)), strict=True):
        both = (each.evaluate(profile, order) for each, order in zip((model, baseline), orders, strict=True))
        if (verdict := decide(*both, max_drop, {}, share).verdict) != Verdict.UNDECIDED:
            break
    return verdict, profile


def main():
    random = np.random.default_rng(0)
    for model in MODELS:
        truth = Truth.of(model)
        print(f"\n{model}:", *(f"{name} {100 * truth.accuracy(name):.1f}" for name in PARTS if name != "survey"))
        variants = {"measured": truth, "useless": truth.useless(random), "misleading": truth.misleading(random)}
        variants |= {f"at {share:.1%}": truth.extreme(random, share) for share in (0.005, 0.02, 0.98, 0.995)}
        for profile, (kind, variant) in [
            ("smoke", ("measured", truth)),
            *(("quick", each) for each in variants.items()),
        ]:
            found = coverage(variant, profile, 400, random)
            print(f"{profile:6}{kind:11}", *(f"{name} {c:.1%} ±{100 * w:.1f}" for name, (c, w) in found.items()))
        cases = {"equal": truth}
        if (truth.tables["worst_case"][:, 4] == STANDING).mean() > 0.04:  # or it has no 4 points to lose at 8/255
            cases["8/255 -4"] = truth.weakened("worst_case", 0.04, slice(4, 5))
        cases |= {f"{name} -4": truth.weakened(name, 0.04) for name in ("corruption", "worst_case", "bandits")}
        cases |= {"corruption -2.1": truth.weakened("corruption", 0.021)}
        for case, changed, margin in [*((*each, 2) for each in cases.items()), ("equal, no margin", truth, 0)]:
            verdicts, profiles = zip(*(gate(changed, truth, random, margin) for _ in range(200)), strict=True)
            shares = [
                (each, (*verdicts, *profiles).count(each) / len(verdicts)) for each in (*Verdict, *LCANETS.profiles)
            ]
            print(f"gate, {case}:", *(f"{name} {share:.1%}" for name, share in shares if share))


if __name__ == "__main__":
    main()
