"""Links with which people open their own accounts."""

from datetime import datetime, timedelta

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import ColumnElement, and_, delete, or_, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from lcabench.server.accounts import tokens, users
from lcabench.server.db.accounts import Invitation, User
from lcabench.server.db.base import now
from lcabench.server.entries.details import Name
from lcabench.server.errors import FieldError, NotFoundError, blaming

MAX_USES = 100_000
MAX_DAYS = 365
CLOSED = "That invitation has expired, been used or been withdrawn. Ask for a new one."


class Terms(BaseModel):
    model_config = ConfigDict(extra="forbid")

    note: Name = Field("", description="Whom it is for. Only administrators see it.")
    uses: int = Field(1, ge=1, le=MAX_USES, description="How many accounts it may open.")
    days: int = Field(7, ge=1, le=MAX_DAYS)


class OpenInvitation(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: str
    note: str
    uses_left: int
    expires_at: datetime


class NewInvitation(OpenInvitation):
    link: str = Field(description="Shown this once.")


def invite(session: Session, terms: Terms, address: str, author: User | None = None) -> NewInvitation:
    secret, expires_at = tokens.new_secret(), now() + timedelta(days=terms.days)
    invitation = Invitation(sha256=tokens.hashed(secret), note=terms.note, uses_left=terms.uses, expires_at=expires_at)
    invitation.author_id = author.id if author else None
    session.add(invitation)
    session.flush()
    link = f"{address.rstrip('/')}/join?token={secret}"
    return NewInvitation(**dict(OpenInvitation.model_validate(invitation)), link=link)


def outstanding(session: Session) -> list[OpenInvitation]:
    rows = session.scalars(select(Invitation).where(_open()).order_by(Invitation.expires_at))
    return [OpenInvitation.model_validate(row) for row in rows]


def withdraw(session: Session, invitation_id: str) -> None:
    if not session.scalar(delete(Invitation).filter_by(id=invitation_id).returning(Invitation.id)):
        raise NotFoundError("There is no such invitation.")


def is_open(session: Session, secret: str) -> bool:
    return session.scalar(select(Invitation.id).filter_by(sha256=tokens.hashed(secret)).where(_open())) is not None


def accept(session: Session, secret: str, name: str) -> User:
    """If the name is refused, rolling back gives the invitation its use again."""
    used = update(Invitation).filter_by(sha256=tokens.hashed(secret)).where(_open())
    if not session.scalar(used.values(uses_left=Invitation.uses_left - 1).returning(Invitation.id)):
        raise NotFoundError(CLOSED)
    try:
        with blaming("name"):
            return users.add_user(session, name)
    except IntegrityError:
        raise FieldError("name", "Someone has just taken that name. Choose another.") from None


def delete_closed(session: Session) -> None:
    session.execute(delete(Invitation).where(~_open()))


def _open() -> ColumnElement[bool]:
    administrators = select(User.id).where(User.admin, ~User.disabled)
    authorised = or_(Invitation.author_id.is_(None), Invitation.author_id.in_(administrators))
    return and_(Invitation.uses_left > 0, Invitation.expires_at > now(), authorised)
