"""Users and their roles."""

import re
from contextlib import suppress
from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import delete, func, or_, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from lcabench.benchmark.errors import InputError
from lcabench.server.accounts import quotas
from lcabench.server.db.accounts import Invitation, User
from lcabench.server.db.entries import Entry, Evaluation
from lcabench.server.entries import evaluations
from lcabench.server.service import Service

FIRST_USER = "admin"
USER_NAME = re.compile(r"\w[\w.@+ -]{0,63}")


class Standing(BaseModel):
    model_config = ConfigDict(extra="forbid", from_attributes=True)

    admin: bool = Field(False, description="Invites and disables users, and may stop or delete any public entry.")
    disabled: bool = Field(
        False, description="No token or session of theirs works, and their queued work is cancelled."
    )


class Account(BaseModel):
    id: int
    name: str
    admin: bool
    disabled: bool
    created_at: datetime
    usage: quotas.Usage


def find_user(session: Session, name: str) -> User | None:
    """Whatever the case, so that nobody can pose as `Admin`."""
    return session.scalar(select(User).where(func.lower(User.name) == func.lower(name.strip())))


def get_user(session: Session, name: str) -> User:
    if user := find_user(session, name):
        return user
    raise InputError(f"There is no user {name!r}. Create one with `lcabench user add NAME`.")


def add_user(session: Session, name: str, *, admin: bool = False, if_taken: str = "Choose another name.") -> User:
    if not USER_NAME.fullmatch(name := name.strip()):
        raise InputError(
            "A user name has 1 to 64 letters, digits, spaces or . @ + - _ and starts with a letter or digit."
        )
    if find_user(session, name):
        raise InputError(f"The user {name!r} exists. {if_taken}")
    user = User(name=name, admin=admin)
    session.add(user)
    session.flush()
    return user


def create_once(service: Service, name: str) -> bool:
    """Whether this call made the account. Of servers that start together, one does."""
    with suppress(IntegrityError), service.sessions() as session:
        if not find_user(session, name):
            session.add(User(name=name))
            session.commit()
            return True
    return False


def change(session: Session, user: User, standing: Standing) -> None:
    """Take what was given, and leave the rest."""
    if standing.disabled:
        _cancel_work(session, user)  # a worker locks an entry before its owner, and the other order could deadlock
    was_admin = user.admin
    for name, value in standing.model_dump(exclude_unset=True).items():
        setattr(user, name, value)
    if standing.disabled:
        session.flush()  # from here on new work is refused, so nothing escapes this second pass
        _cancel_work(session, user)
    if was_admin and (user.disabled or not user.admin):
        possibly_theirs = or_(Invitation.author_id == user.id, Invitation.author_unknown)
        session.execute(delete(Invitation).where(possibly_theirs))


def _cancel_work(session: Session, user: User) -> None:
    active = select(Evaluation.id).join(Entry).where(Entry.owner_id == user.id, evaluations.ACTIVE)
    for evaluation_id in session.scalars(active).all():
        evaluations.cancel(session, evaluations.lock(session, evaluation_id))


def describe(session: Session, user: User | None = None) -> list[Account]:
    """One user's account, or everyone's."""
    usage = quotas.usage(session, user.id if user else None)
    stored = [name for name in Account.model_fields if name != "usage"]
    return [
        Account(**{name: getattr(each, name) for name in stored}, usage=usage[each.id])
        for each in ([user] if user else session.scalars(select(User).order_by(func.lower(User.name))))
    ]


def first_user(session: Session) -> User:
    """The account that `lcabench serve` hands to whoever starts it. It administers unless someone else does."""
    user = find_user(session, FIRST_USER) or add_user(session, FIRST_USER)
    user.admin |= not session.scalar(select(func.count()).where(User.admin))
    return user


def administered(session: Session) -> bool:
    """Whether an administrator has ever signed in."""
    return bool(session.scalar(select(func.count()).where(User.admin, User.signed_in_at.is_not(None))))
