"""`lcabench import`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lcabench.benchmark.errors import InputError
from lcabench.cli import options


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
    if entry["unranked"]:
        print(f"It is not ranked. {entry['unranked']}", file=sys.stderr)
    display.print_json(entry) if json else print(entry["id"])
