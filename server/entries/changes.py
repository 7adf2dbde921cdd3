"""What an owner does with a model that the service holds: edit its entry, evaluate it further, or enter it anew."""

from functools import partial

from sqlalchemy.orm import Session

from lcabench.server.db.accounts import User
from lcabench.server.db.base import new_id
from lcabench.server.db.entries import Entry, Evaluation
from lcabench.server.entries import evaluations, scores, submissions
from lcabench.server.entries.details import Details
from lcabench.server.entries.submissions import Accepted, Scope
from lcabench.server.errors import ConflictError
from lcabench.server.service import Service
from lcabench.server.storage import Fingerprint


def amend(session: Session, entry: Entry, details: Details) -> None:
    """Give a locked entry the details that were stated, and leave the others."""
    before = Details.model_validate(entry)
    for name, value in details.given().items():
        setattr(entry, name, value)
    entry.name = entry.name or entry.file_name
    entry.public &= not entry.preview
    if Details.model_validate(entry) != before:
        scores.follow_visibility(session, entry)
        for evaluation in entry.evaluations:
            evaluation.request_hash = None  # it is no longer what that request asked for


def resubmit(service: Service, owner: User, source: Evaluation, scope: Scope, details: Details) -> Accepted:
    """Extend the source's entry. A preview, or a model under another name, makes a new one."""
    if source.entry.preview or details.name not in ("", source.entry.name):
        return _enter_anew(service, owner, source, scope, details)
    return _extend(service, source.id, scope, details)


def _extend(service: Service, source_id: str, scope: Scope, details: Details) -> Accepted:
    with service.sessions.begin() as session:
        source = evaluations.lock(session, source_id)
        entry = source.entry
        amend(session, entry, details)
        existing = next((each for each in entry.evaluations if (each.protocol, each.profile) == scope), None)
        if existing and existing.status not in evaluations.STOPPED:
            return Accepted(existing, new=False)
        if evaluation := existing:
            evaluations.retry(session, evaluation)
        else:
            _require_runnable(source)
            session.add(evaluation := Evaluation(id=new_id(), entry=entry, **scope._asdict()))
            session.flush()
            evaluations.schedule(session, evaluation)
        submissions.admit(session, service, entry.owner_id)
    service.broker.wake()
    return Accepted(evaluation, new=existing is None)


def _enter_anew(service: Service, owner: User, source: Evaluation, scope: Scope, details: Details) -> Accepted:
    _require_runnable(source)
    known = source.entry
    evaluation = submissions.draft(owner, scope, details, known.file_name, preview=False)
    inherited = set(submissions.UPLOAD_COLUMNS)
    if not known.preview:  # so a private model stays private, and extra data stays declared, unless the request says
        inherited |= {"style", "public", "extra_data"} - details.given().keys()
    for name in inherited:
        setattr(evaluation.entry, name, getattr(known, name))
    assert known.inspection is not None
    assert known.converted_sha256 is not None
    converted = Fingerprint(known.converted_sha256, known.stored_bytes)
    start = partial(evaluations.record_inspection, found=known.inspection, converted=converted)
    return submissions.accept(service, evaluation, [known.model_hash], start, uploaded=False)


def _require_runnable(source: Evaluation) -> None:
    evaluations.require_weights(source.entry)
    if source.entry.inspection is None:
        raise ConflictError("That submission's file has not been read, so there is no model to evaluate.")
    evaluations.installed_track(source)
