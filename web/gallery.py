"""What a model saw, laid out as a strip of pictures for each condition."""

import base64
from collections.abc import Sequence
from typing import NamedTuple

from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.results.kept_images import KeptImage, kept_images_at


class Picture(NamedTuple):
    level: str
    png: str
    truth: str
    answer: str


def gallery(plan: Plan, kept_images: Sequence[KeptImage]) -> dict[str, dict[str, list[Picture]]]:
    """By the titles of family and condition."""
    track = plan.about
    strips: dict[str, dict[str, list[Picture]]] = {}
    for family in plan.families:
        for cell in family.cells:
            condition = family.condition_of(cell)
            for image in kept_images_at(family, cell, kept_images)[:1]:
                picture = Picture(
                    level=f"{condition.parameter} {condition.label(cell.severity)}" if condition else "unchanged",
                    png=base64.b64encode(image.picture(track.shape)).decode(),
                    truth=track.classes[image.label],
                    answer=track.classes[image.answer],
                )
                by_condition = strips.setdefault(plan.title(family.name), {})
                by_condition.setdefault((condition or family).title, []).append(picture)
    return strips
