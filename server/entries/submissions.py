"""Accepting a submission as a new entry, with its first evaluation."""

import hashlib
import json
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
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
from lcabench.server.db.entries import Entry, Evaluation
from lcabench.server.entries import evaluations, stored_files
from lcabench.server.entries.details import MAX_NAME_LENGTH, Details, one_line
from lcabench.server.errors import ForbiddenError, blaming
from lcabench.server.service import Service

RELEASE = version("lcabench")
UPLOAD_COLUMNS = ("track", "settings", "file_sha256", "file_bytes", "stored_bytes")
NO_STYLE = -1  # a preview is never plotted

Start = Callable[[Session, Evaluation], None]


@dataclass(frozen=True)
class Upload:
    file: IO[bytes]
    file_name: str
    track: str
    settings: dict[str, str]
    companion: IO[bytes] | None = None


class Scope(NamedTuple):
    """What an evaluation measures. An entry has at most one evaluation of each."""

    protocol: str
    profile: str


class Accepted(NamedTuple):
    evaluation: Evaluation
    new: bool  # False if the same request had been accepted before


def submit(
    service: Service,
    owner: User,
    upload: Upload,
    scope: Scope,
    details: Details,
    preview: bool = False,
    start: Start = evaluations.queue_inspection,
) -> Accepted:
    """Store the upload and queue its inspection. Its content is not read here: only confined workers parse it."""
    evaluation = draft(owner, scope, details, plain_file_name(upload.file_name), preview)
    entry = evaluation.entry
    entry.track, entry.settings = upload.track, upload.settings
    with blaming("track"):
        evaluations.installed_track(evaluation)
    with ExitStack() as unless_new:
        unless_new.callback(service.storage.discard_upload, entry.id)
        file, companion = stored_files.keep_upload(service, entry.id, upload.file, upload.companion)
        entry.file_sha256, entry.file_bytes = file
        entry.stored_bytes = file.size + (companion.size if companion else 0)
        # Another release may read the same file otherwise, so sending it to that one is a new request.
        accepted = accept(service, evaluation, [file.sha256, companion, RELEASE], start, uploaded=True)
        if accepted.new:
            unless_new.pop_all()
        elif (weights := accepted.evaluation.entry.converted_sha256) and not service.storage.has_intact_model(weights):
            _read_again(service, owner, scope, entry)
            unless_new.pop_all()
    return accepted


def _read_again(service: Service, owner: User, scope: Scope, repeated: Entry) -> None:
    """Queue a repeated upload as a preview. No list shows it, and reading it puts its model back in the storage."""
    preview = draft(owner, scope, Details(), repeated.file_name, preview=True)
    for name in ("id", *UPLOAD_COLUMNS):
        setattr(preview.entry, name, getattr(repeated, name))
    preview.id = repeated.id
    accept(service, preview, [preview.id], evaluations.queue_inspection, uploaded=False)


def plain_file_name(sent: str) -> str:
    return one_line(PureWindowsPath(sent).name)[:MAX_NAME_LENGTH] or "checkpoint"


def draft(owner: User, scope: Scope, details: Details, file_name: str, preview: bool) -> Evaluation:
    """A new entry's first evaluation. The two have the same id."""
    fields = details.model_dump(include=set(Details.model_fields))
    fields |= {"name": details.name or file_name, "public": details.public and not preview}
    entry = Entry(id=new_id(), owner_id=owner.id, file_name=file_name, preview=preview, **fields)
    return Evaluation(id=entry.id, entry=entry, **scope._asdict())


def accept(
    service: Service, evaluation: Evaluation, content: list[object], start: Start, *, uploaded: bool
) -> Accepted:
    """Insert a draft and `start` it, in one transaction, unless the same `content` was sent so before."""
    entry = evaluation.entry
    asked = [getattr(entry, name) for name in ("owner_id", "track", "settings", "preview", *Details.model_fields)]
    request = json.dumps([content, evaluation.protocol, evaluation.profile, asked], sort_keys=True)
    evaluation.request_hash = request_hash = hashlib.sha256(request.encode()).hexdigest()
    try:
        with service.sessions.begin() as session:
            _insert(session, evaluation)
            start(session, evaluation)
            admit(session, service, entry.owner_id, uploaded=uploaded)
    except IntegrityError:
        with service.sessions() as session:
            earlier = session.scalar(select(Evaluation).where(Evaluation.request_hash == request_hash))
        if earlier is None:
            raise
        return Accepted(earlier, new=False)
    if evaluation.status.active:
        service.broker.wake()  # after the commit, so that the worker finds the row
    return Accepted(evaluation, new=True)


def admit(session: Session, service: Service, owner_id: int, *, uploaded: bool = False) -> None:
    """Refuse a transaction that adds work, unless its owner may have that work."""
    quotas.enforce(session, service.settings, owner_id, uploaded=uploaded)
    # An upload can take long. The quota's check has locked the owner's row, so this holds until the commit.
    if session.scalar(select(User.disabled).filter_by(id=owner_id)):
        raise ForbiddenError("The owner's account has been disabled.")


def _insert(session: Session, evaluation: Evaluation) -> None:
    if (entry := evaluation.entry).style is None:
        next_style = func.coalesce(func.max(Entry.style) + 1, 0)
        entry.style = NO_STYLE if entry.preview else session.execute(select(next_style)).scalar_one()
    _allow_roll_back(session, evaluation)
    session.add(evaluation)
    session.flush()


def _allow_roll_back(session: Session, evaluation: Evaluation) -> None:
    """Once a name has moved on, sending a finished entry's request again is no retry: it takes the name back."""
    earlier = session.scalar(select(Evaluation).filter_by(request_hash=evaluation.request_hash, status=Status.DONE))
    if earlier is None or (entry := earlier.entry).preview:
        return
    namesakes = select(Entry).filter_by(owner_id=entry.owner_id, name=entry.name, track=entry.track, preview=False)
    latest = session.scalars(namesakes.order_by(Entry.created_at.desc()).limit(1)).one()
    same_model = (latest.file_sha256, latest.settings) == (entry.file_sha256, entry.settings)
    if not same_model or latest.evaluations[0].status in evaluations.STOPPED:
        earlier.request_hash = None
        session.flush()
