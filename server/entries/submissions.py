"""Accepting a submission."""

import hashlib
import json
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import PureWindowsPath
from typing import IO, NamedTuple

from sqlalchemy import func, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from lcabench.benchmark.results.document import Status
from lcabench.server.accounts import quotas
from lcabench.server.db.accounts import User
from lcabench.server.db.base import new_id
from lcabench.server.db.entries import Evaluation
from lcabench.server.entries import evaluations, stored_files
from lcabench.server.entries.details import MAX_NAME_LENGTH, Details, one_line
from lcabench.server.errors import ConflictError, ForbiddenError, blaming
from lcabench.server.service import Service
from lcabench.server.storage import Stored

RELEASE = version("lcabench")
UPLOAD_COLUMNS = ("track", "settings", "file_sha256", "file_bytes", "stored_bytes")

Start = Callable[[Session, Evaluation], None]


@dataclass(frozen=True)
class Upload:
    file: IO[bytes]
    file_name: str
    track: str
    settings: dict[str, str]
    companion: IO[bytes] | None = None


class Accepted(NamedTuple):
    evaluation: Evaluation
    new: bool  # False if the same request had been accepted before


def submit(
    service: Service,
    owner: User,
    upload: Upload,
    profile: str,
    details: Details,
    preview: bool = False,
    start: Start = evaluations.queue_inspection,
) -> Accepted:
    """Store the upload and queue its inspection. Its content is not read here: only confined workers parse it."""
    evaluation = draft(owner, profile, details, plain_file_name(upload.file_name), preview)
    evaluation.track, evaluation.settings = upload.track, upload.settings
    with blaming("track"):
        evaluations.installed_track(evaluation)
    with ExitStack() as unless_new:
        unless_new.callback(service.storage.discard_upload, evaluation.id)
        file, companion = stored_files.keep_upload(service, evaluation.id, upload.file, upload.companion)
        evaluation.file_sha256, evaluation.file_bytes = file
        evaluation.stored_bytes = file.size + (companion.size if companion else 0)
        # Another release may read the same file otherwise, so sending it to that one is a new request.
        accepted = accept(service, evaluation, [file.sha256, companion, RELEASE], start, uploaded=True)
        if accepted.new:
            unless_new.pop_all()
        elif (weights := accepted.evaluation.converted_sha256) and not service.storage.has_intact_model(weights):
            _read_again(service, owner, evaluation)
            unless_new.pop_all()
    return accepted


def _read_again(service: Service, owner: User, repeated: Evaluation) -> None:
    """Queue a repeated upload as a preview. No list shows it, and reading it puts its model back in the storage."""
    preview = draft(owner, repeated.profile, Details(), repeated.file_name, preview=True)
    for name in ("id", *UPLOAD_COLUMNS):
        setattr(preview, name, getattr(repeated, name))
    accept(service, preview, [preview.id], evaluations.queue_inspection, uploaded=False)


def resubmit(service: Service, owner: User, source: Evaluation, profile: str, details: Details) -> Accepted:
    """Evaluate a model that has been read already: a previewed one, or an entry under another profile."""
    evaluations.require_weights(source)
    if source.inspection is None or source.converted_sha256 is None:
        raise ConflictError("That submission's file has not been read, so there is no model to evaluate.")
    evaluations.installed_track(source)
    evaluation = draft(owner, profile, details, source.file_name, preview=False)
    inherited = set(UPLOAD_COLUMNS)
    if not source.preview:  # so a private model stays private, and extra data stays declared, unless the request says
        inherited |= {"style", "public", "extra_data"} - details.given().keys()
    for name in inherited:
        setattr(evaluation, name, getattr(source, name))
    converted = Stored(source.converted_sha256, source.stored_bytes)
    start = partial(evaluations.record_inspection, found=source.inspection, converted=converted)
    return accept(service, evaluation, [source.model_hash], start, uploaded=False)


def amend(evaluation: Evaluation, details: Details) -> None:
    """Take the details that were given, and leave the others."""
    for name, value in details.given().items():
        setattr(evaluation, name, value)
    evaluation.name = evaluation.name or evaluation.file_name
    evaluation.public &= not evaluation.preview
    evaluation.request_hash = None  # it is no longer what that request asked for


def plain_file_name(sent: str) -> str:
    return one_line(PureWindowsPath(sent).name)[:MAX_NAME_LENGTH] or "checkpoint"


def draft(owner: User, profile: str, details: Details, file_name: str, preview: bool) -> Evaluation:
    fields = details.model_dump(include=set(Details.model_fields))
    fields |= {"name": details.name or file_name, "public": details.public and not preview}
    return Evaluation(id=new_id(), owner_id=owner.id, profile=profile, file_name=file_name, preview=preview, **fields)


def accept(
    service: Service,
    evaluation: Evaluation,
    content: list[object],
    start: Start,
    *,
    uploaded: bool,
) -> Accepted:
    """Insert a draft and `start` it, in one transaction, unless the same `content` was sent so before."""
    asked = ("owner_id", "track", "profile", "settings", "preview", *Details.model_fields)
    request = json.dumps([content, *(getattr(evaluation, name) for name in asked)], sort_keys=True)
    evaluation.request_hash = request_hash = hashlib.sha256(request.encode()).hexdigest()
    try:
        with service.sessions.begin() as session:
            _insert(session, evaluation)
            start(session, evaluation)
            quotas.enforce(session, service.settings, evaluation.owner_id, uploaded=uploaded)
            # An upload can take long. The quota's check has locked the owner's row, so this holds until the commit.
            if session.scalar(select(User.disabled).filter_by(id=evaluation.owner_id)):
                raise ForbiddenError("Your account has been disabled.")
    except IntegrityError:
        with service.sessions() as session:
            earlier = session.scalar(select(Evaluation).where(Evaluation.request_hash == request_hash))
        if earlier is None:
            raise
        return Accepted(earlier, new=False)
    if evaluation.status.active:
        service.broker.wake()  # after the commit, so that the worker finds the row
    return Accepted(evaluation, new=True)


def _insert(session: Session, evaluation: Evaluation) -> None:
    if evaluation.style is None:
        next_style = func.coalesce(func.max(Evaluation.style) + 1, 0)
        evaluation.style = -1 if evaluation.preview else session.execute(select(next_style)).scalar_one()
    _allow_roll_back(session, evaluation)
    session.add(evaluation)
    session.flush()


def _allow_roll_back(session: Session, evaluation: Evaluation) -> None:
    """Once a name has moved on, sending a finished entry's request again is no retry: it takes the name back."""
    earlier = session.scalar(select(Evaluation).filter_by(request_hash=evaluation.request_hash, status=Status.DONE))
    if earlier is None or earlier.preview:
        return
    namesakes = select(Evaluation).filter_by(owner_id=earlier.owner_id, name=earlier.name, track=earlier.track)
    latest = session.scalars(namesakes.where(~Evaluation.preview).order_by(Evaluation.created_at.desc()).limit(1)).one()
    same_model = (latest.file_sha256, latest.settings) == (earlier.file_sha256, earlier.settings)
    if not same_model or latest.status in (Status.FAILED, Status.CANCELLED):
        earlier.request_hash = None
        session.flush()
