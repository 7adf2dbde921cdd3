"""Signing in to the pages, with a one-time link or an API token, and joining with an invitation."""

from typing import Annotated

from fastapi import APIRouter, Depends, Form, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy.orm import Session

from lcabench.benchmark.errors import InputError
from lcabench.server.accounts import invitations, tokens
from lcabench.server.api.dependencies import Database, Member, Visitor, cookie_name
from lcabench.server.db.accounts import Token, TokenKind, User
from lcabench.server.errors import ForbiddenError
from lcabench.server.service import Service
from lcabench.web.rendering import render

DEAD_LINK = "That link has been used or replaced, or is more than a day old."

router = APIRouter()

Field = Annotated[str, Form()]


class _Door:
    """One attempt to get in. An address whose attempts keep failing is turned away for a while."""

    def __init__(self, request: Request) -> None:
        self._request, self._address = request, request.client.host if request.client else ""
        self._service: Service = request.app.state.service
        # Another site's form would sign the visitor in as someone else.
        if request.method == "POST" and request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
            raise ForbiddenError("Sign in from this service's own page.")
        if request.method == "POST" or request.query_params.get("token"):
            self._service.sign_in_rate.check(self._address)

    def admit(self, session: Session, user: User, to: str = "/", begun_with: Token | None = None) -> Response:
        secret = tokens.start_session(session, user, begun_with)
        session.commit()
        self._request.state.caller = user.name
        response = RedirectResponse(to, status_code=303)
        response.set_cookie(
            cookie_name(self._request),
            secret,
            max_age=int(tokens.SESSION_LIFETIME.total_seconds()),
            httponly=True,
            samesite="lax",
            secure=self._request.url.scheme == "https" or str(self._service.settings.public_url).startswith("https:"),
        )
        return response

    def refuse(self, reason: str) -> Response:
        self._service.sign_in_rate.count(self._address)
        return render(self._request, "sign_in.html", None, status=401, error=reason)


Door = Annotated[_Door, Depends()]


@router.get("/sign-in")
def sign_in_page(request: Request, door: Door, session: Database, visitor: Visitor, token: str = "") -> Response:
    """Looking spends nothing, since mail and chat programs open links to preview them."""
    if token and (holder := tokens.holder(session, token, TokenKind.LINK)):
        return render(request, "sign_in_link.html", visitor, holder=holder, token=token)
    if visitor:
        return RedirectResponse("/", status_code=303)
    if token:
        return door.refuse(DEAD_LINK)
    return render(request, "sign_in.html", None, error=None)


@router.post("/sign-in")
def sign_in(door: Door, session: Database, token: Field = "", link: Field = "") -> Response:
    if link:
        user = tokens.spend(session, link, TokenKind.LINK)
        return door.admit(session, user) if user else door.refuse(DEAD_LINK)
    if found := tokens.find(session, token, TokenKind.API):
        return door.admit(session, found.user, begun_with=found)
    return door.refuse("That is not an API token of this service.")


@router.get("/join")
def join_page(request: Request, door: Door, session: Database, visitor: Visitor, token: str = "") -> Response:
    if not invitations.is_open(session, token):
        return door.refuse(invitations.CLOSED)
    return render(request, "join.html", visitor, token=token, name="", error=None)


@router.post("/join")
def join(request: Request, door: Door, session: Database, token: Field = "", name: Field = "") -> Response:
    if not invitations.is_open(session, token):
        return door.refuse(invitations.CLOSED)
    try:
        return door.admit(session, invitations.accept(session, token, name), to="/account")
    except InputError as error:
        session.rollback()
        return render(request, "join.html", None, status=422, token=token, name=name, error=str(error))


@router.post("/sign-out", status_code=204)
def sign_out(request: Request, response: Response, session: Database, _: Member) -> None:
    tokens.spend(session, request.cookies.get(cookie_name(request), ""), TokenKind.SESSION)
    session.commit()
    response.delete_cookie(cookie_name(request))
