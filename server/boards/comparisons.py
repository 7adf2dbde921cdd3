"""Several entries side by side, each paired with the first."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from lcabench.benchmark.results.document import Scores, Status
from lcabench.benchmark.results.measurements import Measurements
from lcabench.benchmark.results.pairing import pair
from lcabench.benchmark.results.statistics import Difference
from lcabench.server.db.accounts import User
from lcabench.server.db.entries import Evaluation
from lcabench.server.entries import access, outcomes
from lcabench.server.errors import FieldError

MAX_COMPARED = 12


class Compared(BaseModel):
    id: str
    name: str
    track: str
    protocol: str
    profile: str
    status: Status
    scores: Scores
    differences: dict[str, Difference] = Field(description="Its scores minus the first's, on the samples they share.")


class Chosen(NamedTuple):
    evaluation: Evaluation
    measurements: Measurements


def choose(session: Session, ids: Sequence[str], user: User | None) -> list[Chosen]:
    """`ids` may hold comma-separated lists, as in an address typed by hand."""
    distinct = dict.fromkeys(filter(None, (each.strip().lower() for text in ids for each in text.split(","))))
    if not 1 <= len(distinct) <= MAX_COMPARED:
        raise FieldError("id", f"Choose from 1 to {MAX_COMPARED} models to compare.")
    found = [access.get_visible(session, each, user) for each in distinct]
    return [Chosen(evaluation, outcomes.measurements(session, evaluation)) for evaluation in found]


def compare(chosen: Sequence[Chosen]) -> list[Compared]:
    first = chosen[0].measurements
    return [
        Compared(
            **{name: getattr(evaluation, name) for name in ("id", "protocol", "profile", "status")},
            name=evaluation.entry.name,
            track=evaluation.entry.track,
            scores=measurements.scores(),
            differences={} if measurements is first else pair(measurements, first).differences(),
        )
        for evaluation, measurements in chosen
    ]
