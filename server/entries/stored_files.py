"""The entries' files. Each is recorded before it is written, and deleted an hour after the last entry gave it up.

A file that the database has no record of is left alone: it may be newer than a backup that was restored.
"""

import io
import secrets
from contextlib import suppress
from datetime import datetime, timedelta
from typing import IO

from sqlalchemy import delete, select, update
from sqlalchemy.dialects import postgresql, sqlite

from lcabench.server.db.base import now
from lcabench.server.db.storage import StoredFile
from lcabench.server.entries import pairing, retention
from lcabench.server.service import Service
from lcabench.server.storage import ENTERED, MODELS, Fingerprint, companion_name, fingerprint, model_name, upload_name

GRACE = timedelta(hours=1)  # a file that has just been written may be about to get its entry
CLOCK_SKEW = timedelta(minutes=5)  # between the storage and the server


def keep_upload(
    service: Service, entry_id: str, file: IO[bytes], companion: IO[bytes] | None
) -> tuple[Fingerprint, Fingerprint | None]:
    name, second_name = upload_name(entry_id), companion_name(entry_id)
    _record(service, [name, second_name] if companion else [name])
    return service.storage.write(name, file), service.storage.write(second_name, companion) if companion else None


def hand_over_upload(service: Service, sent_as: str, entry_id: str) -> None:
    """Give an entry the files that were stored under another id."""
    for name in (companion_name, upload_name):
        if service.storage.has(name(sent_as)):
            _record(service, [name(entry_id)])
            service.storage.move(name(sent_as), name(entry_id))


def keep_model(service: Service, converted: IO[bytes]) -> Fingerprint:
    """It replaces a file of the same name, which mends one that was damaged."""
    stored = fingerprint(converted)
    name, draft = model_name(stored.sha256), f"{MODELS}/{secrets.token_hex(8)}.draft"
    _record(service, [name, draft])
    service.storage.replace(name, converted, draft)
    return stored


def mark_entered(service: Service, sha256: str) -> None:
    """A database that is restored from before now knows the model at most as a preview, and must not delete it."""
    _record(service, [mark := model_name(sha256) + ENTERED])
    service.storage.write(mark, io.BytesIO())


def delete_given_up(service: Service) -> None:
    pairing.require(service)
    _note_what_is_needed(service)
    overdue = StoredFile.given_up_at < now() - GRACE
    with service.sessions() as session:
        names = session.scalars(select(StoredFile.name).where(overdue)).all()
    for name in sorted(names, key=lambda name: not name.endswith(ENTERED)):  # a mark goes before its model
        # The row stays locked until the file is gone, so whoever stores the same model again waits for that.
        with service.sessions.begin() as session:
            forget = delete(StoredFile).where(StoredFile.name == name, overdue).returning(StoredFile.given_up_at)
            if given_up_at := session.scalar(forget):
                _delete_unless_newer(service, name, given_up_at)


def _record(service: Service, names: list[str]) -> None:
    pairing.require(service)
    insert = sqlite.insert if service.engine.dialect.name == "sqlite" else postgresql.insert
    rows = insert(StoredFile).values([{"name": name} for name in names])
    with service.sessions.begin() as session:
        session.execute(rows.on_conflict_do_update(index_elements=["name"], set_={"given_up_at": None}))


def _note_what_is_needed(service: Service) -> None:
    with service.sessions.begin() as session:
        files = session.execute(select(StoredFile.name, StoredFile.given_up_at)).all()
        needed_files, moment = retention.needed_files(session), now()
        for name, given_up_at in files:
            needed = name.removesuffix(ENTERED) in needed_files
            if needed == bool(given_up_at):
                since = None if needed else moment
                session.execute(update(StoredFile).filter_by(name=name).values(given_up_at=since))


def _delete_unless_newer(service: Service, name: str, given_up_at: datetime) -> None:
    """A file that was written since, or whose mark is unknown, belongs to an entry that a restored database lacks."""
    with suppress(FileNotFoundError):
        rewritten = service.storage.modified(name) > given_up_at + CLOCK_SKEW
        if not (rewritten or service.storage.has(name + ENTERED)):
            service.storage.delete(name)
