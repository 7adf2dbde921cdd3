"""Commands that run a model in this process, with no service."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.errors import InputError
from lcabench.cli import options

if TYPE_CHECKING:
    from lcabench.benchmark.models.network import Network


def inspect(
    file: options.Checkpoint,
    track: options.Track = "cifar10",
    settings: options.Settings = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Show what a checkpoint is taken to be, and where each setting comes from."""
    from lcabench.cli import display

    card = _open(file, track, settings, device).card
    if json:
        display.print_json({"track": get_track(track).name, "model": card, "warnings": card.warnings})
    else:
        display.print_card(card)


def evaluate(
    file: options.Checkpoint,
    track: options.Track = "cifar10",
    profile: Annotated[str | None, typer.Option(help="smoke, quick or full.  [default: quick]")] = None,
    samples: Annotated[int | None, typer.Option(help="Samples for each seed, in place of a profile.")] = None,
    seeds: Annotated[str, typer.Option(help="Seeds, with commas between them.")] = "0,1,2",
    only: Annotated[str | None, typer.Option(metavar="FAMILY,...", help="Run only these families.")] = None,
    audit: Annotated[bool, typer.Option("--audit", help="Add the audit at RobustBench's radii.")] = False,
    paper_exact: Annotated[
        bool, typer.Option("--paper-exact", help="Use the paper's own, weaker attack rules.")
    ] = False,
    settings: options.Settings = None,
    device: options.Device = None,
    batch_size: Annotated[int | None, typer.Option(min=1, help="By default, it suits the device.")] = None,
    json: options.Json = False,
) -> None:
    """Run the protocol on a checkpoint, here."""
    from lcabench.benchmark.plan import Plan
    from lcabench.benchmark.protocol import DEFAULT_PROFILE
    from lcabench.cli import display

    if profile and samples is not None:
        raise InputError("Give --profile or --samples, not both.")
    if not all(map(str.isdecimal, _items(seeds))):
        raise InputError(f"--seeds takes whole numbers with commas between them, such as 0,1, not {seeds!r}.")
    profile, numbers = profile or DEFAULT_PROFILE, list(map(int, _items(seeds)))
    families = None if only is None else _items(only)
    Plan.of(get_track(track), profile, samples=samples, seeds=numbers, only=families)  # refuse before torch loads

    from lcabench.benchmark import evaluation

    result = evaluation.evaluate(
        _open(file, track, settings, device),
        track,
        profile,
        samples=samples,
        seeds=numbers,
        only=families,
        audit=audit,
        paper_exact=paper_exact,
        name=file.name,
        device=device,
        batch_size=batch_size,
    )
    (display.print_json if json else display.print_result)(result)


def _open(file: Path, track: str, settings: list[str] | None, device: str | None) -> "Network":
    from lcabench.benchmark.checkpoints.settings import parse_settings
    from lcabench.benchmark.data import datasets

    declared, dataset = parse_settings(settings or []), datasets.ensure(get_track(track))

    from lcabench.benchmark.checkpoints.loading import open_checkpoint
    from lcabench.benchmark.subject import best_device

    return open_checkpoint(file, dataset, declared, best_device(device))[0]


def _items(text: str) -> list[str]:
    return re.findall(r"[^\s,;()\[\]]+", text)
