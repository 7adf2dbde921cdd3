"""From the evidence to settings: inferred where it decides, a question where it does not."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median

import torch

from lcabench.benchmark.checkpoints.formats.stored import ModelFile
from lcabench.benchmark.checkpoints.inference.accuracy import Answers, is_well_above_chance
from lcabench.benchmark.checkpoints.inference.constants import Fit
from lcabench.benchmark.checkpoints.inference.fingerprint import is_blank, recorded, training_steps
from lcabench.benchmark.checkpoints.inference.frontends import (
    ask_whether_features_compete,
    misfit_without_competition,
    require_declared,
    unsearched,
)
from lcabench.benchmark.checkpoints.inference.images import CROP, PLAIN, view
from lcabench.benchmark.checkpoints.inference.normalisation import settle_constants
from lcabench.benchmark.checkpoints.inference.probe import Guess, Probe
from lcabench.benchmark.checkpoints.inference.search import STRONG, Descent, Support
from lcabench.benchmark.checkpoints.settings import CONSTANTS, apply, value_of
from lcabench.benchmark.checkpoints.state_dicts.layers import USE_ONNX
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import ConvNet, Description
from lcabench.benchmark.models.network import assemble

BRIEF = 100  # training steps, too few for the statistics to settle
SCALES = ("stem.stride", "stem.pool", "strides")  # an enlarged input can pass for less of these
MAY_RESIZE = " If the model enlarges its input, set resize first, as in resize=224."
TIME_SCALES = ("time.stem_stride", "time.pool", "time.strides")  # longer or faster clips can pass for others
DURATION = ("lca.tau", "lca.iterations")  # only their ratio shows, so evidence can question them but settle neither
# Median residuals of a batch-norm. Right settings leave 0.01 to 0.05. Weights that changed after the statistics were
# taken raise all layers alike; wrong wiring raises a few.
TIGHT, LOOSE, WRONG = 0.06, 0.15, 0.3
OUTLIER, OUTLIER_RATIO = 0.1, 4


@dataclass
class Findings:
    inferred: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    fits_loosely: bool = False
    is_new: bool = False  # the statistics show too little training for answers at chance to be a surprise


class Inference:
    """The search may depart from a declared value, so that a wrong one misleads no other. The declared one is used."""

    def __init__(self, model: ModelFile, dataset: Dataset, settings: Mapping[str, str], device: torch.device) -> None:
        self.model, self.dataset, self.settings, self.device = model, dataset, settings, device
        self.declared = apply(model.description, settings)
        self.open = [key for key in model.undecided if key not in settings]
        self.findings = Findings()

    def run(self) -> Findings:
        require_declared(self.declared, self.open)
        found = None if self.declared.frontend else settle_constants(self.model, self.dataset, self.settings)
        if found:
            self.findings = Findings(found.inferred, found.warnings)
        if is_blank(self.model.weights):
            return self._unexplained(0, len(recorded(self.model.weights)), maybe_new=True)
        if (plain := self._misfit_without_competition()) < OUTLIER:
            raise ask_whether_features_compete()
        probe, support = self._search(found.fit if found else None)
        best, misfits = probe.guess.description, probe.misfits()
        if plain < min(WRONG, STRONG * misfits[0]):
            raise ask_whether_features_compete()
        typical, worst = median(misfits), max(misfits)
        steps = training_steps(self.model.weights)
        maybe_new = steps < BRIEF and (steps > 0 or misfits[0] > TIGHT)  # old files count no steps
        has_outlier = worst > max(OUTLIER, OUTLIER_RATIO * typical)
        if typical > WRONG or has_outlier or (worst > LOOSE and self._is_chance(best)):
            return self._unexplained(misfits.index(worst), len(misfits), maybe_new)
        is_exact = (found.is_clear and worst < TIGHT) if found else (worst < TIGHT or not unsearched(best))
        if questions := self._record(best, support, is_exact):
            unsettled = [key for key in support if key in self.open and key not in self.findings.inferred]
            keeps_usual = all(value_of(best, key) == value_of(self.declared, key) for key in unsettled)
            if steps < BRIEF and keeps_usual and self._is_chance(best):
                return self._untrained()
            may_resize = "resize" in self.open and any(key in SCALES and support[key].doubts for key in unsettled)
            raise InputError(
                "The file does not record these settings, and its batch-norm statistics do not decide them: "
                f"{'; '.join(questions)}. Supply each as KEY=VALUE.{MAY_RESIZE if may_resize else ''}"
            )
        self.findings.is_new = 0 < steps < BRIEF
        if worst > LOOSE:
            self.findings.fits_loosely = True
            self.findings.warnings.append(
                "The batch-norm statistics fit the weights only loosely, as after brief training, averaging, pruning "
                "or added noise. Check the settings that were inferred or assumed."
            )
        return self.findings

    def _misfit_without_competition(self) -> float:
        """The misfit if the first layer is an ordinary convolution, or infinity if that is not in question."""
        is_stated = any(key == "frontend" or key.startswith("lca.") for key in self.settings)
        if is_stated or not self.declared.lca or unsearched(self.declared):
            return math.inf
        return misfit_without_competition(self.declared, self.model.weights, self.dataset, self.device)

    def _search(self, fit: Fit | None) -> tuple[Probe, dict[str, Support]]:
        """A fit of the constants has already shown how training augmented the images. Without one, search that too."""
        plain = view(self.dataset, PLAIN)
        start = Guess(apply(self.declared, fit.constants.settings), fit.view) if fit else Guess(self.declared, plain)
        feeds = [] if fit else [(view(self.dataset, CROP), False), (plain, False), (plain, True)]
        probe = Probe(self.model.weights, start, self.device)
        return probe, Descent(probe, feeds).run()

    def _record(self, best: Description, support: dict[str, Support], is_exact: bool) -> list[str]:
        """Note what was inferred, and return the questions that remain."""
        questions = []
        if best.frontend and "mean" in support:
            support = support | {"std": support["mean"]}
        for key, evidence in support.items():
            value, declared = value_of(best, key), value_of(self.declared, key)
            if key in CONSTANTS and not best.frontend:
                continue
            if key == "lca.iterations" and (wanted := [x for x in DURATION if x in self.open]):
                if evidence.doubts or value != declared:
                    questions.append(f"{' and '.join(wanted)} ({_duration(best, self.declared, evidence)})")
            elif key not in self.open:
                if value != declared and not evidence.doubts:
                    warning = f"The batch-norm statistics suggest {key}={value}, not {declared} as declared."
                    self.findings.warnings.append(warning)
            elif evidence.doubts:
                others = [] if key in CONSTANTS else evidence.doubts[:3]
                questions.append(f"{key} (perhaps {' or '.join([value, *others])})")
            elif value != declared and key in SCALES and not is_exact and _shrinking(best) < _shrinking(self.declared):
                questions.append(f"{key} (perhaps {value}; if the model resizes its input, set resize instead)")
            elif value != declared and key in TIME_SCALES and not is_exact:
                questions.append(f"{key} (perhaps {value}, or {declared} if it was trained on other clips)")
            elif evidence.proven or value != declared:
                self.findings.inferred[key] = value
        return questions

    def _unexplained(self, worst: int, layers: int, maybe_new: bool) -> Findings:
        """No settings make this the network that recorded the statistics."""
        if maybe_new and self._is_chance(self.declared):
            return self._untrained()
        mismatch = (
            f"No known settings reproduce this network's batch-norm statistics (worst at batch-norm {worst + 1} of "
            f"{layers}), so it could be scored as another function."
        )
        if "claimed_accuracy" in self.settings:
            self.findings.warnings.append(f"{mismatch} Only the claimed accuracy vouches for the assumed settings.")
            return self.findings
        if lca := [key for key in self.open if key.startswith("lca.")]:
            cause = f"Set those of {', '.join(lca)} that differ from the paper's."
        elif self.dataset.track.video:
            cause = "The model may have been trained on clips of another size or length, or be wired in another way."
        else:
            cause = "The model may lack a block, be wired in another way, or need the setting resize."
        raise InputError(
            f"{mismatch} {cause} If it is a plain {self.declared.architecture} with the right settings, "
            f"set claimed_accuracy to confirm that. {USE_ONNX}"
        )

    def _untrained(self) -> Findings:
        self.findings.is_new = True
        self.findings.warnings.append(
            "This network answers at chance and its batch-norm statistics have not settled, so nothing confirms the "
            "assumed settings."
        )
        return self.findings

    def _is_chance(self, description: Description) -> bool:
        network = assemble(apply(description, self.findings.inferred), self.model.weights)
        return not is_well_above_chance(Answers(network.to(self.device), self.dataset, self.device))


def _duration(best: Description, declared: Description, evidence: Support) -> str:
    found, usual = (f"{x.lca.iterations / x.lca.tau:.2g}" for x in (best, declared) if x.lca)
    return (
        f"iterations / tau is perhaps {found}" if evidence.doubts else f"iterations / tau is near {found}, not {usual}"
    )


def _shrinking(description: Description) -> int:
    net = description.backbone
    assert isinstance(net, ConvNet)
    return net.stem_stride * (1 if net.stem_pool == "none" else 2) * math.prod(getattr(net, "strides", ()))
