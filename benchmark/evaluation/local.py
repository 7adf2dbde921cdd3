"""The whole protocol on one model, in this process."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate, chain

import torch
from torch import nn

from lcabench.benchmark.attacks.classifier import Classifier, best_device
from lcabench.benchmark.data import datasets
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.evaluation.lca_report import report_on_lca
from lcabench.benchmark.evaluation.runner import run_shard
from lcabench.benchmark.models.network import Network
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.protocol import AUDIT, DEFAULT_PROFILE, SEEDS, get_profile
from lcabench.benchmark.protocols.shards import Measured, split
from lcabench.benchmark.results.document import OwnModel, Result, Status, software, warnings_of
from lcabench.benchmark.results.findings import findings, next_plan
from lcabench.benchmark.results.measurements import Measurements
from lcabench.benchmark.results.result_files import record_of
from lcabench.benchmark.runtime.progress import progress_bar


def evaluate(
    model: nn.Module,
    track: str = "cifar10",
    profile: str = DEFAULT_PROFILE,
    *,
    samples: int | None = None,
    seeds: Iterable[int] = SEEDS,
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

    `samples` replaces the profile's count, `only` names families, and `audit` adds that one.
    Without `device`, a model that is on a GPU runs there, and any other runs on the first GPU if there is one.
    With `record`, the result is an export, which a service can import.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"evaluate takes an nn.Module, not {type(model).__name__}. load_model reads one from a file.")
    families = only.split(",") if isinstance(only, str) else only
    plan = Plan.of(get_track(track), profile, samples=samples, seeds=seeds, only=families, paper_exact=paper_exact)
    dataset = datasets.ensure(get_track(track))
    card = getattr(model, "card", None) if isinstance(model, Network) else None
    name = name or (card.architecture if card else type(model).__name__)

    with _borrowed(model, device) as place:
        classifier = Classifier(model, dataset, place, batch_size)
        measured = measure(classifier, dataset, plan.with_audit(None), [], f"Evaluating {name}", progress)
        plan = next_plan(Measurements.of(plan.with_audit(None), measured), audit or bool(plan.audit))
        measured = measure(classifier, dataset, plan, measured, f"Auditing {name}", progress)
        portrait = report_on_lca(model, dataset) if record and isinstance(model, Network) else None

    measurements = Measurements.of(plan, measured)
    found = findings(measurements)
    return Result(
        id=secrets.token_hex(8),
        name=name,
        status=Status.DONE,
        track=plan.track,
        profile=get_profile(profile) if samples is None else None,
        model=card or OwnModel(architecture=type(model).__name__),
        plan=plan,
        results=measurements.rows(),
        scores=measurements.scores(),
        outcomes=measurements.packed(),
        findings=found,
        warnings=warnings_of(card, plan, classifier.randomised, found),
        devices=[classifier.device_name],
        software=software(),
        record=record_of(measurements, classifier.randomised, classifier.seconds_per_pass, portrait)
        if record
        else None,
    )


def measure(
    classifier: Classifier,
    dataset: Dataset,
    plan: Plan,
    earlier: list[Measured],
    title: str,
    progress: bool,
    attacked: Measurements | None = None,
) -> list[Measured]:
    """The earlier shards, and all that they leave of the plan. An audit builds on `attacked`, or else on them."""
    shards = split(plan, classifier.seconds_per_pass, [each.shard for each in earlier])
    work = [len(shard) * plan.family(shard.family).passes for shard in shards]
    measured, so_far = list(earlier), attacked or Measurements.of(plan, earlier)
    with progress_bar(title, show=progress and bool(shards)) as report:
        for shard, done in zip(shards, accumulate(work), strict=True):
            still_open = so_far.open_to_audit(shard) if shard.family == AUDIT.name else None
            measured.append(run_shard(classifier, dataset, plan, shard, still_open).measured)
            report(done, sum(work))
    return measured


@contextmanager
def _borrowed(model: nn.Module, device: str | None) -> Iterator[torch.device]:
    """Put the model in evaluation mode on the chosen device, and give it back as it came."""
    origin = next(chain(model.parameters(), model.buffers()), torch.empty(0)).device
    place = origin if device is None and origin.type == "cuda" else best_device(device)
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval().to(place)
        yield place
    finally:
        model.to(origin)
        for module, training in modes.items():
            module.training = training
