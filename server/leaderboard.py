"""Rankings: one for each track and profile, of the complete evaluations under today's protocol."""

from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, and_, func, or_, select
from sqlalchemy.orm import Session, joinedload

from lcabench.benchmark.data.tracks import TRACKS, Track
from lcabench.benchmark.plan import Plan
from lcabench.benchmark.protocol import DEFAULT_PROFILE
from lcabench.benchmark.statistics import Estimate
from lcabench.server.evaluations import ACTIVE
from lcabench.server.tables import Evaluation

PAGE_SIZE = 50


class Entry(BaseModel):
    rank: int = Field(description="Equal scores share a rank.")
    id: str
    name: str
    owner: str
    architecture: str
    overall: Estimate
    families: dict[str, Estimate]
    finished_at: datetime


class Leaderboard(BaseModel):
    track: str
    profile: str
    plan: Plan
    total: int = Field(description="Ranked entries on all pages.")
    entries: list[Entry]


def leaderboard(session: Session, track: Track, profile: str, limit: int = PAGE_SIZE, offset: int = 0) -> Leaderboard:
    plan = Plan.of(track, profile)
    ranked = and_(_ranked(plan), Evaluation.profile == profile)
    order = (Evaluation.score.desc(), Evaluation.created_at, Evaluation.id)
    page = select(Evaluation).where(ranked).order_by(*order).limit(limit).offset(offset)
    entries: list[Entry] = []
    for position, evaluation in enumerate(session.scalars(page.options(joinedload(Evaluation.owner))), offset + 1):
        if not entries:  # a tie may reach back to an earlier page
            rank = 1 + _count(session, ranked, Evaluation.score > evaluation.score)
        elif entries[-1].overall.accuracy != evaluation.score:
            rank = position
        entries.append(_entry(evaluation, rank))
    return Leaderboard(track=track.name, profile=profile, plan=plan, total=_count(session, ranked), entries=entries)


def sizes(session: Session) -> dict[tuple[str, str], int]:
    """How many entries each (track, profile) ranks."""
    ranked = or_(*(_ranked(Plan.of(track, DEFAULT_PROFILE)) for track in TRACKS.values()))
    board = (Evaluation.track, Evaluation.profile)
    counts = session.execute(select(*board, func.count()).where(ranked).group_by(*board))
    return {(track, profile): count for track, profile, count in counts}


def under_way(session: Session, *conditions: ColumnElement[bool]) -> list[Evaluation]:
    """The newest evaluations that are queued or running."""
    active = select(Evaluation).where(ACTIVE, ~Evaluation.preview, *conditions)
    return list(session.scalars(active.order_by(Evaluation.created_at.desc()).limit(10)))


def _ranked(plan: Plan) -> ColumnElement[bool]:
    current = Evaluation.protocol_hash == plan.protocol_hash
    return and_(Evaluation.track == plan.track, current, Evaluation.score.is_not(None))


def _count(session: Session, *conditions: ColumnElement[bool]) -> int:
    return session.scalar(select(func.count()).select_from(Evaluation).where(*conditions)) or 0


def _entry(evaluation: Evaluation, rank: int) -> Entry:
    assert evaluation.card
    assert evaluation.scores
    return Entry(
        rank=rank,
        id=evaluation.id,
        name=evaluation.name,
        owner=evaluation.owner.name,
        architecture=evaluation.card["architecture"],
        overall=evaluation.scores["overall"],
        families=evaluation.scores["families"],
        finished_at=evaluation.finished_at,
    )
