"""`lcabench submit`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lcabench.benchmark.checkpoints.onnx.files import find_companion
from lcabench.benchmark.errors import InputError
from lcabench.cli import options


def submit(
    file: options.Checkpoint,
    track: options.Track = "cifar10",
    profile: options.Profile = None,
    protocol: options.Protocol = None,
    name: Annotated[str, typer.Option(help="By default, the file's name.")] = "",
    settings: options.Settings = None,
    companion: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="An ONNX graph's weights.  [default: FILE.data]")
    ] = None,
    private: options.Private = False,
    extra_data: Annotated[
        bool, typer.Option("--extra-data", help="Training used data from outside the track.")
    ] = False,
    paper_url: str = "",
    code_url: str = "",
    notes: str = "",
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the result, through restarts of the service.")] = False,
    json: options.Json = False,
    url: options.Url = options.DEFAULT_URL,
    token: options.Token = None,
) -> None:
    """Send a checkpoint to a service. Without --wait or --json, stdout holds only the submission's id."""
    from lcabench.benchmark.results.document import Result
    from lcabench.cli import display
    from lcabench.cli.client import Client, require_success

    if not token:
        raise InputError("Set LCABENCH_TOKEN. `lcabench user add NAME`, on the service's machine, prints one.")
    files = {"file": file}
    if companion := companion or find_companion(file):
        files["companion"] = companion
    fields = {"track": track, "name": name, "set": settings or [], "public": not private}
    fields |= {"protocol": protocol or "", "profile": profile or ""}  # blank: the service's default
    fields |= {"extra_data": extra_data, "paper_url": paper_url, "code_url": code_url, "notes": notes}

    client = Client(url, token)
    submission = client.submit(files, fields)
    print(f"Follow it at {client.url}/models/{submission['id']}", file=sys.stderr)
    if not private and not submission["details"]["public"]:
        print("You have sent this model before. Its entry is private until you publish it there.", file=sys.stderr)
    if wait:
        submission = client.wait(submission)
    if json:
        display.print_json(submission)
    if wait:
        require_success(submission)
    if not json:
        display.print_result(Result.model_validate(submission)) if wait else print(submission["id"])
