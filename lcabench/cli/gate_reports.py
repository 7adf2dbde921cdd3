"""A gate's decision as text, Markdown and JUnit XML."""

import re
from xml.etree.ElementTree import Element, SubElement, tostring

from lcabench.benchmark.results.gate import Check, Decision, Verdict

SHOWN_CELLS = 10
ADVICE = "The sample is too small to tell. Evaluate both models under a larger profile, or allow a wider margin."


def as_text(decision: Decision, subject: str) -> str:
    lines, width = [], max(len(check.score) for check in decision.checks)
    for check in decision.checks:
        lines.append(f"{check.verdict:9}  {check.score:{width}}  {check.rule}: {_measured(check)}")
        lines += [f"{'':{width + 13}}{cell}" for cell in _cells(check)]
    return "\n".join([*lines, f"Gate {decision.verdict}: {subject}", *_advice(decision)])


def as_markdown(decision: Decision, subject: str) -> str:
    # Character references stay text in every dialect; backslashes would leave mentions and links alive.
    inert = re.sub(r"[^\w ]|_", lambda match: f"&#{ord(match[0])};", subject)
    lines = [f"### Robustness gate {decision.verdict}", "", inert, ""]
    lines += ["| Score | Rule | Points (interval) | Verdict |", "|---|---|---|---|"]
    lines += [f"| {check.score} | {check.rule} | {_measured(check)} | {check.verdict} |" for check in decision.checks]
    for check in decision.checks:
        if cells := _cells(check):
            lines += ["", f"Cells that dropped in {check.score}:", "", *(f"- {cell}" for cell in cells)]
    return "\n".join([*lines, "", *_advice(decision), ""])


def as_junit(decision: Decision, subject: str) -> str:
    """An undecided check is an error, not a skip: it must not look like a pass."""
    verdicts = [check.verdict for check in decision.checks]
    suite = Element(
        "testsuite",
        name=f"lcabench gate: {subject}",
        tests=str(len(verdicts)),
        failures=str(verdicts.count(Verdict.FAILED)),
        errors=str(verdicts.count(Verdict.UNDECIDED)),
    )
    for check in decision.checks:
        case = SubElement(suite, "testcase", classname="lcabench.gate", name=f"{check.score} {check.rule}")
        if check.verdict == Verdict.FAILED:
            SubElement(case, "failure", message=_measured(check)).text = "\n".join(_cells(check, limit=None))
        elif check.verdict == Verdict.UNDECIDED:
            SubElement(case, "error", message=_measured(check)).text = ADVICE
    root = Element("testsuites")
    root.append(suite)
    return tostring(root, encoding="unicode") + "\n"


def _measured(check: Check) -> str:
    sign = "+" if check.is_change else ""  # unsigned, a gain would read as the size of a drop
    figures = f"{check.value:{sign}.1f} ({check.low:{sign}.1f} to {check.high:{sign}.1f})"
    return ("changed by " if check.is_change else "") + figures + (f". {check.caveat}" if check.caveat else "")


def _cells(check: Check, limit: int | None = SHOWN_CELLS) -> list[str]:
    cells = [f"{cell}: {change:.1f}" for cell, change in check.dropped_cells.items()]
    return cells if limit is None or len(cells) <= limit else [*cells[:limit], f"and {len(cells) - limit} more"]


def _advice(decision: Decision) -> list[str]:
    return [ADVICE] if decision.verdict == Verdict.UNDECIDED else []
