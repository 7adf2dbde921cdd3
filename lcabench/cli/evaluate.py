"""`lcabench evaluate`."""

import hashlib
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lcabench.benchmark.data.files import replacing
from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.errors import InputError
from lcabench.cli import options
from lcabench.cli.models import open_model

if TYPE_CHECKING:
    from lcabench.benchmark.results.document import Result


def evaluate(
    file: options.Checkpoint,
    track: options.Track = "cifar10",
    protocol: options.Protocol = None,
    profile: options.Profile = None,
    samples: Annotated[int | None, typer.Option(help="Samples for each seed, in place of a profile.")] = None,
    seeds: Annotated[str | None, typer.Option(help="Seeds, with commas between them.  [default: 0,1,2]")] = None,
    only: options.Only = None,
    audit: Annotated[bool, typer.Option("--audit", help="Add the audit at RobustBench's radii.")] = False,
    paper_exact: Annotated[
        bool, typer.Option("--paper-exact", help="Use the paper's own, weaker attack rules.")
    ] = False,
    settings: options.Settings = None,
    device: options.Device = None,
    batch_size: Annotated[int | None, typer.Option(min=1, help="By default, it suits the device.")] = None,
    export: Annotated[Path | None, typer.Option(dir_okay=False, help="Write the result for `import` too.")] = None,
    export_weights: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write the safetensors file that goes with the export.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Run the protocol on a checkpoint, here."""
    from lcabench.benchmark.protocols.plan import Plan
    from lcabench.cli import display

    if profile and samples is not None:
        raise InputError("Give --profile or --samples, not both.")
    if not all(map(str.isdecimal, options.items(seeds or ""))):
        raise InputError(f"--seeds takes whole numbers with commas between them, such as 0,1, not {seeds!r}.")
    if export_weights and not export:
        raise InputError("--export-weights goes with --export FILE.")
    options.require_distinct(file, export, export_weights)
    numbers = None if seeds is None else list(map(int, options.items(seeds)))
    families = None if only is None else options.items(only)
    # A bad option is refused before torch loads.
    Plan.of(get_track(track), profile, protocol=protocol, samples=samples, seeds=numbers, only=families)
    for target in filter(None, (export, export_weights)):
        target.parent.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as drafts:
        converted = Path(drafts, "weights")
        model = open_model(file, track, settings, device, converted if export else None)

        from lcabench.benchmark.evaluation import local

        result = local.evaluate(
            model,
            track,
            profile,
            protocol=protocol,
            samples=samples,
            seeds=numbers,
            only=families,
            audit=audit,
            paper_exact=paper_exact,
            name=file.name,
            device=device,
            batch_size=batch_size,
            record=bool(export),
        )
        if export:
            _export(result, converted, export, export_weights)
    (display.print_json if json else display.print_result)(result)


def _export(result: "Result", converted: Path, target: Path, weights: Path | None) -> None:
    """The result names the weights' file by its hash, whether or not that is kept."""
    assert result.record is not None
    with converted.open("rb") as file:
        result.record.weights_file_sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    with replacing(target) as draft:
        draft.write_text(result.model_dump_json() + "\n", encoding="utf-8")
        if weights:
            shutil.copyfile(converted, weights)
