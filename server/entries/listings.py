"""Submissions in any state, newest first."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import JSON, func, select, type_coerce
from sqlalchemy.orm import Session

from lcabench.benchmark.results.document import Status
from lcabench.server.db.accounts import User
from lcabench.server.db.entries import Evaluation
from lcabench.server.entries.access import visible_to
from lcabench.server.entries.details import Name
from lcabench.server.fields import AnyCase, Page, ProfileName, TrackName


class Search(Page):
    name: Name | None = Field(None, description="The exact name.")
    track: TrackName | None = None
    profile: ProfileName | None = None
    status: list[Annotated[Status, AnyCase]] = Field([], description="Any of these.")
    mine: Annotated[bool, AnyCase] = Field(False, description="Only the caller's own.")


class Listed(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: str
    name: str
    track: str
    dataset: str | None = Field(description="The plan's `dataset.label`, which says whether the data was partial.")
    profile: str
    status: Status
    public: bool
    overall: float | None
    created_at: datetime


class Listing(BaseModel):
    total: int = Field(description="Matches on all pages.")
    submissions: list[Listed]


def listing(session: Session, search: Search, user: User | None) -> Listing:
    exact = search.model_dump(include={"name", "track", "profile"}, exclude_none=True)
    conditions = [visible_to(user), ~Evaluation.preview, *(getattr(Evaluation, key) == exact[key] for key in exact)]
    if search.status:
        conditions.append(Evaluation.status.in_(search.status))
    if search.mine:
        conditions.append(Evaluation.owner_id == (user.id if user else None))
    dataset = type_coerce(Evaluation.plan, JSON)["dataset", "label"].as_string().label("dataset")
    columns = (getattr(Evaluation, name) for name in Listed.model_fields if name != dataset.name)
    newest = select(dataset, *columns).where(*conditions).order_by(Evaluation.created_at.desc(), Evaluation.id)
    return Listing(
        total=session.execute(select(func.count()).where(*conditions)).scalar_one(),
        submissions=[
            Listed.model_validate(row) for row in session.execute(newest.limit(search.limit).offset(search.offset))
        ],
    )
