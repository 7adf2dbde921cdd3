"""Arguments and options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from lcabench.benchmark.data.tracks import BUILT_IN
from lcabench.benchmark.errors import InputError

DEFAULT_URL = "http://127.0.0.1:8000"

Checkpoint = Annotated[
    Path, typer.Argument(exists=True, dir_okay=False, help="A state_dict, a safetensors file or an ONNX graph.")
]
Track = Annotated[str, typer.Option(help=f"One of {', '.join(BUILT_IN)}, or a track of your own.")]
Protocol = Annotated[str | None, typer.Option(help="What is measured.  [default: lcanets]")]
Profile = Annotated[
    str | None,
    typer.Option(help="smoke, quick, medium or full: 16, 64, 320 or 1,500 samples a seed.  [default: quick]"),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="What the file does not record, such as mean=0.485,0.456,0.406."),
]
Only = Annotated[str | None, typer.Option(metavar="FAMILY,...", help="Run only these families.")]
Private = Annotated[bool, typer.Option("--private", help="Keep the entry to yourself, and unranked.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]
Device = Annotated[str | None, typer.Option(help="cpu or cuda:N. By default, the first GPU if there is one.")]
Unconfined = Annotated[
    bool, typer.Option("--unconfined", help="Read uploads without confinement. Only for uploaders whom you trust.")
]
Url = Annotated[str, typer.Option(envvar="LCABENCH_URL", help="The service's address.")]
Token = Annotated[str | None, typer.Option(envvar="LCABENCH_TOKEN", help="From `lcabench user add NAME`.")]


def items(text: str) -> list[str]:
    """The members of a list, however it was typed."""
    return re.findall(r"[^\s,;()\[\]]+", text)


def require_distinct(*paths: Path | None) -> None:
    given = [path.resolve() for path in paths if path]
    if twice := next((path for path in given if given.count(path) > 1), None):
        raise InputError(f"{twice} is named twice, and one file would replace the other. Choose another name.")
