"""`lcabench user`: accounts, for whoever can reach the service's database."""

import typer

from lcabench.cli import options
from lcabench.cli.opening import open_service

app = typer.Typer(no_args_is_help=True, help="Manage accounts.")


@app.command()
def add(name: str) -> None:
    """Create an account, and print its API token."""
    from lcabench.server import accounts
    from lcabench.server.tables import TokenKind

    with open_service() as service, service.sessions.begin() as session:
        secret = accounts.issue(session, accounts.add_user(session, name), TokenKind.API)
    print(secret)


@app.command()
def token(name: str) -> None:
    """Print another API token for an account."""
    from lcabench.server import accounts
    from lcabench.server.tables import TokenKind

    with open_service() as service, service.sessions.begin() as session:
        secret = accounts.issue(session, accounts.get_user(session, name), TokenKind.API)
    print(secret)


@app.command()
def link(name: str, url: options.Url = options.DEFAULT_URL) -> None:
    """Print a link that signs an account in, once, within a day."""
    from lcabench.server import accounts

    with open_service() as service, service.sessions.begin() as session:
        address = accounts.sign_in_link(session, accounts.get_user(session, name), url)
    print(address)
