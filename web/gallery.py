"""What a model saw, laid out as a strip of pictures for each condition."""

import base64
from collections.abc import Sequence
from typing import NamedTuple

from lcabench.benchmark.exhibits import Exhibit, exhibits_at
from lcabench.benchmark.plan import Plan
from lcabench.benchmark.protocol import score_title


class Picture(NamedTuple):
    level: str
    png: str
    truth: str
    answer: str


def gallery(plan: Plan, exhibits: Sequence[Exhibit]) -> dict[str, dict[str, list[Picture]]]:
    """By the titles of family and condition."""
    track = plan.about
    strips: dict[str, dict[str, list[Picture]]] = {}
    for family in plan.families:
        conditions = {condition.name: condition for condition in family.conditions}
        for cell in family.cells:
            condition = conditions.get(cell.condition)
            for exhibit in exhibits_at(cell, exhibits)[:1]:
                picture = Picture(
                    level=f"{condition.parameter} {condition.label(cell.severity)}" if condition else "unchanged",
                    png=base64.b64encode(exhibit.picture(track.shape)).decode(),
                    truth=track.classes[exhibit.label],
                    answer=track.classes[exhibit.answer],
                )
                by_condition = strips.setdefault(score_title(family.name, plan.cifar10c), {})
                by_condition.setdefault((condition or family).title, []).append(picture)
    return strips
