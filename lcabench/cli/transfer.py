"""Commands that move an entry from one service to another."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lcabench.benchmark.errors import InputError
from lcabench.cli import options, pasted


def export(
    submission: Annotated[str, typer.Argument(metavar="ID", help="A finished entry on the service.")],
    file: Annotated[Path, typer.Argument(dir_okay=False, help="The JSON file to write.")],
    weights: Annotated[Path | None, typer.Option(dir_okay=False, help="Write the weights to this file too.")] = None,
    url: options.Url = options.DEFAULT_URL,
    token: options.Token = None,
) -> None:
    """Save an entry, for `lcabench import` or `lcabench verify`."""
    from lcabench.cli.client import Client

    if not (submission_id := pasted.submission_id(submission)):
        raise InputError(f"{submission!r} is not a submission's id, which ends the address of the entry's page.")
    options.require_distinct(file, weights)
    Client(url, token).export(submission_id, file, weights)


def import_(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="From `export` or `evaluate --export`.")],
    weights: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="The weights that were exported with it.")
    ] = None,
    name: Annotated[str, typer.Option(help="By default, the name in the file.")] = "",
    private: options.Private = False,
    json: options.Json = False,
    url: options.Url = options.DEFAULT_URL,
    token: options.Token = None,
) -> None:
    """Rank an exported result on a service, as an administrator. Without --json, stdout holds only the entry's id."""
    from lcabench.cli import display
    from lcabench.cli.client import Client

    if not token:
        raise InputError("Set LCABENCH_TOKEN to an administrator's token. `lcabench user token NAME` prints one.")
    client = Client(url, token)
    files = {"file": file} | ({"weights": weights} if weights else {})
    entry = client.import_entry(files, {"name": name, "public": "false" if private else ""})  # blank: as in the file
    print(f"It is at {client.url}/models/{entry['id']}", file=sys.stderr)
    display.print_json(entry) if json else print(entry["id"])
