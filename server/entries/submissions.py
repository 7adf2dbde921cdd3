"""Accepting a model. It makes a new entry, unless its owner has sent it under that name before."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import PureWindowsPath
from typing import IO

from sqlalchemy import and_, func, select
from sqlalchemy.orm import Session, selectinload

from lcabench.benchmark.data.tracks import get_track
from lcabench.server.accounts import quotas
from lcabench.server.db.accounts import User
from lcabench.server.db.base import new_id, now
from lcabench.server.db.entries import Entry, Evaluation
from lcabench.server.entries import changes, evaluations, stored_files
from lcabench.server.entries.changes import Accepted, Scope
from lcabench.server.entries.details import MAX_NAME_LENGTH, Details, one_line
from lcabench.server.errors import ConflictError, blaming
from lcabench.server.service import Service
from lcabench.server.storage import Fingerprint

RELEASE = version("lcabench")
UPLOAD_COLUMNS = ("track", "settings", "file_sha256", "companion_sha256", "file_bytes", "stored_bytes")
IDENTITY = ("owner_id", "name", "track", "file_sha256", "companion_sha256", "preview")
NO_STYLE = -1  # a preview is never plotted

Start = Callable[[Session, Evaluation], None]


@dataclass(frozen=True)
class Upload:
    file: IO[bytes]
    file_name: str
    track: str
    settings: dict[str, str]
    companion: IO[bytes] | None = None


def submit(
    service: Service,
    owner: User,
    upload: Upload,
    scope: Scope,
    details: Details,
    preview: bool = False,
    start: Start = evaluations.start,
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
        entry.companion_sha256 = companion.sha256 if companion else None
        entry.stored_bytes = file.size + (companion.size if companion else 0)
        if not (earlier := insert_unless_known(service, evaluation, start, uploaded=True)):
            unless_new.pop_all()
            return Accepted(evaluation, new=True)
        if preview:  # it runs nothing, so one evaluation serves every profile
            scope = Scope(earlier.evaluations[0].protocol, earlier.evaluations[0].profile)
        if not _needs_reading(service, earlier):
            return repeat(service, earlier, scope, details)
        stored_files.hand_over_upload(service, entry.id, earlier.id)
        return repeat(service, earlier, scope, details, evaluations.read_again)


def resubmit(service: Service, owner: User, source: Evaluation, scope: Scope, details: Details) -> Accepted:
    """Extend the source's entry. A preview, or a model under another name, counts as sent anew."""
    known = source.entry
    if known.preview or details.name not in ("", known.name):
        return _enter_anew(service, owner, source, scope, details)
    _require_model(source)
    return changes.extend(service, known.id, scope, partial(changes.amend, details=details))


def plain_file_name(sent: str) -> str:
    return one_line(PureWindowsPath(sent).name)[:MAX_NAME_LENGTH] or "checkpoint"


def draft(owner: User, scope: Scope, details: Details, file_name: str, preview: bool) -> Evaluation:
    """A new entry's first evaluation. The two have the same id."""
    fields = details.model_dump(include=set(Details.model_fields))
    fields |= {"name": details.name or file_name, "public": details.public and not preview}
    entry = Entry(id=new_id(), owner_id=owner.id, file_name=file_name, preview=preview, **fields)
    return Evaluation(id=entry.id, entry=entry, **scope._asdict())


def insert_unless_known(service: Service, evaluation: Evaluation, start: Start, *, uploaded: bool) -> Entry | None:
    """Insert a draft and `start` it, in one transaction, or else return the entry that it repeats."""
    entry = evaluation.entry
    with service.sessions.begin() as session:
        quotas.lock_account(session, entry.owner_id)  # so that of two requests at once, one finds the other's entry
        if earlier := _earlier(session, evaluation):
            return earlier
        if entry.style is None:
            next_style = func.coalesce(func.max(Entry.style) + 1, 0)
            entry.style = NO_STYLE if entry.preview else session.execute(select(next_style)).scalar_one()
        session.add(evaluation)
        session.flush()
        start(session, evaluation)
        quotas.admit(session, service.settings, entry.owner_id, uploaded=uploaded)
    if evaluation.status.active:
        service.broker.wake()  # after the commit, so that the worker finds the row
    return None


def repeat(service: Service, earlier: Entry, scope: Scope, details: Details, update: Start | None = None) -> Accepted:
    """Answer with the earlier entry, which becomes the latest of its name, and never more public than it was."""

    def change(session: Session, entry: Entry) -> None:
        stated = details.given() | {"name": entry.name, "extra_data": entry.extra_data or details.extra_data}
        stated |= {name: stated[name] and getattr(entry, name) for name in stated.keys() & {"public", "share_weights"}}
        changes.amend(session, entry, Details(**stated))
        entry.created_at = now()
        if update:
            update(session, entry.evaluations[0])

    return changes.extend(service, earlier.id, scope, change)


def _earlier(session: Session, sent: Evaluation) -> Entry | None:
    """Renaming can leave several, and then the one with this profile is preferred, or else the newest."""
    alike = select(Entry).filter_by(**{name: getattr(sent.entry, name) for name in IDENTITY})
    has_it = Entry.evaluations.any(and_(Evaluation.protocol == sent.protocol, Evaluation.profile == sent.profile))
    best_first = alike.order_by(has_it.desc(), Entry.created_at.desc()).options(selectinload(Entry.evaluations))
    return next((each for each in session.scalars(best_first) if _is_repeated_by(each, sent.entry)), None)


def _is_repeated_by(earlier: Entry, sent: Entry) -> bool:
    track, plans = get_track(sent.track), (each.plan for each in earlier.evaluations if each.plan)
    if earlier.settings != sent.settings or not all(plan.fits(track) for plan in plans):
        return False
    if sent.inspection:  # an import, or a stored model under another name
        return earlier.model_hash == sent.model_hash
    return earlier.evaluations[0].origin is None  # an import's file is a result, which no worker can read


def _needs_reading(service: Service, entry: Entry) -> bool:
    """It does if the last attempt came to nothing, if another release may have misread it, or if its model is lost."""
    if entry.model_hash is None:
        return not any(each.status.active for each in entry.evaluations)
    assert entry.inspection is not None
    assert entry.converted_sha256 is not None
    read_by = entry.inspection.software.get("lcabench")
    return read_by != RELEASE or not service.storage.has_intact_model(entry.converted_sha256)


def _enter_anew(service: Service, owner: User, source: Evaluation, scope: Scope, details: Details) -> Accepted:
    _require_model(source)
    known = source.entry
    evaluations.require_weights(known)
    assert known.inspection is not None
    assert known.converted_sha256 is not None
    found, converted = known.inspection, Fingerprint(known.converted_sha256, known.stored_bytes)
    evaluation = draft(owner, scope, details, known.file_name, preview=False)
    inherited = set(UPLOAD_COLUMNS)
    if not known.preview:  # so a private model stays private, and extra data stays declared, unless the request says
        inherited |= {"style", "public", "extra_data"} - details.given().keys()
    for name in inherited:
        setattr(evaluation.entry, name, getattr(known, name))
    start: Start = partial(evaluations.record_inspection, found=found, converted=converted)
    if known.preview:
        stored_files.mark_entered(service, converted.sha256)
    else:  # only a fresh reading may correct an earlier entry's
        evaluations.describe_model(evaluation.entry, found, converted)
        start = evaluations.start
    if earlier := insert_unless_known(service, evaluation, start, uploaded=False):
        return repeat(service, earlier, scope, details, start if known.preview else None)
    return Accepted(evaluation, new=True)


def _require_model(source: Evaluation) -> None:
    if source.entry.inspection is None:
        raise ConflictError("That submission's file has not been read, so there is no model to evaluate.")
    evaluations.installed_track(source)
