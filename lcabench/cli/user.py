"""`lcabench user`: accounts, for whoever can reach the service's database."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from lcabench.benchmark.errors import InputError
from lcabench.cli import options, parsing
from lcabench.cli.opening import open_service

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

TOKEN_NAME = "From the command line"

Address = Annotated[str, typer.Option(envvar=["LCABENCH_PUBLIC_URL", "LCABENCH_URL"], help="The service's address.")]

app = typer.Typer(no_args_is_help=True, help="Manage accounts.")


@app.command()
def add(name: str, admin: Annotated[bool, typer.Option("--admin", help="As an administrator.")] = False) -> None:
    """Create an account, and print its API token."""
    from lcabench.server.accounts import tokens, users

    with _transaction() as session:
        advice = "`lcabench user token NAME` gives them another token."
        user = users.add_user(session, name, admin=admin, if_taken=advice)
        secret = tokens.create_api_token(session, user, TOKEN_NAME).secret
    print(secret)


@app.command()
def token(name: str) -> None:
    """Print another API token for an account."""
    from lcabench.server.accounts import tokens, users

    with _transaction() as session:
        secret = tokens.create_api_token(session, users.get_user(session, name), TOKEN_NAME).secret
    print(secret)


@app.command()
def link(name: str, url: Address = options.DEFAULT_URL) -> None:
    """Print a link that signs an account in, once, within a day."""
    from lcabench.server.accounts import tokens, users

    with _transaction() as session:
        address = tokens.sign_in_link(session, users.get_user(session, name), parsing.service_url(url))
    print(address)


@app.command()
def invite(
    uses: Annotated[int, typer.Option(help="How many accounts it may open.")] = 1,
    days: Annotated[int, typer.Option(help="How long it lasts.")] = 7,
    note: Annotated[str, typer.Option(help="Whom it is for.")] = "",
    url: Address = options.DEFAULT_URL,
) -> None:
    """Print a link with which people open their own accounts."""
    from pydantic import ValidationError

    from lcabench.server.accounts import invitations

    try:
        terms = invitations.Terms(uses=uses, days=days, note=note)
    except ValidationError as error:
        raise InputError(f"--{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}.") from None
    with _transaction() as session:
        invitation = invitations.invite(session, terms, parsing.service_url(url))
    print(invitation.link)


@app.command("list")
def list_() -> None:
    """Show each account with its role, its unfinished submissions and its stored bytes."""
    from lcabench.server.accounts import users

    with _transaction() as session:
        for each in users.describe(session):
            role = "disabled" if each.disabled else "administrator" if each.admin else "member"
            print(each.name, role, each.usage.queued, each.usage.stored_bytes, sep="\t")


@app.command("set")
def set_(
    name: str,
    admin: Annotated[bool | None, typer.Option("--admin/--member", help="The account's role.")] = None,
    disabled: Annotated[
        bool | None, typer.Option("--disabled/--enabled", help="Disabling also cancels its queued work.")
    ] = None,
) -> None:
    """Change an account's role, or disable it."""
    from lcabench.server.accounts import users

    given = {key: value for key, value in (("admin", admin), ("disabled", disabled)) if value is not None}
    if not given:
        raise InputError("Give one of --admin, --member, --disabled and --enabled.")
    with _transaction() as session:
        users.change(session, users.get_user(session, name), users.Standing(**given))


@app.command()
def revoke(name: str) -> None:
    """End all of an account's tokens, links and sessions."""
    from lcabench.server.accounts import tokens, users

    with _transaction() as session:
        tokens.revoke_all(session, users.get_user(session, name))


@contextmanager
def _transaction() -> Iterator["Session"]:
    with open_service() as service, service.sessions.begin() as session:
        yield session
