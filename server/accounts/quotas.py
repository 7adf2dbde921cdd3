"""How much of the queue and the storage one user may take."""

from collections import defaultdict

from pydantic import BaseModel, ByteSize, Field
from sqlalchemy import func, or_, select, true, update
from sqlalchemy.orm import Session

from lcabench.server.db.accounts import User
from lcabench.server.db.entries import Entry, Evaluation
from lcabench.server.entries import evaluations, retention
from lcabench.server.errors import ForbiddenError, TooManyError
from lcabench.server.settings import Settings


class Usage(BaseModel):
    queued: int = Field(0, description="Submissions that have not ended.")
    stored_bytes: int = Field(0, description="A model counts once, however many entries evaluate it.")


def usage(session: Session, user_id: int | None = None) -> defaultdict[int, Usage]:
    """By user: for one, or for all."""
    owner, found = Entry.owner_id, defaultdict[int, Usage](Usage)
    whose = true() if user_id is None else owner == user_id
    queued = select(owner, func.count()).join(Evaluation).where(whose, evaluations.ACTIVE).group_by(owner)
    for each, count in session.execute(queued):
        found[each].queued = count
    kept = or_(Entry.converted_sha256.is_not(None), retention.awaiting_inspection())
    file = func.coalesce(Entry.converted_sha256, Entry.id)
    files = select(owner, file, Entry.stored_bytes).where(whose, kept).distinct().subquery().c
    for each, size in session.execute(select(files.owner_id, func.sum(files.stored_bytes)).group_by(files.owner_id)):
        found[each].stored_bytes = int(size)
    return found


def lock_account(session: Session, user_id: int) -> User:
    """Until the transaction ends, the user's other requests wait, and so does a change of their standing."""
    touch = update(User).filter_by(id=user_id).values(name=User.name)
    return session.scalars(touch.returning(User).execution_options(populate_existing=True)).one()


def admit(session: Session, settings: Settings, user_id: int, *, uploaded: bool = False) -> None:
    """Refuse a transaction that has added work, if that takes the user past a limit or they have been disabled."""
    session.flush()
    if lock_account(session, user_id).disabled:
        raise ForbiddenError("The owner's account has been disabled.")
    used = usage(session, user_id)[user_id]
    if used.queued > settings.max_queued:
        raise TooManyError(
            f"A user may have {settings.max_queued:,} unfinished submissions here. Wait for one, or cancel one."
        )
    if uploaded and used.stored_bytes > settings.max_stored:
        total, limit = (
            ByteSize(size).human_readable(separator=" ") for size in (used.stored_bytes, settings.max_stored)
        )
        raise ForbiddenError(f"Your models would take {total}, and a user may keep {limit} here. Delete some entries.")
