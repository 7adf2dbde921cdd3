"""Which files the entries still need."""

from datetime import timedelta

from sqlalchemy import ColumnElement, and_, or_, select
from sqlalchemy.orm import Session

from lcabench.benchmark.results.document import Status
from lcabench.server.db.base import now
from lcabench.server.db.entries import Entry, Evaluation
from lcabench.server.storage import companion_name, model_name, upload_name

RETRY_WINDOW = timedelta(days=1)  # how long an upload is kept when the service failed to read it


def awaiting_inspection() -> ColumnElement[bool]:
    """Selects the entries whose upload is still to be read, now or on a retry."""
    recent = or_(Evaluation.finished_at.is_(None), Evaluation.finished_at > now() - RETRY_WINDOW)
    may_run = and_(~Evaluation.refused, Evaluation.status != Status.CANCELLED, recent)
    return and_(Entry.model_hash.is_(None), Entry.evaluations.any(may_run))


def needs_upload(session: Session, entry: Entry) -> bool:
    return session.scalar(select(Entry.id).where(Entry.id == entry.id, awaiting_inspection())) is not None


def needed_files(session: Session, *conditions: ColumnElement[bool]) -> set[str]:
    """The entries' models, and the uploads that inspections wait for."""
    unread = session.scalars(select(Entry.id).where(awaiting_inspection(), *conditions)).all()
    models = session.scalars(select(Entry.converted_sha256).where(*conditions).distinct())
    return {*map(upload_name, unread), *map(companion_name, unread), *map(model_name, filter(None, models))}
