"""The pages about the service itself: its state, one's own account, and everyone's."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from lcabench.server.accounts import invitations, tokens, users
from lcabench.server.api.dependencies import Database, TheService, Visitor
from lcabench.server.boards import snapshots
from lcabench.server.entries import access
from lcabench.server.queue.status import status
from lcabench.web.rendering import render

router = APIRouter()


@router.get("/status")
def status_page(request: Request, session: Database, user: Visitor) -> Response:
    return render(request, "status.html", user, service=status(session, user))


@router.get("/account")
def account_page(request: Request, service: TheService, session: Database, user: Visitor) -> Response:
    if user is None:
        return RedirectResponse("/sign-in", status_code=303)
    (account,) = users.describe(session, user)
    own, rows = tokens.api_tokens(session, user), snapshots.appearances(session, user)
    return render(request, "account.html", user, usage=account.usage, limits=service.settings, tokens=own, rows=rows)


@router.get("/admin")
def admin_page(request: Request, session: Database, user: Visitor) -> Response:
    if user is None:
        return RedirectResponse("/sign-in", status_code=303)
    access.require_admin(user)
    everyone, outstanding = users.describe(session), invitations.outstanding(session)
    return render(request, "admin.html", user, accounts=everyone, invitations=outstanding, terms=invitations.Terms())
