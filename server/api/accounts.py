"""Routes for one's own account, and for administrators."""

from typing import Annotated

from fastapi import APIRouter, Path, Request
from pydantic import BaseModel, ConfigDict, Field

from lcabench.server.accounts import invitations, tokens, users
from lcabench.server.accounts.invitations import NewInvitation, OpenInvitation, Terms
from lcabench.server.accounts.tokens import ApiToken, NewApiToken
from lcabench.server.accounts.users import Account, Standing
from lcabench.server.api.dependencies import Administrator, Database, Member, TheService
from lcabench.server.db.accounts import User
from lcabench.server.entries.details import Name
from lcabench.server.errors import ConflictError, NotFoundError

router = APIRouter(tags=["Accounts"])

RandomId = Annotated[str, Path(pattern="^[0-9a-f]+$")]


class TokenRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: Name = Field("", description="Where it will be used.")


@router.get("/account")
def get_account(member: Member, session: Database) -> Account:
    return users.describe(session, member)[0]


@router.get("/account/tokens")
def list_tokens(member: Member, session: Database) -> list[ApiToken]:
    return tokens.api_tokens(session, member)


@router.post("/account/tokens", status_code=201)
def create_token(wanted: TokenRequest, member: Member, session: Database) -> NewApiToken:
    token = tokens.create_api_token(session, member, wanted.name)
    session.commit()
    return token


@router.delete("/account/tokens/{token_id}", status_code=204)
def revoke_token(token_id: RandomId, member: Member, session: Database) -> None:
    """The browser sessions that were begun with it end too."""
    tokens.revoke(session, member, token_id)
    session.commit()


@router.get("/users")
def list_users(_: Administrator, session: Database) -> list[Account]:
    return users.describe(session)


@router.patch("/users/{user_id}")
def change_user(
    user_id: Annotated[int, Path(ge=1, lt=2**31)], standing: Standing, admin: Administrator, session: Database
) -> Account:
    """Fields that are left out stay as they are."""
    if user_id == admin.id:
        raise ConflictError("Only another administrator can change your account, so that one always remains.")
    if not (user := session.get(User, user_id)):
        raise NotFoundError("There is no such user.")
    users.change(session, user, standing)
    session.commit()
    return users.describe(session, user)[0]


@router.get("/invitations")
def list_invitations(_: Administrator, session: Database) -> list[OpenInvitation]:
    return invitations.outstanding(session)


@router.post("/invitations", status_code=201)
def invite(
    terms: Terms, admin: Administrator, request: Request, service: TheService, session: Database
) -> NewInvitation:
    """Make a link with which people open their own accounts. It works only while you are an administrator."""
    invitation = invitations.invite(session, terms, service.settings.public_url or str(request.base_url), admin)
    session.commit()
    return invitation


@router.delete("/invitations/{invitation_id}", status_code=204)
def withdraw_invitation(invitation_id: RandomId, _: Administrator, session: Database) -> None:
    invitations.withdraw(session, invitation_id)
    session.commit()
