"""Reading a result document from elsewhere, and checking that its figures rest on its outcomes."""

import json
from pathlib import Path
from typing import IO, Any, TypeVar

from pydantic import ValidationError

from lcabench.benchmark.data.tracks import get_track, not_installed
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import ModelCard
from lcabench.benchmark.protocols.plan import MAX_SEED, Plan, facts_of
from lcabench.benchmark.results import packing
from lcabench.benchmark.results.document import FORMAT_VERSION, Result, Status, Summary
from lcabench.benchmark.results.measurements import Measurements

MAX_DOCUMENT_BYTES = 64 * 2**20  # a `full` result takes under 1 MiB, beside the description of an ONNX graph
MAX_SAMPLES = 1_000_000  # over all seeds

Document = TypeVar("Document", bound=Result)


class ContradictionError(InputError):
    """A result's figures do not follow from its own outcomes."""


def read(path: Path) -> Result:
    try:
        with path.open("rb") as file:
            return parse(file, str(path), Result)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def parse(file: IO[bytes], name: str, kind: type[Document]) -> Document:
    """A finished result, in UTF-8 or as a Windows shell redirects it."""
    if len(content := file.read(MAX_DOCUMENT_BYTES + 1)) > MAX_DOCUMENT_BYTES:
        raise InputError(
            f"{name} is larger than a result may be, {MAX_DOCUMENT_BYTES // 2**20} MiB. Is it the weights?"
        )
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError):
        raise _not_a_result(name, "it is not JSON") from None
    result = from_fields(fields, name, kind)
    if result.status != Status.DONE or not result.plan or result.outcomes.keys() != result.plan.hashes.keys():
        raise InputError(f"{name} holds an unfinished result. Write it with `lcabench submit FILE --wait --json`.")
    _require_bounded(result.plan)
    return result


def from_fields(fields: Any, name: str, kind: type[Document]) -> Document:
    """The result in a document of this version or an earlier one. An unmarked document is of version 1."""
    version = fields.get("format_version", 1) if isinstance(fields, dict) else 1
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{name} is a result of format version {version}, and this lcabench reads up to version {FORMAT_VERSION}. "
            "Upgrade lcabench."
        )
    try:
        result = kind.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        raise _not_a_result(name, f"{'.'.join(map(str, fault['loc']))[:100] or 'the file'}: {fault['msg']}") from None
    if version == 1:
        _upgrade_version_1(result)
    return result


def _upgrade_version_1(result: Result) -> None:
    """There a required audit was called `audit` too, although it has other cells."""
    result.format_version = 1
    if not (result.plan and result.plan.audit == "required"):
        return
    for by_family in (
        result.plan.hashes,
        result.outcomes,
        result.scores.curves,
        result.record and result.record.efforts,
    ):
        if by_family and "audit" in by_family:
            by_family["full_audit"] = by_family.pop("audit")  # type: ignore[assignment]
    for row in result.results:
        row.family = "full_audit" if row.family == "audit" else row.family


def card_of(result: Result) -> ModelCard:
    if not isinstance(result.model, ModelCard):
        raise InputError(
            "The result comes from a Python module, so it does not say what the model is. "
            "Save the module with `export_model`, and evaluate that file."
        )
    if result.model.description.track != result.track:
        raise InputError(f"The result's model was made for {result.model.description.track}, not for its track.")
    return result.model


def measurements_of(result: Result) -> Measurements:
    """A result's outcomes, once it is clear that its figures rest on them. Some may be under outdated hashes."""
    plan = _plan_for_this_data(result)
    found = packing.unpack(result)
    if packing.bits_of(found) != result.outcomes:
        raise _contradiction("two copies of the outcomes differ")
    if not all(map(found.complete, plan.parts)):
        raise _contradiction("plan has a survey that it lacks")
    if found.rows() != result.results:
        raise _contradiction("counts do not follow from its outcomes")
    # Version 1 had other formulas, and its scores are not used.
    if result.format_version == FORMAT_VERSION and _accuracies(found.summary()) != _accuracies(result.scores):
        raise _contradiction("scores do not follow from its outcomes")
    if result.record and found.next_plan(plan.audit == "requested").audit != plan.audit:
        raise _contradiction("audit is not the one that its checks call for")
    return found


def _accuracies(summary: Summary) -> dict[str, float]:
    scores = {**summary.families, "": summary.overall}
    return {name: round(score.accuracy, 9) for name, score in scores.items() if score}


def _require_bounded(plan: Plan) -> None:
    """The plan sizes the tables, so it is checked before any is made."""
    seeds = sorted({seed for seed in plan.seeds if 0 <= seed <= MAX_SEED})
    offered = {family.name: family for family in plan.rules.families_on(plan.track, plan.video)}
    audits = [offered[name].audit for name in plan.hashes if name in offered and offered[name].audit]
    surveyed = plan.counts.get(plan.survey.name, 0) if plan.survey else plan.test_size
    faults = {
        f"a seed takes 1 to {plan.test_size:,} samples": not 1 <= plan.samples <= plan.positions <= plan.test_size,
        f"seeds are distinct, in rising order, and from 0 to {MAX_SEED}": not seeds or tuple(seeds) != plan.seeds,
        f"it has more than {MAX_SAMPLES:,} samples in all": plan.positions * len(seeds) > MAX_SAMPLES
        or (plan.survey and surveyed > MAX_SAMPLES),
        "it has no family, or one that the track lacks": not plan.hashes or plan.hashes.keys() - offered.keys(),
        "it names an audit without its outcomes, or the reverse": audits != ([plan.audit] if plan.audit else []),
        "its survey leaves out samples": surveyed < min(plan.test_size, plan.positions * len(seeds)),
    }
    if fault := next((text for text, holds in faults.items() if holds), None):
        raise _misfit(fault)


def _plan_for_this_data(result: Result) -> Plan:
    plan, track = result.plan, get_track(result.track)
    assert plan is not None
    if not track.test_size:
        raise not_installed(track)
    if (plan.track, plan.test_size) != (track.name, track.test_size):
        raise _misfit("it is for another track or test set")
    _require_bounded(plan)
    if plan.dataset != facts_of(track, plan.rules, plan.seeds, plan.positions, plan.samples):
        raise InputError(f"The result was measured on other files than those of {track.label} here. Add the same ones.")
    return plan


def _not_a_result(name: str, cause: str) -> InputError:
    return InputError(
        f"{name} is not a result ({cause}). Write one with `lcabench evaluate FILE --export RESULT.json`."
    )


def _misfit(fault: str) -> InputError:
    return InputError(f"The result's plan does not fit the protocol: {fault}. Export it again.")


def _contradiction(what: str) -> ContradictionError:
    return ContradictionError(f"The result's {what}, so the file was changed after it was written. Export it again.")
