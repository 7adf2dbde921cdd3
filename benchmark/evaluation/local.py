"""The whole protocol on one model, in this process."""

import secrets
import warnings
from collections.abc import Iterable

from torch import nn

from lcabench.benchmark.attacks.borrowing import borrowed
from lcabench.benchmark.attacks.classifier import Classifier
from lcabench.benchmark.checkpoints.inference.labels import hint_for
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.data.tracks import CIFAR10, Track, get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.evaluation.lca_report import report_on_lca
from lcabench.benchmark.evaluation.preparation import prepare_shard
from lcabench.benchmark.evaluation.runner import run_shard
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.shards import Measured, split
from lcabench.benchmark.results.document import OwnModel, Result, Status, software, warnings_of
from lcabench.benchmark.results.measurements import Measurements
from lcabench.benchmark.results.packing import figures_of, record_of
from lcabench.benchmark.runtime.progress import progress_bar


def evaluate(
    model: nn.Module,
    track: str | None = None,
    profile: str | None = None,
    *,
    protocol: str | None = None,
    samples: int | None = None,
    seeds: Iterable[int] | None = None,
    only: str | Iterable[str] | None = None,
    audit: bool = False,
    paper_exact: bool = False,
    name: str | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    progress: bool = True,
    record: bool = False,
) -> Result:
    """Run the protocol on a module that maps [0, 1] pixels to logits. The module is left as it was.

    The track is CIFAR-10, unless it is given or the model was loaded for another.
    `samples` replaces the profile's count, `only` names families, and `audit` adds that one.
    Without `device`, a model that is on a GPU runs there, and any other runs on the first GPU if there is one.
    With `record`, the result is an export, which a service can import.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"evaluate takes an nn.Module, not {type(model).__name__}. load_model reads one from a file.")
    families = only.split(",") if isinstance(only, str) else only
    card = getattr(model, "card", None) if isinstance(model, Network) else None
    dataset = datasets.ensure(_track_of(model, track))
    plan = Plan.of(
        dataset.track, profile, protocol=protocol, samples=samples, seeds=seeds, only=families, paper_exact=paper_exact
    )
    name = name or (card.architecture if card else type(model).__name__)

    with borrowed(model, device) as place:
        classifier = Classifier(model, dataset, place, batch_size)
        # A loaded model has been checked against the labels already.
        if hint := None if card else hint_for(model, dataset, place):
            warnings.warn(hint, stacklevel=2)
        measured = measure(classifier, dataset, plan.with_audit(None), [], f"Evaluating {name}", progress)
        plan = Measurements.of(plan.with_audit(None), measured).next_plan(audit or bool(plan.audit))
        measured = measure(classifier, dataset, plan, measured, f"Auditing {name}", progress)
        lca = report_on_lca(model, dataset) if record and isinstance(model, Network) else None

    measurements = Measurements.of(plan, measured)
    figures = figures_of(measurements)
    return Result(
        id=secrets.token_hex(8),
        name=name,
        status=Status.DONE,
        track=plan.track,
        profile=plan.rules.profile_name(profile) if samples is None else None,
        model=card or OwnModel(architecture=type(model).__name__),
        **figures,
        warnings=[*filter(None, [hint]), *warnings_of(card, plan, classifier.randomised, figures["findings"])],
        devices=[classifier.device_name],
        software=software(),
        record=record_of(measurements, classifier.randomised, classifier.seconds_per_pass, lca) if record else None,
    )


def _track_of(model: nn.Module, given: str | None) -> Track:
    """A loaded model knows its track, also from inside a caller's wrapper."""
    own = {module.description.track for module in model.modules() if isinstance(module, Network)}
    if given is None and len(own) > 1:
        raise InputError(f"The model has parts that were made for {' and '.join(sorted(own))}. Name the track.")
    return get_track(given or next(iter(own), CIFAR10.name))


def measure(
    classifier: Classifier,
    dataset: Dataset,
    plan: Plan,
    earlier: list[Measured],
    title: str,
    progress: bool,
    attacked: Measurements | None = None,
) -> list[Measured]:
    """The earlier shards, and all that they leave of the plan. A family builds on `attacked`, or else on these."""
    measured, done = list(earlier), 0
    work = sum(map(plan.work, plan.parts.keys() - {each.shard.family for each in earlier}))
    with progress_bar(title, show=progress and work > 0) as report:
        while shards := split(plan, classifier.seconds_per_pass, [each.shard for each in measured]):
            for shard in shards:
                still_open = prepare_shard(plan, shard, lambda: attacked or Measurements.of(plan, measured))
                measured.append(run_shard(classifier, dataset, plan, shard, still_open).measured)
                done += plan.work(shard.family) * len(shard) // plan.count(shard.family)
                report(done, work)
    return measured
