"""Signing in to the pages, with a one-time link or an API token."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy.orm import Session

from lcabench.server import accounts
from lcabench.server.api.dependencies import Database, Member, Visitor, cookie_name
from lcabench.server.errors import ForbiddenError
from lcabench.server.tables import TokenKind, User
from lcabench.web.rendering import render

router = APIRouter()


@router.get("/sign-in")
def sign_in_page(request: Request, session: Database, visitor: Visitor, token: str = "") -> Response:
    if token and (user := accounts.spend(session, token, TokenKind.LINK)):
        return _start_session(request, session, user)
    if visitor:
        return RedirectResponse("/", status_code=303)
    error = "That link has been used, or is more than a day old." if token else None
    return render(request, "sign_in.html", None, status=401 if token else 200, error=error)


@router.post("/sign-in")
def sign_in_with_token(request: Request, session: Database, token: Annotated[str, Form()] = "") -> Response:
    if request.headers.get("Sec-Fetch-Site") == "cross-site":  # it would sign the visitor in as someone else
        raise ForbiddenError("Sign in from this service's own page.")
    if user := accounts.holder(session, token, TokenKind.API):
        return _start_session(request, session, user)
    return render(request, "sign_in.html", None, status=401, error="That is not an API token of this service.")


@router.post("/sign-out", status_code=204)
def sign_out(request: Request, response: Response, session: Database, _: Member) -> None:
    accounts.spend(session, request.cookies.get(cookie_name(request), ""), TokenKind.SESSION)
    session.commit()
    response.delete_cookie(cookie_name(request))


def _start_session(request: Request, session: Session, user: User) -> Response:
    secret = accounts.issue(session, user, TokenKind.SESSION)
    session.commit()
    response = RedirectResponse("/", status_code=303)
    lifetime, secure = int(accounts.SESSION_LIFETIME.total_seconds()), request.url.scheme == "https"
    response.set_cookie(cookie_name(request), secret, max_age=lifetime, httponly=True, samesite="lax", secure=secure)
    return response
