"""`lcabench gate`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from lcabench.benchmark.errors import InputError
from lcabench.cli import options
from lcabench.cli.exits import Exit

Report = Annotated[Path | None, typer.Option(dir_okay=False, help="Write the decision to this file too.")]


def gate(
    model: Annotated[str, typer.Argument(metavar="ID", help="A submission's id, or a file from --json.")],
    baseline: Annotated[str | None, typer.Option(help="An id, a file, or the name of one of your entries.")] = None,
    max_drop: Annotated[str, typer.Option(metavar="POINTS", help="How far any score may fall.")] = "2",
    floors: Annotated[
        list[str] | None,
        typer.Option("--min", metavar="SCORE=PERCENT", help="Such as overall=50, or pgd:linf:8/255=20."),
    ] = None,
    extend: Annotated[bool, typer.Option(help="Have the service measure more until the sample can tell.")] = True,
    junit: Report = None,
    markdown: Report = None,
    json: options.Json = False,
    url: options.Url = options.DEFAULT_URL,
    token: options.Token = None,
) -> None:
    """Stop a less robust model from shipping. Exits 0 if it passes, 1 if it fails, and 4 if the sample cannot tell."""
    from lcabench.benchmark.results.gate import Decision, Verdict, decide, risk_shares
    from lcabench.benchmark.results.packing import unpack
    from lcabench.cli import gate_reports, gate_sides
    from lcabench.cli.client import Client

    allowed, least = _points("--max-drop", max_drop), floors_of(floors or [])
    client = Client(url, token)
    sides = [gate_sides.find(model, client)]
    if baseline is not None:
        sides.append(gate_sides.find(baseline, client, sides[0]))
    larger = gate_sides.larger_profiles(sides, client) if extend else []
    first_risk, *later_risks = risk_shares(1 + len(larger))

    def look(risk: float) -> Decision:
        ours, *theirs = (unpack(side.result) for side in sides)
        return decide(ours, theirs[0] if theirs else None, allowed, least, risk)

    decision = look(first_risk)
    for profile, risk in zip(larger, later_risks, strict=True):
        if decision.verdict != Verdict.UNDECIDED or not (grown := gate_sides.extended(sides, profile, client)):
            break
        sides = grown
        decision = look(risk)
    for check in decision.checks:
        scores = (side.result.scores.families.get(check.score.partition(":")[0]) for side in sides)
        check.caveat = next((score.caveat for score in scores if score and score.caveat), None)

    subject = " against ".join(f"{side.result.name} ({side.result.id})" for side in sides)
    subject += f", on {facts.label}" if (facts := sides[0].plan.dataset) else ""
    subject = "".join(filter(str.isprintable, subject))
    for path, render in ((junit, gate_reports.as_junit), (markdown, gate_reports.as_markdown)):
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(render(decision, subject), encoding="utf-8")
    print(decision.model_dump_json(indent=2) if json else gate_reports.as_text(decision, subject))
    statuses = {Verdict.PASSED: Exit.DONE, Verdict.FAILED: Exit.GATE_FAILED, Verdict.UNDECIDED: Exit.GATE_UNDECIDED}
    raise typer.Exit(statuses[decision.verdict])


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
