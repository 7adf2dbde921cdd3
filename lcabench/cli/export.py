"""`lcabench export`."""

from pathlib import Path
from typing import Annotated

import typer

from lcabench.benchmark.errors import InputError
from lcabench.cli import options, parsing


def export(
    submission: Annotated[str, typer.Argument(metavar="ID", help="A finished entry on the service.")],
    file: Annotated[Path, typer.Argument(dir_okay=False, help="The JSON file to write.")],
    weights: Annotated[Path | None, typer.Option(dir_okay=False, help="Write the weights to this file too.")] = None,
    url: options.Url = options.DEFAULT_URL,
    token: options.Token = None,
) -> None:
    """Save an entry, for `lcabench import` or `lcabench verify`."""
    from lcabench.cli.client import Client

    if not (submission_id := parsing.submission_id(submission)):
        raise InputError(f"{submission!r} is not a submission's id, which ends the address of the entry's page.")
    options.require_distinct(file, weights)
    Client(url, token).export(submission_id, file, weights)
