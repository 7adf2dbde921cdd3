"""Results in a terminal."""

from collections.abc import Iterable

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Column, Table

from lcabench.benchmark.models.description import ModelCard
from lcabench.benchmark.results.confirmation import Verification
from lcabench.benchmark.results.document import Result
from lcabench.benchmark.results.statistics import Estimate

console = Console(markup=False, emoji=False, highlight=False)  # names are users' text


def print_json(document: object) -> None:
    print(to_json(document, indent=2, ensure_ascii=True).decode())


def print_card(card: ModelCard) -> None:
    console.print(f"{card.architecture}, {card.parameters:,} parameters", style="bold")
    table = Table("Setting", Column("Value", overflow="fold"), "Source", box=box.SIMPLE_HEAD)
    for setting in card.settings:
        table.add_row(setting.key, setting.value, setting.source)
    console.print(table)
    _print_notes(card.warnings)


def print_result(result: Result) -> None:
    assert result.plan is not None
    assert result.model is not None
    plan, seeds = result.plan, ", ".join(map(str, result.plan.seeds))
    console.print(f"{result.name}: {result.model.architecture}", style="bold")
    kind = "clips" if plan.video else "samples"
    console.print(f"{plan.about.label}, {plan.samples:,} {kind} for each seed ({seeds}). {plan.estimand}")

    curves = Table("Family", "Condition", "Accuracy by level", box=box.SIMPLE_HEAD)
    for family in plan.families:
        for index, condition in enumerate(family.conditions):
            points = enumerate(result.scores.curves[family.name][condition.name], start=1)
            line = "  ".join(f"{condition.label(severity)}: {100 * point.accuracy:4.1f}" for severity, point in points)
            curves.add_row("" if index else family.name, condition.name, line.replace(": ", ":\N{NO-BREAK SPACE}"))
    if curves.rows:
        console.print(curves)

    scores = Table("Score", *(Column(title, justify="right") for title in ("Accuracy", "95% interval")), "By seed")
    scores.box = box.SIMPLE_HEAD
    for name, score in result.scores.families.items():
        scores.add_row(plan.title(name) + ("*" if score.caveat else ""), *_figures(score))
    if result.scores.overall:
        scores.add_row("Overall", *_figures(result.scores.overall), style="bold")
    console.print(scores)
    for score in result.scores.families.values():
        if score.caveat:
            console.print(f"* {score.caveat}")
    _print_notes(result.warnings)


def print_verification(report: Verification) -> None:
    verdict = "confirmed" if report.confirmed else "NOT confirmed"
    extent = f", on {report.samples:,} of its {report.recorded_samples:,} samples a seed" if report.families else ""
    console.print(f"{report.name}: {verdict}{extent}", style="bold")
    counts = (Column(title, justify="right") for title in ("Agree", "Fell here", "Stood here"))
    table = Table("Family", *counts, "Tolerance", "Verdict", box=box.SIMPLE_HEAD)
    for each in report.families:
        figures = f"{each.agreeing:,} of {each.outcomes:,}", f"{each.fell:,}", f"{each.stood:,}"
        table.add_row(each.family, *figures, each.tolerance, "confirmed" if each.confirmed else "differs")
    if table.rows:
        console.print(table)
    for problem in report.problems:
        console.print(problem)


def _figures(score: Estimate) -> tuple[str, str, str]:
    by_seed = "  ".join(f"{100 * accuracy:5.1f}" for accuracy in score.seeds.values())
    return f"{100 * score.accuracy:.1f}", f"{100 * score.low:.1f} to {100 * score.high:.1f}", by_seed


def _print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        console.print(f"Note: {note}")
