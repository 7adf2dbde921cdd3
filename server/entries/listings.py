"""Submissions in any state, newest first."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import JSON, func, select, type_coerce
from sqlalchemy.orm import Session

from lcabench.benchmark.results.document import Status
from lcabench.server.db.accounts import User
from lcabench.server.db.entries import Entry, Evaluation
from lcabench.server.entries import scores
from lcabench.server.entries.access import visible_to
from lcabench.server.entries.details import Name
from lcabench.server.fields import AnyCase, AnyProfileName, Page, ProtocolName, TrackName

COLUMNS = (
    *(Evaluation.id, Evaluation.entry_id, Evaluation.protocol, Evaluation.profile, Evaluation.status),
    *(Evaluation.created_at, Entry.name, Entry.track, Entry.public),
    type_coerce(Evaluation.plan, JSON)["dataset", "label"].as_string().label("dataset"),
    scores.overall().label("overall"),
)


class SubmissionQuery(Page):
    name: Name | None = Field(
        None,
        description="The exact name. The entry that was sent last then comes first, with its oldest evaluation first.",
    )
    track: TrackName | None = None
    protocol: ProtocolName | None = None
    profile: AnyProfileName | None = None
    status: list[Annotated[Status, AnyCase]] = Field([], description="Any of these.")
    mine: Annotated[bool, AnyCase] = Field(False, description="Only the caller's own.")


class Listed(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: str
    entry_id: str
    name: str
    track: str
    dataset: str | None = Field(description="The plan's `dataset.label`, which says whether the data was partial.")
    protocol: str
    profile: str
    status: Status
    public: bool
    overall: float | None
    created_at: datetime


class SubmissionList(BaseModel):
    total: int = Field(description="Matches on all pages.")
    submissions: list[Listed]


def listing(session: Session, search: SubmissionQuery, user: User | None) -> SubmissionList:
    exact = {
        Entry.name: search.name,
        Entry.track: search.track,
        Evaluation.protocol: search.protocol,
        Evaluation.profile: search.profile,
    }
    conditions = [
        visible_to(user),
        ~Entry.preview,
        *(key == value for key, value in exact.items() if value is not None),
    ]
    if search.status:
        conditions.append(Evaluation.status.in_(search.status))
    if search.mine:
        conditions.append(Entry.owner_id == (user.id if user else None))
    # Extending an old entry must not make it the latest of its name, which a gate takes as its baseline.
    by_entry = (Entry.created_at.desc(), Entry.id, Evaluation.created_at)
    order = (Evaluation.created_at.desc(),) if search.name is None else by_entry
    matches = select(*COLUMNS).join_from(Evaluation, Entry).where(*conditions)
    newest = matches.order_by(*order, Evaluation.id)
    return SubmissionList(
        total=session.execute(matches.with_only_columns(func.count())).scalar_one(),
        submissions=[
            Listed.model_validate(row) for row in session.execute(newest.limit(search.limit).offset(search.offset))
        ],
    )
