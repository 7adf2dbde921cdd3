"""Entries that were measured elsewhere. Their weights are stored by hash, and only confined workers open them."""

from dataclasses import dataclass
from typing import IO

from sqlalchemy.orm import Session

from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.pretrained import references
from lcabench.benchmark.pretrained.references import Reference
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.results import result_files
from lcabench.benchmark.results.document import FORMAT_VERSION, Inspection, Record, Result
from lcabench.benchmark.results.measurements import Measurements
from lcabench.server.accounts import quotas
from lcabench.server.db.accounts import User
from lcabench.server.db.entries import Evaluation, LoadedReference
from lcabench.server.db.origins import Origin, Training
from lcabench.server.entries import evaluations, outcomes, stored_files, submissions
from lcabench.server.entries.changes import Accepted, Scope
from lcabench.server.entries.details import MAX_NAME_LENGTH, Details, one_line
from lcabench.server.errors import FieldError, blaming
from lcabench.server.service import Service
from lcabench.server.storage import Fingerprint, fingerprint


class Exported(Result):
    details: Details = Details()  # only a service writes them


@dataclass(frozen=True)
class Parcel:
    file: IO[bytes]
    file_name: str
    weights: IO[bytes] | None


def import_entry(
    service: Service, owner: User, parcel: Parcel, changes: Details, reference: Reference | None = None
) -> Accepted:
    """Rank an exported result. What it lacks, or measured under another hash, is run here from the weights."""
    file_name = submissions.plain_file_name(parcel.file_name)
    with blaming("file"):
        result = result_files.parse(parcel.file, file_name, Exported)
        record, card = _record_of(result), result_files.card_of(result)
        measured = result_files.measurements_of(result)
        scope = Scope(measured.plan.protocol, _profile_of(measured.plan, result.profile))
    missing = _missing(measured.plan, scope)
    if missing and not parcel.weights and not _is_of_the_past(result, record, measured.plan):
        raise FieldError(
            "weights",
            f"The result lacks {', '.join(missing)}, or measured it with other data or settings than this service's. "
            "Send the weights too, and it is run here.",
        )
    weights = _keep_weights(service, parcel.weights, record) if parcel.weights else None

    given = {"name": one_line(result.name)[:MAX_NAME_LENGTH], **changes.given()}
    evaluation = submissions.draft(owner, scope, result.details.model_copy(update=given), file_name, preview=False)
    evaluation.audit_requested = measured.plan.audit == "requested"
    entry = evaluation.entry
    entry.track, entry.settings = result.track, {}
    entry.file_sha256, entry.file_bytes = fingerprint(parcel.file)
    found = Inspection(
        card=card,
        randomised=record.randomised,
        seconds_per_pass=record.seconds_per_pass,
        software=result.software,
        portrait=record.portrait,
    )
    evaluations.describe_model(entry, found, weights)

    def start(session: Session, evaluation: Evaluation) -> None:
        if reference:
            session.add(LoadedReference(name=reference.name))
        take_outcomes(session, evaluation, measured, result.devices, reference)
        if missing and not weights:
            evaluations.end_unranked(session, evaluation, measured.plan)
        else:
            evaluations.start(session, evaluation)
        if evaluation.status.active and not weights:
            raise FieldError("weights", "The result's checks call for an audit that it lacks. Send the weights too.")

    def add_weights(session: Session, earlier: Evaluation) -> None:
        if weights and earlier.entry.lacks_weights:
            evaluations.describe_model(earlier.entry, found, weights)
            evaluations.start(session, earlier)
            quotas.admit(session, service.settings, owner.id, uploaded=True)

    if earlier := submissions.insert_unless_known(service, evaluation, start, uploaded=bool(weights)):
        return submissions.repeat(service, earlier, scope, changes, add_weights)
    return Accepted(evaluation, new=True)


def take_outcomes(
    session: Session, evaluation: Evaluation, measured: Measurements, devices: list[str], reference: Reference | None
) -> None:
    """Store outcomes from elsewhere, and mark them so."""
    outcomes.adopt(session, evaluation, measured, one_line(", ".join(devices))[:MAX_NAME_LENGTH])
    training = Training(command=reference.command, hardware=references.HARDWARE) if reference else None
    evaluation.origin = Origin(hashes=measured.plan.parts, reference=training)


def _missing(plan: Plan, scope: Scope) -> list[str]:
    """The parts that today's protocol needs, and that the plan does not have in full."""
    needed = Plan.of(get_track(plan.track), scope.profile, protocol=scope.protocol).with_audit(plan.audit)
    return [
        name
        for name, digest in needed.parts.items()
        if plan.parts.get(name) != digest or plan.count(name) != needed.count(name)
    ]


def _is_of_the_past(result: Result, record: Record, plan: Plan) -> bool:
    """An earlier release wrote it, or the protocol has moved on and it never had weights. It is kept, unranked."""
    stranded = record.weights_file_sha256 is None and bool(plan.outdated(get_track(plan.track)))
    return result.format_version < FORMAT_VERSION or stranded


def _record_of(result: Result) -> Record:
    if result.record is None:
        raise InputError(
            "This result has no record of each sample, so it is not an export. Write one with "
            "`lcabench export ID FILE` or `lcabench evaluate MODEL --export FILE`."
        )
    return result.record


def _profile_of(plan: Plan, stated: str | None) -> str:
    """A small test set is used whole under several profiles, and then the one that the result states decides."""
    if plan.paper_exact:
        raise InputError("A result under the paper's own attack rules has no board. Evaluate without --paper-exact.")
    profiles = plan.rules.profiles
    fitting = [name for name, each in profiles.items() if plan.samples == min(each.samples, plan.test_size)]
    if not fitting or plan.seeds != plan.rules.seeds:
        raise InputError("The result's samples and seeds are no profile's. Evaluate without --samples and --seeds.")
    return stated if stated in fitting else fitting[0]


def _keep_weights(service: Service, weights: IO[bytes], record: Record) -> Fingerprint:
    if fingerprint(weights).sha256 != record.weights_file_sha256:
        raise FieldError(
            "weights",
            "These are not the weights that the result was exported with. Take the file that `lcabench export "
            "--weights` or `lcabench evaluate --export-weights` writes.",
        )
    return stored_files.keep_model(service, weights)
