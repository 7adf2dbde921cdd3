"""From the evidence to settings: inferred where it decides, a question where it does not."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median

import torch

from lcabench.benchmark.checkpoints.evidence.accuracy import is_above_chance
from lcabench.benchmark.checkpoints.evidence.constants import (
    DEEPMIND,
    LARGEST_KERNEL,
    Constants,
    FirstLayer,
    Fit,
    in_use,
)
from lcabench.benchmark.checkpoints.evidence.fingerprint import is_blank, recorded, training_steps
from lcabench.benchmark.checkpoints.evidence.images import AUGMENTATIONS, CROP, PLAIN, view
from lcabench.benchmark.checkpoints.evidence.probe import Guess, Probe
from lcabench.benchmark.checkpoints.evidence.search import Search, Verdict
from lcabench.benchmark.checkpoints.layers import USE_ONNX
from lcabench.benchmark.checkpoints.settings import CONSTANTS, apply, value_of
from lcabench.benchmark.checkpoints.stored import Stored
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import ConvNet, Description, ResNet
from lcabench.benchmark.models.network import assemble, skeleton

BRIEF = 100  # training steps, too few for the statistics to settle
# Mean residuals. Right settings leave 0.01 to 0.08 at every layer. Weights that changed after the statistics were
# taken raise all layers alike; wrong wiring raises a few.
STALE, WRONG = 0.12, 0.4
OUTLIER, OUTLIER_RATIO = 0.2, 4


@dataclass
class Findings:
    inferred: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Inference:
    """The search may leave a declared value, so that a wrong one cannot bend the rest. It wins afterwards."""

    def __init__(self, model: Stored, dataset: Dataset, settings: Mapping[str, str], device: torch.device) -> None:
        self.model, self.dataset, self.settings, self.device = model, dataset, settings, device
        self.declared = apply(model.description, settings)
        self.open = [key for key in model.undecided if key not in settings]
        self.findings = Findings()

    def run(self) -> Findings:
        fit = None if self.declared.frontend else self._constants()
        if is_blank(self.model.weights):
            return self._without_evidence()
        plain = view(self.dataset, PLAIN)
        feeds = [] if fit else [(view(self.dataset, CROP), False), (plain, False), (plain, True)]
        start = Guess(apply(self.declared, fit.constants.settings), fit.view) if fit else Guess(self.declared, plain)
        probe = Probe(self.model.weights, start, self.device)
        verdicts = Search(probe, self.model.description, feeds).run()
        if mismatch := _mismatch(probe.misfits()):
            return self._unexplained(mismatch, met_these_images=fit is not None)
        self._record(probe.guess.description, verdicts)
        if median(probe.misfits().values()) > STALE:
            self.findings.warnings.append(
                "The batch-norm statistics fit the weights only loosely, as after brief training, averaging, pruning "
                "or added noise. Check the settings that were inferred or assumed."
            )
        return self.findings

    def _constants(self) -> Fit | None:
        """The constants that the first batch-norm saw, if it tells."""
        net, weights, track = self.declared.backbone, self.model.weights, self.dataset.track
        assert isinstance(net, ConvNet)
        given = Constants(self.declared.mean, self.declared.std)
        wanted = [key for key in CONSTANTS if key in self.open]
        if is_blank(weights) or net.stem[0].kernel > LARGEST_KERNEL:
            if wanted:
                raise ask_for_constants("its batch-norm statistics do not tell")
            return None
        views = [view(self.dataset, augmentation) for augmentation in AUGMENTATIONS]
        stem = weights["backbone.stem.conv0.weight"], weights.get("backbone.stem.conv0.bias")
        first = FirstLayer(*stem, recorded(weights)[_first_norm(self.declared, weights)], views)
        standing = first.contenders(in_use(track))
        if not wanted:
            return self._check_constants(first.fit(given), standing)
        if len(standing) != 1:
            options = " or ".join(str(fit.constants) for fit in standing[:3])
            raise ask_for_constants(f"its statistics fit {options}" if standing else "its statistics fit no usual set")
        found = standing[0].constants
        if len(wanted) == 1 and not found.resembles(Constants(**{**vars(given), wanted[0]: getattr(found, wanted[0])})):
            raise InputError(f"Set {wanted[0]} as well: the other constant is not the one that the statistics suggest.")
        if found == Constants(track.mean, track.std) and isinstance(net, ResNet) and net.padding == "end":
            found = DEEPMIND  # the same to the fingerprint, and what code with this padding uses
        self.findings.inferred |= {key: found.settings[key] for key in wanted}
        return standing[0]

    def _check_constants(self, given: Fit, standing: list[Fit]) -> Fit | None:
        if len(standing) != 1 or not standing[0].beats(given) or standing[0].constants.resembles(given.constants):
            return given if given.is_near else None
        doubt = f"The batch-norm statistics suggest {standing[0].constants}, not {given.constants}"
        if not self.settings.keys() >= set(CONSTANTS):
            raise InputError(
                f"{doubt} as stored in the file. Set mean and std to all that is applied to [0, 1] pixels."
            )
        self.findings.warnings.append(f"{doubt} as declared.")
        return standing[0]

    def _record(self, best: Description, verdicts: dict[str, Verdict]) -> None:
        questions = []
        for key, verdict in verdicts.items():
            if key == "mean" and not best.frontend:
                continue
            for name in CONSTANTS if key == "mean" else [key]:
                value, declared = value_of(best, name), value_of(self.declared, name)
                if name not in self.open:
                    if value != declared and not verdict.doubts:
                        warning = f"The batch-norm statistics suggest {name}={value}, not {declared} as declared."
                        self.findings.warnings.append(warning)
                elif key == "lca.iterations":  # only its ratio to tau shows, so it can raise a doubt but settle nothing
                    questions += ["lca.iterations and lca.tau"] if verdict.doubts or value != declared else []
                elif verdict.doubts:
                    questions.append(f"{name} (perhaps {value})" if key == "mean" else _choice(name, value, verdict))
                elif verdict.proven or value != declared:
                    self.findings.inferred[name] = value
        if questions and (training_steps(self.model.weights) >= BRIEF or self._has_learned(best)):
            raise InputError(
                f"The file does not record these settings, and its batch-norm statistics do not decide them: "
                f"{'; '.join(questions)}. Supply each as KEY=VALUE."
            )
        if questions:
            self._warn_untrained()

    def _unexplained(self, mismatch: str, met_these_images: bool) -> Findings:
        """No settings make this the network that recorded the statistics."""
        steps = training_steps(self.model.weights)
        if "claimed_accuracy" in self.settings:
            self.findings.warnings.append(f"{mismatch} Only the claimed accuracy vouches for the assumed settings.")
            return self.findings
        if steps < BRIEF and not (steps == 0 and met_these_images) and not self._has_learned(self.declared):
            return self._warn_untrained()
        if lca := [key for key in self.open if key.startswith("lca.")]:
            raise InputError(f"{mismatch} Set those of {', '.join(lca)} that differ from the paper's.")
        raise InputError(
            f"{mismatch} The model may resize its input, be wired in another way, or come from another dataset. "
            f"If it is a plain {self.declared.architecture}, set claimed_accuracy to confirm that. {USE_ONNX}"
        )

    def _without_evidence(self) -> Findings:
        if not self._has_learned(self.declared):
            return self._warn_untrained()
        return self._unexplained("The batch-norms of this trained network recorded nothing.", met_these_images=True)

    def _warn_untrained(self) -> Findings:
        self.findings.warnings.append(
            "This network answers at chance and seems untrained, so its statistics cannot confirm the assumed settings."
        )
        return self.findings

    def _has_learned(self, description: Description) -> bool:
        constants = {key: value for key, value in self.findings.inferred.items() if key in CONSTANTS}
        return is_above_chance(assemble(apply(description, constants), self.model.weights), self.dataset, self.device)


def ask_for_constants(reason: str) -> InputError:
    return InputError(
        f"The file does not record how its input is normalised, and {reason}. Set mean and std, as in "
        "mean=0.485,0.456,0.406 and std=0.229,0.224,0.225, or mean=0 and std=1 if the model takes [0, 1] pixels."
    )


def _choice(key: str, value: str, verdict: Verdict) -> str:
    return f"{key} ({' or '.join([value, *verdict.doubts[:3]])})"


def _first_norm(description: Description, weights: Mapping[str, object]) -> str:
    return next(path for path, _ in skeleton(description).named_modules() if f"{path}.running_var" in weights)


def _mismatch(misfits: dict[str, float]) -> str | None:
    typical, worst = median(misfits.values()), max(misfits.values())
    if typical < WRONG and worst < max(OUTLIER, OUTLIER_RATIO * typical):
        return None
    place = list(misfits.values()).index(worst) + 1
    return (
        f"No known settings reproduce this network's batch-norm statistics (worst at batch-norm {place} of "
        f"{len(misfits)}), so it would be scored as another function."
    )
