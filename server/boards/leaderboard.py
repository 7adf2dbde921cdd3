"""Rankings: one for each protocol, track and profile, of the public, complete evaluations under today's hashes."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field, ValidationInfo, field_validator
from sqlalchemy import ColumnElement, Select, and_, asc, desc, exists, func, or_, select
from sqlalchemy.orm import Session, aliased

from lcabench.benchmark.data.tracks import CIFAR10, all_tracks, get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocols.family import Audit
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.protocol import OVERALL
from lcabench.benchmark.protocols.registry import DEFAULT_PROTOCOL, all_protocols, get_protocol
from lcabench.benchmark.results.statistics import Estimate, Score
from lcabench.server.db.accounts import User
from lcabench.server.db.entries import Entry, Evaluation, ScoreRow
from lcabench.server.db.origins import Origin
from lcabench.server.entries.details import Name
from lcabench.server.entries.scores import board_key
from lcabench.server.fields import AnyCase, Page, ProfileName, ProtocolName, TrackName

SORTABLE_FACTS: dict[str, Any] = {"name": func.lower(Entry.name), "ranked_at": Evaluation.ranked_at}
SHOWN_FACTS = (
    *(Entry.name, Entry.architecture, Entry.extra_data, Entry.paper_url, Entry.code_url, Entry.style),
    *(Evaluation.id, Evaluation.entry_id, Evaluation.ranked_at, Evaluation.origin),
    *(Evaluation.audited.label("audit"), User.name.label("owner")),
)


class Board(NamedTuple):
    protocol: str
    track: str
    profile: str

    @property
    def plan(self) -> Plan:
        return Plan.of(get_track(self.track), self.profile, protocol=self.protocol)

    @property
    def key(self) -> str:
        return board_key(self.track, self.profile, self.plan.protocol_hash)


class Selection(BaseModel):
    """Which board, which of its entries, and in what order."""

    protocol: ProtocolName = DEFAULT_PROTOCOL.name
    track: TrackName = CIFAR10.name
    profile: ProfileName = Field("", validate_default=True, description="By default, the protocol's own default.")
    search: Annotated[Name, Field(description="Part of a name, an owner or an architecture.")] = ""
    extra_data: Annotated[Literal["any", "yes", "no"], AnyCase] = "any"
    sort: Annotated[str, AnyCase, Field(description="`overall`, a family, `name` or `ranked_at`.")] = OVERALL
    order: Annotated[Literal["desc", "asc"], AnyCase] = "desc"

    @field_validator("sort")
    @classmethod
    def _sortable(cls, sort: str, info: ValidationInfo) -> str:
        families = get_protocol(info.data.get("protocol")).families
        if sort not in (known := [OVERALL, *(family.name for family in families), *SORTABLE_FACTS]):
            raise InputError(f"Sort by one of {', '.join(known)}.")
        return sort

    @property
    def board(self) -> Board:
        return Board(self.protocol, self.track, self.profile)


class PagedSelection(Selection, Page):
    pass


class BoardRow(BaseModel):
    rank: int = Field(
        description="By overall score on the whole board, whatever the selection. Equal scores share one."
    )
    tied_with: int | None = Field(description="The rank of the next better entry selected, if chance explains the gap.")
    id: str = Field(description="The evaluation's, which `/submissions/{id}` takes.")
    entry_id: str
    name: str
    owner: str
    architecture: str
    extra_data: bool
    audit: Audit | None = Field(description="Required, when a check fired. The audit's wins then lower other scores.")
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
    """It describes its own columns, so that a snapshot reads the same after its protocol has changed."""

    protocol: str
    protocol_hash: str
    track: str
    profile: str
    plan: Plan
    estimand: str = Field(description="What a figure estimates, in one sentence.")
    columns: dict[str, str] = Field(description="The titles of the scores that are shown, by name.")
    overall_of: list[str] = Field(description="The titles of the scores that the overall one is the mean of.")
    total: int = Field(description="Selected entries on all pages.")
    entries: list[BoardRow]

    @property
    def caveats(self) -> list[str]:
        scores = (row.score(name) for row in self.entries for name in self.columns)
        return list(dict.fromkeys(score.caveat for score in scores if score and score.caveat))


def leaderboard(session: Session, selection: Selection, limit: int | None = None, offset: int = 0) -> Leaderboard:
    plan = selection.board.plan
    key, filters = board_key(plan.track, selection.profile, plan.protocol_hash), _filters(selection)
    lead = min(offset, 1)  # the page's first entry may be tied with the last of the page before
    ordered = _ordered(selection, plan, key).where(*filters)
    page = session.scalars(ordered.limit(limit and limit + lead).offset(offset - lead)).all()
    rows = _rows(session, key, page, whole=limit is None)
    counted = select(func.count()).where(_on_board(key), *filters)
    offered = plan.rules.families_on(plan.track, plan.video)
    shown = [each.name for each in offered if each.on_board and (each.audit or each.name in plan.hashes)]
    return Leaderboard(
        **selection.board._asdict(),
        protocol_hash=plan.protocol_hash,
        plan=plan,
        estimand=plan.estimand,
        columns={name: plan.title(name) for name in (OVERALL, *shown)},
        overall_of=overall_of(plan),
        total=session.execute(counted).scalar_one(),
        entries=[rows[each] for each in page[lead:] if each in rows],  # one may have left the board meanwhile
    )


def overall_of(plan: Plan) -> list[str]:
    return [family.title for family in plan.rules.overall if family.runs_on(plan.track, plan.video)]


def all_boards() -> list[Board]:
    """Each track's largest profile comes first."""
    return [
        Board(protocol.name, track, profile)
        for protocol in all_protocols().values()
        for track in all_tracks()
        for profile in reversed(list(protocol.profiles))
    ]


def occupied(session: Session) -> list[Board]:
    """The boards that rank something."""
    boards = all_boards()
    used = session.execute(select(*(exists().where(_on_board(board.key)) for board in boards))).one()
    return [board for board, ranks in zip(boards, used, strict=True) if ranks]


def _on_board(key: str, score: str = OVERALL) -> ColumnElement[bool]:
    return and_(ScoreRow.board == key, ScoreRow.name == score)


def _filters(selection: Selection) -> list[ColumnElement[bool]]:
    """On scores. The entries are searched in one pass of an index, which is far quicker than looking up each."""
    filters = [] if selection.extra_data == "any" else [Entry.extra_data == (selection.extra_data == "yes")]
    for word in selection.search.split():
        owners = select(User.id).where(User.name.icontains(word, autoescape=True))
        texts = (column.icontains(word, autoescape=True) for column in (Entry.name, Entry.architecture))
        filters.append(or_(*texts, Entry.owner_id.in_(owners)))
    matching = select(Evaluation.id).where(Evaluation.entry_id.in_(select(Entry.id).where(*filters)))
    return [ScoreRow.evaluation_id.in_(matching)] if filters else []


def _ordered(selection: Selection, plan: Plan, key: str) -> Select[str]:
    """The evaluations' ids. A score that all of them have is read in its index's order, and any other is looked up."""
    sort, other, ids = selection.sort, aliased(ScoreRow), select(ScoreRow.evaluation_id)
    direction = desc if selection.order == "desc" else asc
    if sort in (OVERALL, *plan.hashes):
        keys = map(direction, (ScoreRow.accuracy, Evaluation.ranked_at, Evaluation.id))
        return ids.join(Evaluation).where(_on_board(key, sort)).order_by(*keys)
    looked_up = select(other.accuracy).where(other.evaluation_id == ScoreRow.evaluation_id, other.name == sort)
    if sort in SORTABLE_FACTS:
        ids = ids.join(Evaluation).join(Entry)
    first = direction(SORTABLE_FACTS.get(sort, looked_up.scalar_subquery())).nulls_last()
    # Equals follow their overall scores, which the index holds, so that no wide row is read for them.
    return ids.where(_on_board(key)).order_by(first, direction(ScoreRow.accuracy), direction(ScoreRow.evaluation_id))


def _rows(session: Session, key: str, ids: Sequence[str], whole: bool) -> dict[str, BoardRow]:
    """By id. A `whole` selection may have more ids than a query can hold."""
    wanted = ScoreRow.board == key if whole else ScoreRow.evaluation_id.in_(ids)
    scores = defaultdict[str, dict[str, Estimate]](dict)
    for each, name, estimate in session.execute(
        select(ScoreRow.evaluation_id, ScoreRow.name, ScoreRow.estimate).where(wanted)
    ):
        scores[each][name] = estimate
    facts = (
        select(*SHOWN_FACTS, Evaluation.packed_overall).select_from(ScoreRow).join(Evaluation).join(Entry).join(User)
    )
    found = {row.id: row for row in session.execute(facts.where(wanted, ScoreRow.name == OVERALL, Entry.public))}
    overall = {each: scores[each].pop(OVERALL) for each in ids if each in found and each in scores}
    ranks = _ranks(session, key, overall)
    ties = _ties({each: Score.unpack(found[each].packed_overall) for each in overall}, ranks)
    return {
        each: BoardRow(
            **found[each]._asdict(), rank=ranks[each], tied_with=ties.get(each), overall=score, families=scores[each]
        )
        for each, score in overall.items()
    }


def _ranks(session: Session, key: str, overall: dict[str, Estimate]) -> dict[str, int]:
    lowest = min((score.accuracy for score in overall.values()), default=1)
    above = select(ScoreRow.accuracy).where(_on_board(key), ScoreRow.accuracy > lowest).order_by(ScoreRow.accuracy)
    better = session.connection().scalars(above).all()
    return {each: 1 + len(better) - bisect_right(better, score.accuracy) for each, score in overall.items()}


def _ties(scores: dict[str, Score], ranks: dict[str, int]) -> dict[str, int]:
    neighbours = pairwise(sorted(scores, key=ranks.__getitem__))
    return {worse: ranks[better] for better, worse in neighbours if not scores[better].minus(scores[worse]).significant}
