"""`lcabench gate`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lcabench.benchmark.errors import InputError
from lcabench.cli import options, parsing
from lcabench.cli.exits import Exit, ServiceError

if TYPE_CHECKING:
    from lcabench.benchmark.results.document import Result
    from lcabench.cli.client import Client

Report = Annotated[Path | None, typer.Option(dir_okay=False, help="Write the decision to this file too.")]


def gate(
    model: Annotated[str, typer.Argument(metavar="ID", help="A submission's id, or a file from --json.")],
    baseline: Annotated[str | None, typer.Option(help="An id, a file, or the name of one of your entries.")] = None,
    max_drop: Annotated[str, typer.Option(metavar="POINTS", help="How far a family's score may fall.")] = "2",
    floors: Annotated[
        list[str] | None, typer.Option("--min", metavar="SCORE=PERCENT", help="A floor, such as pgd=20 or overall=50.")
    ] = None,
    junit: Report = None,
    markdown: Report = None,
    json: options.Json = False,
    url: options.Url = options.DEFAULT_URL,
    token: options.Token = None,
) -> None:
    """Stop a less robust model from shipping. Exits 0 if it passes, 1 if it fails, and 4 if the sample cannot tell."""
    from lcabench.benchmark.results.gate import Verdict, decide
    from lcabench.benchmark.results.packing import unpack
    from lcabench.cli import gate_reports
    from lcabench.cli.client import Client

    allowed, least = _points("--max-drop", max_drop), floors_of(floors or [])
    client = Client(url, token)
    result = _find(model, client)
    reference = None if baseline is None else _find(baseline, client, like=result)
    decision = decide(unpack(result), unpack(reference) if reference else None, allowed, least)

    subject = " against ".join(f"{each.name} ({each.id})" for each in (result, reference) if each)
    subject += f", on {result.plan.dataset.label}" if result.plan and result.plan.dataset else ""
    subject = "".join(filter(str.isprintable, subject))
    for path, render in ((junit, gate_reports.as_junit), (markdown, gate_reports.as_markdown)):
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(render(decision, subject), encoding="utf-8")
    print(decision.model_dump_json(indent=2) if json else gate_reports.as_text(decision, subject))
    statuses = {Verdict.PASSED: Exit.DONE, Verdict.FAILED: Exit.GATE_FAILED, Verdict.UNDECIDED: Exit.GATE_UNDECIDED}
    raise typer.Exit(statuses[decision.verdict])


def _find(reference: str, client: "Client", like: "Result | None" = None) -> "Result":
    from lcabench.benchmark.results import result_files
    from lcabench.benchmark.results.document import Result, Status
    from lcabench.cli.client import require_success

    reference = reference.strip()
    if reference.lower().endswith(".json") or _is_json_file(Path(reference)):
        return result_files.read(Path(reference))
    if submission_id := parsing.submission_id(reference):
        require_success(submission := client.wait(client.get(submission_id)))
        return Result.model_validate(submission)
    if like is None:
        raise InputError(f"{reference!r} is neither a submission's id nor a result file.")
    # Only the caller's own: anyone could give a weak model the baseline's name.
    if not (latest := client.latest_own(reference, like.track, other_than=like.id)):
        raise InputError(f"You have no other {like.track} entry named {reference!r}. Is LCABENCH_TOKEN set?")
    if (latest := client.wait(latest))["status"] != Status.DONE:
        message = (
            f"The baseline {reference!r} is {latest['id']}, whose status is {latest['status']}, and no older entry "
            f"takes its place. Retry it, delete it, or give another baseline's id. {latest['error'] or ''}"
        )
        by_the_service = latest["status"] == Status.FAILED and not latest["refused"]
        raise (ServiceError if by_the_service else InputError)(message.strip())
    return Result.model_validate(latest)


def _is_json_file(path: Path) -> bool:
    """An entry's name is often its checkpoint's, and that file may lie here too."""
    try:
        with path.open("rb") as file:
            return file.read(64).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{")
    except (OSError, ValueError):
        return False


def floors_of(texts: list[str]) -> dict[str, float]:
    floors: dict[str, float] = {}
    for text in texts:
        name, equals, number = (part.strip().lower() for part in text.partition("="))
        if not equals:  # a blank one too: an unset variable must not switch a floor off
            raise InputError(f"--min takes SCORE=PERCENT, such as pgd=20, not {text!r}.")
        floor = _points(f"--min {name}=", number)
        if 0 < floor < 1 and "%" not in number:  # result documents write an accuracy as a fraction
            raise InputError(f"--min {name}={number} is ambiguous. Write {100 * floor:g}% or {floor:g}%.")
        floors[name] = max(floor, floors.get(name, 0))
    return floors


def _points(option: str, text: str) -> float:
    try:
        points = float(text.strip().removesuffix("%"))
    except ValueError:
        points = math.nan
    if not 0 <= points <= 100:
        raise InputError(f"{option} takes a number of points from 0 to 100, such as 2.5, not {text!r}.")
    return points
