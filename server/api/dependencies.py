"""What routes ask for by name: the service, a database session, the caller, and an entry that they may touch."""

import secrets
from collections.abc import Iterator
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from lcabench.server.accounts import tokens
from lcabench.server.api import lanes
from lcabench.server.db.accounts import TokenKind, User
from lcabench.server.db.entries import Evaluation
from lcabench.server.entries import access, evaluations
from lcabench.server.errors import ForbiddenError
from lcabench.server.service import Service

CSRF_HEADER = "X-CSRF-Token"

_bearer = HTTPBearer(auto_error=False, description="From the account page, or `lcabench user add NAME`.")
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]


def _session(service: TheService, _: Annotated[None, Depends(lanes.REQUESTS, scope="function")]) -> Iterator[Session]:
    with service.sessions() as session:
        yield session


Database = Annotated[Session, Depends(_session, scope="function")]


def cookie_name(request: Request) -> str:
    """Browsers share cookies between a host's ports, and two services there must not sign each other out."""
    return f"lcabench_{request.url.port or 'session'}"


def _unauthorised(message: str) -> HTTPException:
    return HTTPException(401, message, headers={"WWW-Authenticate": "Bearer"})


def _visitor(request: Request, session: Database, bearer: _Bearer) -> User | None:
    secret = bearer.credentials if bearer else request.cookies.get(cookie_name(request), "")
    user = tokens.holder(session, secret, TokenKind.API if bearer else TokenKind.SESSION) if secret else None
    if bearer and not user:
        raise _unauthorised("The API token is not valid here. Create one on your account's page.")
    if user and not bearer and request.method not in ("GET", "HEAD"):
        sent = request.headers.get(CSRF_HEADER, "")
        if not secrets.compare_digest(sent.encode(), tokens.csrf_token(secret).encode()):
            raise ForbiddenError("The request did not come from one of this service's pages. Reload the page.")
    if user:
        request.state.caller = user.name
    return user


Visitor = Annotated[User | None, Depends(_visitor)]


async def _member(visitor: Visitor) -> User:
    if visitor is None:
        raise _unauthorised("Sign in, or send an API token as `Authorization: Bearer TOKEN`.")
    return visitor


Member = Annotated[User, Depends(_member)]


async def _administrator(member: Member) -> User:
    access.require_admin(member)
    return member


Administrator = Annotated[User, Depends(_administrator)]


class _Sender:
    """The caller of a route that reads its own body. No turn or connection is held while that streams in."""

    def __init__(self, request: Request, service: TheService, bearer: _Bearer) -> None:
        self._request, self._service, self._bearer = request, service, bearer

    async def member(self) -> User:
        async with lanes.REQUESTS.turn():
            return await _member(await run_in_threadpool(self._look_up))

    async def administrator(self) -> User:
        return await _administrator(await self.member())

    def _look_up(self) -> User | None:
        with self._service.sessions() as session:
            return _visitor(self._request, session, self._bearer)


Sender = Annotated[_Sender, Depends()]


def _visible(id: str, session: Database, visitor: Visitor) -> Evaluation:
    return access.get_visible(session, id, visitor)


def _owned(id: str, session: Database, member: Member) -> Evaluation:
    return evaluations.lock(session, access.get_owned(session, id, member).id)


def _managed(id: str, session: Database, member: Member) -> Evaluation:
    return evaluations.lock(session, access.get_managed(session, id, member).id)


Visible = Annotated[Evaluation, Depends(_visible)]
# These two stay locked until the route commits.
Owned = Annotated[Evaluation, Depends(_owned)]
Managed = Annotated[Evaluation, Depends(_managed)]
