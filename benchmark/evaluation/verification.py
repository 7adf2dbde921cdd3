"""Reruns a result's samples in this process, and compares the outcomes with the recorded ones."""

import tempfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from lcabench.benchmark.attacks.classifier import Classifier, best_device
from lcabench.benchmark.checkpoints import loading
from lcabench.benchmark.checkpoints.formats import containers, stored
from lcabench.benchmark.checkpoints.onnx.files import find_companion
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.evaluation.local import measure
from lcabench.benchmark.models.description import ModelCard
from lcabench.benchmark.models.network import Network, assemble
from lcabench.benchmark.protocols.family import UNMEASURED
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.results import result_files
from lcabench.benchmark.results.confirmation import Verification, compare
from lcabench.benchmark.results.document import Result
from lcabench.benchmark.results.measurements import Measurements


def verify(
    result: Result,
    weights: Path,
    *,
    samples: int | None = None,
    only: Collection[str] | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Verification:
    """`samples` takes a prefix of each seed's samples, and `only` names families."""
    assert result.plan is not None
    card, place, wanted = result_files.card_of(result), best_device(device), _families(result.plan.hashes, only)
    count = min(samples or result.plan.samples, result.plan.samples)
    report = Verification(name=result.name, samples=count, recorded_samples=result.plan.samples)
    try:
        recorded = result_files.measurements_of(result)
    except result_files.ContradictionError as error:
        report.problems.append(str(error))
        return report
    wanted += [each.survey.name for each in result.plan.families if each.name in wanted and each.survey]
    outdated = recorded.plan.outdated(get_track(result.track))
    if stale := [name for name in wanted if name in outdated]:
        report.problems.append(
            f"The hash of {', '.join(stale)} is another here, so its data or settings differ and it cannot be rerun. "
            "Name the other families with --only."
        )
    dataset = datasets.ensure(get_track(result.track))
    if (model := _load(weights, card, dataset)) is None:
        report.problems.append(
            f"The weights are not those that were evaluated: their digest is not {card.weights_sha256}."
        )
        return report

    classifier = Classifier(model.to(place), dataset, place)
    plan = _first(recorded.plan.keeping(set(wanted) - set(stale)), samples)
    # A family attacks what the recorded ones left standing, so that each is checked on its own.
    shards = measure(classifier, dataset, plan, [], f"Verifying {result.name}", progress, recorded)
    rerun, claimed = Measurements.of(plan, shards), recorded.within(plan)
    other_noise = classifier.randomised and result.devices != [classifier.device_name]
    report.families = [
        compare(plan.family(name), claimed.outcomes[name], table, other_noise) for name, table in rerun.outcomes.items()
    ]
    if result.record and ((claimed.labels != rerun.labels) & (rerun.labels != UNMEASURED)).any():
        report.problems.append("The recorded labels are not the test set's.")
    if result.plan.audit != "required" and not plan.paper_exact:
        symptoms = recorded.symptoms.copy()
        symptoms[:, : plan.positions] |= rerun.symptoms
        for finding in replace(recorded, symptoms=symptoms).findings():
            report.problems.append(f"{finding.explanation} The result lacks the audit that this calls for.")
    return report


def _first(plan: Plan, samples: int | None) -> Plan:
    """The plan on this many samples of each seed, and on as many of the survey's."""
    if samples is None:
        return plan
    counts = {name: min(plan.count(name), samples * len(plan.seeds) // plan.lines(name)) for name in plan.parts}
    return plan.model_copy(update={"samples": min(plan.samples, samples), "counts": counts})


def _families(recorded: Collection[str], only: Collection[str] | None) -> list[str]:
    wanted = set(recorded) if only is None else {name.strip().lower() for name in only}
    if not wanted or wanted - set(recorded):
        unknown = ", ".join(map(repr, sorted(wanted - set(recorded)))) or "chosen"
        raise InputError(f"The result has no family {unknown}. Choose from {', '.join(recorded)}.")
    return [name for name in recorded if name in wanted]


def _load(weights: Path, card: ModelCard, dataset: Dataset) -> Network | None:
    """The card's network, from a checkpoint in any format, if its weights are the card's."""
    with tempfile.TemporaryDirectory() as folder:
        loading.convert(weights, converted := Path(folder, "converted"), dataset, {}, find_companion(weights))
        return network_of(converted, card)


def network_of(converted: Path, card: ModelCard) -> Network | None:
    """The card's network, if the file is in our own format and has the card's weights."""
    contents = containers.read(converted)
    if stored.METADATA_KEY in contents.metadata and (model := stored.parse(contents)).digest() == card.weights_sha256:
        return assemble(card.description, model.weights)
    return None
