"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from lcabench.benchmark.data.tracks import TRACKS

DEFAULT_URL = "http://127.0.0.1:8000"

Checkpoint = Annotated[
    Path, typer.Argument(exists=True, dir_okay=False, help="A state_dict, a safetensors file or an ONNX graph.")
]
Track = Annotated[str, typer.Option(help=f"One of {', '.join(TRACKS)}.")]
Profile = Annotated[str, typer.Option(help="smoke, quick or full: 16, 64 or 1,500 samples for each seed.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="What the file does not record, such as mean=0.485,0.456,0.406."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]
Device = Annotated[str | None, typer.Option(help="cpu or cuda:N. By default, the first GPU if there is one.")]
Url = Annotated[str, typer.Option(envvar="LCABENCH_URL", help="The service's address.")]
Token = Annotated[str | None, typer.Option(envvar="LCABENCH_TOKEN", help="From `lcabench user add NAME`.")]
