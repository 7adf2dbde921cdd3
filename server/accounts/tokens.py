"""API tokens, sign-in links and sessions. Only a secret's hash is stored."""

import hashlib
import secrets
from datetime import datetime, timedelta

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import ColumnElement, and_, delete, or_, select
from sqlalchemy.orm import Session

from lcabench.server.db.accounts import Token, TokenKind, User
from lcabench.server.db.base import now
from lcabench.server.errors import ConflictError, NotFoundError

SESSION_LIFETIME = timedelta(days=30)
LIFETIMES = {TokenKind.LINK: timedelta(days=1), TokenKind.SESSION: SESSION_LIFETIME}
MAX_API_TOKENS = 1000  # for each user


class ApiToken(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: str
    name: str
    created_at: datetime


class NewApiToken(ApiToken):
    secret: str = Field(description="Shown this once.")


def new_secret() -> str:
    return f"lcab_{secrets.token_urlsafe(32)}"


def hashed(secret: str) -> str:
    return hashlib.sha256(secret.strip().encode()).hexdigest()


def create_api_token(session: Session, user: User, name: str) -> NewApiToken:
    if len(api_tokens(session, user)) >= MAX_API_TOKENS:
        raise ConflictError(f"An account holds at most {MAX_API_TOKENS:,} tokens. Revoke one first.")
    token, secret = _issue(session, user, TokenKind.API, name=name)
    return NewApiToken(id=token.id, name=name, created_at=token.created_at, secret=secret)


def api_tokens(session: Session, user: User) -> list[ApiToken]:
    own = select(Token).filter_by(user=user, kind=TokenKind.API).order_by(Token.created_at)
    return [ApiToken.model_validate(token) for token in session.scalars(own)]


def revoke(session: Session, user: User, token_id: str) -> None:
    """The sessions that were begun with the token end too."""
    if not session.scalar(delete(Token).filter_by(user_id=user.id, id=token_id).returning(Token.id)):
        raise NotFoundError("You have no such token.")


def revoke_all(session: Session, user: User) -> None:
    session.execute(delete(Token).filter_by(user_id=user.id))


def sign_in_link(session: Session, user: User, address: str) -> str:
    """It replaces the user's earlier link, which may still lie in a log."""
    _revoke_links(session, user)
    return f"{address.rstrip('/')}/sign-in?token={_issue(session, user, TokenKind.LINK)[1]}"


def start_session(session: Session, user: User, begun_with: Token | None = None) -> str:
    _revoke_links(session, user)
    user.signed_in_at = now()
    return _issue(session, user, TokenKind.SESSION, parent_id=begun_with and begun_with.id)[1]


def find(session: Session, secret: str, kind: TokenKind) -> Token | None:
    return session.scalar(select(Token).where(_matches(secret, kind)))


def holder(session: Session, secret: str, kind: TokenKind) -> User | None:
    return session.scalar(select(User).join(Token).where(_matches(secret, kind)))


def spend(session: Session, secret: str, kind: TokenKind) -> User | None:
    """The secret's holder, once: it works no more afterwards."""
    user_id = session.scalar(delete(Token).where(_matches(secret, kind)).returning(Token.user_id))
    return None if user_id is None else session.get(User, user_id)


def csrf_token(session_secret: str) -> str:
    """Pages send this with each change. Another site can make a browser send the cookie, but cannot compute this."""
    return hashed(f"csrf/{session_secret}")


def delete_expired(session: Session) -> None:
    session.execute(delete(Token).where(Token.expires_at < now()))


def _issue(session: Session, user: User, kind: TokenKind, **columns: object) -> tuple[Token, str]:
    secret, lifetime = new_secret(), LIFETIMES.get(kind)
    token = Token(sha256=hashed(secret), kind=kind, user=user, expires_at=lifetime and now() + lifetime, **columns)
    session.add(token)
    session.flush()
    return token, secret


def _revoke_links(session: Session, user: User) -> None:
    session.execute(delete(Token).filter_by(user_id=user.id, kind=TokenKind.LINK))


def _matches(secret: str, kind: TokenKind) -> ColumnElement[bool]:
    unexpired = or_(Token.expires_at.is_(None), Token.expires_at > now())
    enabled = Token.user_id.not_in(select(User.id).where(User.disabled).correlate(None))
    return and_(Token.sha256 == hashed(secret), Token.kind == kind, unexpired, enabled)
