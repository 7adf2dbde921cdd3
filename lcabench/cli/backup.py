"""`lcabench backup` and `lcabench restore`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lcabench.cli.opening import open_unmigrated


def backup(file: Annotated[Path, typer.Argument(dir_okay=False, help="The zip archive to create.")]) -> None:
    """Save the embedded database and its models. The server may keep running."""
    from lcabench.server.backups import saving

    with open_unmigrated() as service:
        lost = saving.save(service, file.expanduser())
    for name in lost:
        print(f"{name} is missing from the storage, and so from the backup.", file=sys.stderr)
    print(f"The backup is in {file}.")


def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="An archive from `lcabench backup`.")],
    replace: Annotated[bool, typer.Option("--replace", help="Set the present database and models aside.")] = False,
) -> None:
    """Put a backup in place of the embedded database and its models. Stop the server first."""
    from lcabench.server.backups import restoring

    with open_unmigrated() as service:
        aside = restoring.restore(service.settings, file, replace)
    print("The backup is restored." + (f" What it replaced is in {aside}." if aside else ""))
