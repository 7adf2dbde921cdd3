"""Users and their secrets. Only a secret's hash is stored."""

import hashlib
import re
import secrets
from datetime import timedelta

from sqlalchemy import ColumnElement, and_, delete, or_, select
from sqlalchemy.orm import Session

from lcabench.benchmark.errors import InputError
from lcabench.server.tables import Token, TokenKind, User, now

SESSION_LIFETIME = timedelta(days=30)
LIFETIMES = {TokenKind.LINK: timedelta(days=1), TokenKind.SESSION: SESSION_LIFETIME}
USER_NAME = re.compile(r"\w[\w.@+ -]{0,63}")


def find_user(session: Session, name: str) -> User | None:
    return session.scalar(select(User).where(User.name == name.strip()))


def get_user(session: Session, name: str) -> User:
    if user := find_user(session, name):
        return user
    raise InputError(f"There is no user {name!r}. Create one with `lcabench user add NAME`.")


def add_user(session: Session, name: str) -> User:
    if not USER_NAME.fullmatch(name := name.strip()):
        raise InputError(
            "A user name has 1 to 64 letters, digits, spaces or . @ + - _ and starts with a letter or digit."
        )
    if find_user(session, name):
        raise InputError(f"The user {name!r} exists. `lcabench user token NAME` gives them another token.")
    user = User(name=name)
    session.add(user)
    session.flush()
    return user


def issue(session: Session, user: User, kind: TokenKind) -> str:
    secret = f"lcab_{secrets.token_urlsafe(32)}"
    lifetime = LIFETIMES.get(kind)
    session.add(Token(sha256=_sha256(secret), kind=kind, user_id=user.id, expires_at=lifetime and now() + lifetime))
    return secret


def sign_in_link(session: Session, user: User, address: str) -> str:
    return f"{address.rstrip('/')}/sign-in?token={issue(session, user, TokenKind.LINK)}"


def holder(session: Session, secret: str, kind: TokenKind) -> User | None:
    return session.scalar(select(User).join(Token).where(_matches(secret, kind)))


def spend(session: Session, secret: str, kind: TokenKind) -> User | None:
    """The secret's holder, once: it works no more afterwards."""
    user_id = session.scalar(delete(Token).where(_matches(secret, kind)).returning(Token.user_id))
    return None if user_id is None else session.get(User, user_id)


def csrf_token(session_secret: str) -> str:
    """Pages send this with each change. Another site can make a browser send the cookie, but cannot compute this."""
    return _sha256(f"csrf/{session_secret}")


def delete_expired(session: Session) -> None:
    session.execute(delete(Token).where(Token.expires_at < now()))


def _matches(secret: str, kind: TokenKind) -> ColumnElement[bool]:
    unexpired = or_(Token.expires_at.is_(None), Token.expires_at > now())
    return and_(Token.sha256 == _sha256(secret), Token.kind == kind, unexpired)


def _sha256(secret: str) -> str:
    return hashlib.sha256(secret.strip().encode()).hexdigest()
