"""Plotly figures, as the plain JSON that plotly.js draws."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

import numpy as np

from lcabench.benchmark.protocols.family import STANDING, UNMEASURED, Cell, Condition, Family
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.results.document import Scores
from lcabench.benchmark.results.measurements import Measurements
from lcabench.benchmark.results.statistics import Estimate
from lcabench.server.boards.leaderboard import Leaderboard
from lcabench.server.db.entries import Evaluation
from lcabench.web.palette import CAVEAT_MARK, style_of

LABEL_LENGTH = 40
MAX_BANDS = 5  # more would hide the lines; the intervals still show on hovering
MAX_NAMED = 16  # in a legend
QUERY_STEP = 10
PALE = "26"  # a band's opacity, in hexadecimal
ACCURACY_AXIS = {"title": {"text": "Accuracy (%)"}, "range": [-3, 103]}

Trace = dict[str, Any]


@dataclass(frozen=True)
class Figure:
    key: str
    title: str
    data: list[Trace]
    layout: dict[str, Any]
    caveats: dict[str, list[str]] = field(default_factory=dict)  # for each, the names of the models that it is about


@dataclass(frozen=True)
class Section:
    title: str
    figures: list[Figure] = field(default_factory=list)


@dataclass(frozen=True)
class Series:
    evaluation: Evaluation
    measurements: Measurements
    scores: Scores

    def caveat(self, family: str) -> str | None:
        return score.caveat if (score := self.scores.families.get(family)) else None


def sections(models: Sequence[Series]) -> list[Section]:
    """Every figure for these models, which share a track."""
    plan = models[0].measurements.plan
    families = plan.rules.families_on(plan.track, plan.video)
    having = {each: [model for model in models if each.name in model.measurements.plan.hashes] for each in families}
    measured = [family for family in families if having[family] and family.conditions]
    found = [
        Section(plan.title(family.name), [curve(having[family], family, each) for each in family.conditions])
        for family in measured
    ]
    found += [
        Section(f"{family.title}, by queries", [against_queries(having[family], family, each) for each in family.cells])
        for family in measured
        if family.queries
    ]
    if grids := [family for family in measured if family.on_board and not family.attack]:
        largest = max(grids, key=lambda family: len(family.cells))
        found.append(Section(f"{plan.title(largest.name)}, by severity", [heatmap(model, largest) for model in models]))
    drawn = [Section(section.title, [figure for figure in section.figures if figure.data]) for section in found]
    return [section for section in drawn if section.figures]


def curve(models: Sequence[Series], family: Family, condition: Condition) -> Figure:
    """Accuracy against severity, from the clean samples on, with a band for the interval."""
    bands, lines = [], []
    for model in models:
        if not (levels := model.scores.curves.get(family.name, {}).get(condition.name)):
            continue
        clean = model.scores.families.get(_unperturbed(model.measurements.plan))
        points = [clean, *levels] if clean else levels
        severities = list(range(len(levels) + 1))[-len(points) :]
        edge = [100 * point.high for point in points] + [100 * point.low for point in reversed(points)]
        band = {"x": severities + severities[::-1], "y": edge, "fill": "toself", "mode": "none", "hoverinfo": "skip"}
        bands.append(
            band | {"fillcolor": f"{style_of(model.evaluation.entry.style).colour}{PALE}", "showlegend": False}
        )
        lines.append(_line(model, family, severities, points))
    labels = ["clean", *(f"{level:g}" for level in condition.levels)]
    unit = condition.parameter.capitalize() + (f" (/{condition.denominator})" if condition.denominator > 1 else "")
    axis = {"title": {"text": unit}, "tickvals": list(range(len(labels))), "ticktext": labels}
    layout = {"xaxis": axis, "yaxis": ACCURACY_AXIS}
    traces = bands + lines if len(bands) <= MAX_BANDS else lines
    key = f"{family.name}-{condition.name}-{len(condition.levels)}"
    return Figure(key, condition.title, traces, layout, _caveats(models, family))


def against_queries(models: Sequence[Series], family: Family, cell: Cell) -> Figure:
    assert family.queries is not None
    queries, column, lines = np.arange(0, family.queries + 1, QUERY_STEP), family.cells.index(cell), []
    for model in models:
        inspection, outcomes = model.evaluation.entry.inspection, model.measurements.outcomes[family.name][..., column]
        # A randomised model is judged only after the last query, so it has no such curve.
        if inspection and not inspection.randomised and (measured := outcomes != UNMEASURED).any():
            standing = [(outcomes == STANDING) | (outcomes > budget) for budget in queries]
            points = [model.measurements.estimate(np.where(measured, each, np.nan), family.name) for each in standing]
            lines.append(_line(model, family, queries.tolist(), list(filter(None, points))) | {"mode": "lines"})
    layout = {"xaxis": {"title": {"text": "Queries"}}, "yaxis": ACCURACY_AXIS}
    key = f"{family.name}-queries-{column + 1}"
    return Figure(key, family.title_of(cell), lines, layout, _caveats(models, family))


def heatmap(model: Series, family: Family) -> Figure:
    curves = model.scores.curves.get(family.name, {})
    cells = {
        "type": "heatmap",
        "x": list(range(1, max(len(each.levels) for each in family.conditions) + 1)),
        "y": [condition.title for condition in family.conditions],
        "z": [[100 * point.accuracy for point in points] for points in curves.values()],
        "zmin": 0,
        "zmax": 100,
        "colorscale": "Cividis",
        "showscale": False,
        "texttemplate": "%{z:.0f}",
        "hovertemplate": "%{y}, severity %{x}: %{z:.1f}%<extra></extra>",
    }
    layout = {
        "xaxis": {"title": {"text": "Severity"}, "dtick": 1, "showgrid": False},
        "yaxis": {"autorange": "reversed", "dtick": 1, "showgrid": False},
    }
    return Figure(
        f"heatmap-{model.evaluation.id}",
        model.evaluation.entry.name,
        [cells] if curves else [],
        layout,
        _caveats([model], family),
    )


def clean_against_robust(board: Leaderboard) -> Figure | None:
    if not (unperturbed := _unperturbed(board.plan)):
        return None
    dots = []
    for entry in board.entries:
        clean, style = entry.families[unperturbed], style_of(entry.style)
        dots.append(
            {
                "name": _label(entry.name),
                "mode": "markers",
                "x": [100 * clean.accuracy],
                "y": [100 * entry.overall.accuracy],
                "error_x": _error_bar(clean),
                "error_y": _error_bar(entry.overall),
                "marker": {"color": style.colour, "symbol": style.marker, "size": 11},
                "hovertemplate": "%{fullData.name}<br>clean %{x:.1f}%, overall %{y:.1f}%<extra></extra>",
            }
        )
    layout: dict[str, Any] = {
        "xaxis": {"title": {"text": "Clean accuracy (%)"}},
        "yaxis": {"title": {"text": "Overall score (%)"}},
    }
    layout |= {"showlegend": len(dots) <= MAX_NAMED}
    return Figure("clean-robust", "Clean against robust accuracy", dots, layout)


def _unperturbed(plan: Plan) -> str:
    """The name of the family that measures clean accuracy, which is the one that can survey; or an empty one."""
    return next((family.name for family in plan.families if family.survey), "")


def _caveats(models: Sequence[Series], family: Family) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for model in models:
        if caveat := model.caveat(family.name):
            found.setdefault(caveat, []).append(model.evaluation.entry.name)
    return found


def _line(model: Series, family: Family, x: list[int], points: Sequence[Estimate]) -> Trace:
    entry = model.evaluation.entry
    style = style_of(entry.style)
    return {
        "name": _label(entry.name) + (f" {CAVEAT_MARK}" if model.caveat(family.name) else ""),
        "mode": "lines+markers",
        "x": x,
        "y": [100 * point.accuracy for point in points],
        "customdata": [
            "exact" if each.low == each.high else f"{100 * each.low:.1f} to {100 * each.high:.1f}" for each in points
        ],
        "line": {"color": style.colour, "dash": style.dash, "width": 2},
        "marker": {"symbol": style.marker, "size": 7},
        "hovertemplate": "%{fullData.name}<br>%{y:.1f}% (%{customdata})<extra></extra>",
    }


def _error_bar(score: Estimate) -> dict[str, Any]:
    above, below = 100 * (score.high - score.accuracy), 100 * (score.accuracy - score.low)
    return {"array": [above], "arrayminus": [below], "thickness": 1, "width": 0}


def _label(name: str) -> str:
    """Plotly reads some HTML in names."""
    return escape(name if len(name) <= LABEL_LENGTH else name[: LABEL_LENGTH - 1] + "…", quote=False)
