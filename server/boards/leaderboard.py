"""Rankings: one for each track and profile, of the public, complete evaluations under today's protocol."""

from bisect import bisect_right
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field
from sqlalchemy import JSON, ColumnElement, and_, func, or_, select, type_coerce
from sqlalchemy.orm import Session, defer, joinedload

from lcabench.benchmark.data.tracks import all_tracks, get_track
from lcabench.benchmark.protocols.family import Audit
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.protocol import OVERALL
from lcabench.benchmark.protocols.registry import DEFAULT_PROTOCOL
from lcabench.benchmark.results.statistics import Estimate, Score
from lcabench.server.db.accounts import User
from lcabench.server.db.entries import Evaluation
from lcabench.server.entries.details import Name
from lcabench.server.entries.origins import Origin
from lcabench.server.fields import AnyCase, Page, ProfileName, TrackName

Column = Literal[
    "overall", "clean", "video", "corruption", "cifar10c", "worst_case", "pgd", "bandits", "audit", "name", "ranked_at"
]


class Selection(BaseModel):
    """Which board, which of its entries, and in what order."""

    track: TrackName = "cifar10"
    profile: ProfileName = DEFAULT_PROTOCOL.default_profile
    search: Annotated[Name, Field(description="Part of a name, an owner or an architecture.")] = ""
    extra_data: Annotated[Literal["any", "yes", "no"], AnyCase] = "any"
    sort: Annotated[Column, AnyCase] = "overall"
    order: Annotated[Literal["desc", "asc"], AnyCase] = "desc"


class PagedSelection(Selection, Page):
    pass


class Entry(BaseModel):
    rank: int = Field(
        description="By overall score on the whole board, whatever the selection. Equal scores share one."
    )
    tied_with: int | None = Field(description="The rank of the next better entry selected, if chance explains the gap.")
    id: str
    name: str
    owner: str
    architecture: str
    extra_data: bool
    audit: Audit | None = Field(description="Required, when a check fired; the `pgd` score is then the audited one.")
    paper_url: str
    code_url: str
    style: int = Field(description="Picks its colour and marker in plots.")
    overall: Estimate
    families: dict[str, Estimate]
    ranked_at: datetime
    origin: Origin | None = Field(None, description="Null unless the entry was imported, rather than measured here.")

    def score(self, name: str) -> Estimate | None:
        return self.overall if name == OVERALL else self.families.get(name)


class Leaderboard(BaseModel):
    track: str
    profile: str
    plan: Plan
    total: int = Field(description="Selected entries on all pages.")
    entries: list[Entry]

    @property
    def score_names(self) -> list[str]:
        plan = self.plan
        shown = (each for each in plan.rules.families if each.on_board and (each.audit or each.name in plan.hashes))
        return [OVERALL, *(family.name for family in shown)]


def leaderboard(session: Session, selection: Selection, limit: int | None = None, offset: int = 0) -> Leaderboard:
    plan = Plan.of(get_track(selection.track), selection.profile)
    board = _board(plan, selection.profile)
    selected = and_(board, *_filters(selection))
    lead = min(offset, 1)  # the page's first entry may be tied with the last of the page before
    ids = select(Evaluation.id).where(selected).order_by(*_order(selection))
    page = session.scalars(ids.limit(limit and limit + lead).offset(offset - lead)).all()
    rows = select(Evaluation).where(Evaluation.id.in_(page) if limit else selected)
    options = (joinedload(Evaluation.owner), defer(Evaluation.inspection), defer(Evaluation.plan))
    found = {row.id: row for row in session.scalars(rows.options(*options)) if row.overall is not None}
    listed = [found[each] for each in page if each in found]  # one may have left the board between the queries

    ranks = _ranks(session, board, listed)
    ties = _ties(plan, listed, ranks)
    return Leaderboard(
        track=plan.track,
        profile=selection.profile,
        plan=plan,
        total=session.execute(select(func.count()).where(selected)).scalar_one(),
        entries=[_entry(row, ranks[row.id], ties.get(row.id)) for row in listed[lead:]],
    )


def occupied(session: Session) -> list[tuple[str, str]]:
    """The (track, profile) of each board that ranks something, with each track's largest profile first."""
    boards = {
        (track.name, profile): select(Evaluation.id).where(_board(Plan.of(track, profile), profile)).exists()
        for track in all_tracks().values()
        for profile in reversed(list(DEFAULT_PROTOCOL.profiles))
    }
    return [board for board, used in zip(boards, session.execute(select(*boards.values())).one(), strict=True) if used]


def _board(plan: Plan, profile: str) -> ColumnElement[bool]:
    return and_(
        Evaluation.track == plan.track,
        Evaluation.profile == profile,
        Evaluation.protocol_hash == plan.protocol_hash,
        Evaluation.public,
        Evaluation.overall.is_not(None),
    )


def _filters(selection: Selection) -> list[ColumnElement[bool]]:
    filters = [] if selection.extra_data == "any" else [Evaluation.extra_data == (selection.extra_data == "yes")]
    for word in selection.search.split():
        owners = select(User.id).where(User.name.icontains(word, autoescape=True))
        texts = (column.icontains(word, autoescape=True) for column in (Evaluation.name, Evaluation.architecture))
        filters.append(or_(*texts, Evaluation.owner_id.in_(owners)))
    return filters


def _order(selection: Selection) -> list[ColumnElement[Any]]:
    derived: dict[str, ColumnElement[Any]] = {
        "name": func.lower(Evaluation.name),
        **{
            name: type_coerce(Evaluation.summary, JSON)["families", name, "accuracy"].as_float()
            for name in ("video", "worst_case")
        },
    }
    keys = [
        derived[selection.sort] if selection.sort in derived else getattr(Evaluation, selection.sort),
        Evaluation.ranked_at,
        Evaluation.id,
    ]
    first, *rest = (key.desc() if selection.order == "desc" else key.asc() for key in keys)
    return [first if selection.sort == "overall" else first.nulls_last(), *rest]


def _ranks(session: Session, board: ColumnElement[bool], listed: list[Evaluation]) -> dict[str, int]:
    scores = {row.id: row.overall or 0 for row in listed}
    above = select(Evaluation.overall).where(board, Evaluation.overall > min(scores.values(), default=1))
    better: Sequence[Any] = session.connection().scalars(above.order_by(Evaluation.overall)).all()
    return {each: 1 + len(better) - bisect_right(better, score) for each, score in scores.items()}


def _ties(plan: Plan, listed: list[Evaluation], ranks: dict[str, int]) -> dict[str, int]:
    ties = {}
    for better, worse in pairwise(sorted(listed, key=lambda row: ranks[row.id])):
        first, second = (Score.unpack(row.sample_scores or b"") for row in (better, worse))
        if not first.minus(second).significant:
            ties[worse.id] = ranks[better.id]
    return ties


def _entry(row: Evaluation, rank: int, tied_with: int | None) -> Entry:
    assert row.summary is not None
    as_stored = ("id", "name", "architecture", "extra_data", "paper_url", "code_url", "style", "ranked_at", "origin")
    return Entry(
        rank=rank,
        tied_with=tied_with,
        owner=row.owner.name,
        audit=row.audited,
        overall=row.summary.overall,
        families=row.summary.families,
        **{name: getattr(row, name) for name in as_stored},
    )
