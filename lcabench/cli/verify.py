"""`lcabench verify`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.runtime.startup import lasting
from lcabench.cli import options, parsing
from lcabench.cli.exits import Exit


def verify(
    entry: Annotated[
        str | None, typer.Argument(help="A reference's name, a result file, or an id on the service.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Every reference, as with no entry.")] = False,
    weights: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="The model.  [default: NAME.safetensors, beside NAME.json]"),
    ] = None,
    samples: Annotated[int | None, typer.Option(min=1, help="Only the first N samples of each seed.")] = None,
    only: options.Only = None,
    device: options.Device = None,
    json: options.Json = False,
    url: options.Url = options.DEFAULT_URL,
    token: options.Token = None,
) -> None:
    """Run an entry's samples again here. Exits 0 if that confirms its outcomes, and 1 if not."""
    from lcabench.benchmark.results import result_files
    from lcabench.cli import display

    if entry is not None and every:
        raise InputError("Give an entry or --all, not both.")
    if entry is None and weights:
        raise InputError("--weights belongs to one entry. Name it.")
    families, reports = None if only is None else options.items(only), []
    with tempfile.TemporaryDirectory() as downloads:
        found = _references() if entry is None else [_find(entry.strip(), weights, url, token, Path(downloads))]
        results = [(result_files.read(file), model) for file, model in found]  # refuse before torch loads

        with lasting():
            from lcabench.benchmark.evaluation import verification

        for result, model in results:
            reports.append(verification.verify(result, model, samples=samples, only=families, device=device))
            if not json:
                display.print_verification(reports[-1])
    confirmed = all(report.confirmed for report in reports)
    if json:
        display.print_json({"confirmed": confirmed, "entries": reports})
    raise typer.Exit(Exit.DONE if confirmed else Exit.NOT_CONFIRMED)


def _references() -> list[tuple[Path, Path]]:
    from lcabench.benchmark.pretrained import references

    if not (found := references.available()):
        raise InputError("This installation has no references. Name a result file, or an id on the service.")
    return [(reference.result, reference.weights) for reference in found.values()]


def _find(entry: str, weights: Path | None, url: str, token: str | None, downloads: Path) -> tuple[Path, Path]:
    """The files of an entry's result and its weights."""
    from lcabench.benchmark.pretrained import references
    from lcabench.cli.client import Client

    if reference := references.available().get(entry.lower()):
        return reference.result, weights or reference.weights
    if (file := Path(entry).expanduser()).is_file():
        if not (weights := weights or file.with_suffix(".safetensors")).is_file():
            raise InputError(f"There is no {weights}. Give the model that was evaluated with --weights FILE.")
        return file, weights
    if not (submission_id := parsing.submission_id(entry)):
        names = ", ".join(references.available()) or "none"
        raise InputError(f"{entry!r} is no file, submission's id or reference. The references are: {names}.")
    file, fetched = downloads / "result.json", downloads / "weights.safetensors"
    Client(url, token).export(submission_id, file, None if weights else fetched)
    return file, weights or fetched
