"""Results as files for other programs. In each format, users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape

import numpy as np

from lcabench.benchmark.protocols.family import STANDING, UNMEASURED, Family
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.results.document import Row
from lcabench.benchmark.results.kept_images import KeptImage, kept_images_at
from lcabench.benchmark.results.measurements import Measurements
from lcabench.benchmark.results.statistics import Estimate
from lcabench.server.boards.leaderboard import BoardRow, Leaderboard

FORMULA_STARTS = ("=", "+", "-", "@")
LATEX_WORDS = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}
BADGE_LETTER_WIDTH = 6.5
BADGE_PADDING = 12


def board_csv(board: Leaderboard) -> str:
    facts = ("rank", "id", "name", "owner", "architecture", "extra_data", "paper_url", "code_url")
    may_warn = {family.name for family in board.plan.rules.families if family.caveat}
    figures = [
        (name, part)
        for name in board.columns
        for part in ("accuracy", "low", "high", "caveat")
        if part != "caveat" or name in may_warn
    ]
    header = [
        *facts,
        *(name if part == "accuracy" else f"{name}_{part}" for name, part in figures),
        *("audit_cause", "cifar10c_source", "origin", "dataset"),
    ]
    rows = (
        [
            *(_inert(getattr(entry, fact)) for fact in facts),
            *(getattr(entry.score(name), part, None) for name, part in figures),
            *(entry.audit, board.plan.cifar10c, entry.origin and entry.origin.label, board.plan.about.label),
        ]
        for entry in board.entries
    )
    return _csv(header, rows)


def board_latex(board: Leaderboard) -> str:
    rows = [
        [str(entry.rank), _latex(_marked(entry)), *(_latex_score(entry.score(name)) for name in board.columns)]
        for entry in board.entries
    ]
    notes = [_latex(board.plan.dataset.label)] if board.plan.dataset else []
    notes += [rf"\dag{{}} {_latex(caveat)}" for caveat in board.caveats]
    return "\n".join(
        [
            f"% lcabench, {board.plan.about.label}, {board.profile} profile, "
            f"protocol {board.protocol} {board.protocol_hash}.",
            f"% {board.estimand} Overall is the mean of {', '.join(board.overall_of)}.",
            r"% A figure that is not exact has the ends of its 95% interval. Needs \usepackage{booktabs}.",
            rf"\begin{{tabular}}{{rl{'r' * len(board.columns)}}}",
            r"\toprule",
            " & ".join(["Rank", "Model", *map(_latex, board.columns.values())]) + r" \\",
            r"\midrule",
            *(" & ".join(row) + r" \\" for row in rows),
            r"\bottomrule",
            *(rf"\multicolumn{{{2 + len(board.columns)}}}{{l}}{{{note}}} \\" for note in notes),
            "\\end{tabular}\n",
        ]
    )


def results_csv(measurements: Measurements) -> str:
    return _csv(list(Row.model_fields), (row.model_dump().values() for row in measurements.rows()))


def outcomes_csv(measurements: Measurements) -> str:
    """One line for each sample and cell. `effort` is the step or query at which an attack won.

    Where a family draws videos, a sample is a video's number, and has no label.
    """
    rows = (row for family in measurements.plan.families for row in _outcome_rows(measurements, family))
    return _csv(["family", "condition", "severity", "value", "seed", "sample", "label", "correct", "effort"], rows)


def _outcome_rows(measurements: Measurements, family: Family) -> Iterator[tuple[object, ...]]:
    plan, table = measurements.plan, measurements.outcomes[family.name]
    samples, labels = plan.drawn(family.name).tolist(), measurements.labels.tolist()
    for cell, columns in zip(family.cells, np.moveaxis(table, 2, 0).tolist(), strict=True):
        for line, seed in enumerate(plan.seeds):
            for position, outcome in enumerate(columns[line]):
                if outcome != UNMEASURED:
                    label, stood = "" if family.only_video else labels[line][position], outcome == STANDING
                    yield *cell, seed, samples[line][position], label, int(stood), "" if stood else outcome


def adversarial_npz(plan: Plan, kept_images: Sequence[KeptImage]) -> bytes:
    """For each radius, a few images within it that the model misclassifies."""
    exact = [image for image in kept_images if image.exact]
    listed = [
        (cell, image)
        for family in plan.families
        if family.attack
        for cell in family.cells
        for image in kept_images_at(family, cell, exact)
    ]
    file, track = io.BytesIO(), plan.about
    np.savez_compressed(
        file,
        pixels=np.array([image.pixels(track.shape) for _, image in listed], np.float32).reshape(-1, *track.shape),
        attack=np.array([cell.family for cell, _ in listed], str),
        norm=np.array([cell.condition for cell, _ in listed], str),
        radius=np.array([cell.value for cell, _ in listed], float),
        sample=np.array([image.sample for _, image in listed], int),
        label=np.array([image.label for _, image in listed], int),
        answer=np.array([image.answer for _, image in listed], int),
        noise_seed=np.array([image.noise_seed for _, image in listed], np.int64),
    )
    return file.getvalue()


def badge(label: str, value: str, ranked: bool) -> str:
    left, right = (round(BADGE_LETTER_WIDTH * len(text)) + BADGE_PADDING for text in (label, value))
    label, value = escape(label), escape(value)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + right}" height="20" role="img">'
        f"<title>{label}: {value}</title>"
        f'<rect width="{left + right}" height="20" rx="3" fill="{"#0072b2" if ranked else "#767676"}"/>'
        f'<rect width="{left}" height="20" rx="3" fill="#444"/>'
        '<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11" text-anchor="middle">'
        f'<text x="{left / 2}" y="14">{label}</text><text x="{left + right / 2}" y="14">{value}</text></g></svg>'
    )


def _marked(entry: BoardRow) -> str:
    return f"{entry.name} ({entry.origin.label})" if entry.origin else entry.name


def _csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    writer.writerows(rows)
    return text.getvalue()


def _inert(value: object) -> object:
    """Spreadsheets run a cell that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


def _latex(text: str) -> str:
    def escaped(match: re.Match[str]) -> str:
        return rf"\{LATEX_WORDS[match[0]]}{{}}" if match[0] in LATEX_WORDS else rf"\{match[0]}"

    return re.sub(r"[\\~^<>|&%$#_{}]", escaped, text)


def _latex_score(score: Estimate | None) -> str:
    if score is None:
        return "--"
    interval = "" if score.low == score.high else f"_{{{100 * score.low:.1f}}}^{{{100 * score.high:.1f}}}"
    return f"${100 * score.accuracy:.1f}{interval}$" + (r"\dag{}" if score.caveat else "")
