"""Dated copies of a board, which a paper can cite."""

import hashlib
import json
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Text, cast, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from lcabench.server.boards.leaderboard import BoardRow, Leaderboard, Selection, leaderboard
from lcabench.server.db.accounts import User
from lcabench.server.db.base import now
from lcabench.server.db.snapshots import Snapshot
from lcabench.server.errors import ForbiddenError, NotFoundError


class Withdrawal(BaseModel):
    """All that remains of a withdrawn row."""

    rank: int
    by: Literal["owner", "administrator"]
    at: datetime


class DatedBoard(BaseModel):
    id: str
    created_at: datetime
    board: Leaderboard
    withdrawn: list[Withdrawal] = Field(description="One for each row that is no longer among the board's entries.")


class Appearance(BaseModel):
    snapshot_id: str
    entry_id: str
    name: str


def take(session: Session, selection: Selection) -> DatedBoard:
    """An unchanged board gives the same snapshot all day, and what was withdrawn from it stays so."""
    board = leaderboard(session, selection)
    snapshot_id = f"{now():%Y-%m-%d}-{hashlib.sha256(board.model_dump_json().encode()).hexdigest()[:10]}"
    session.add(Snapshot(id=snapshot_id, board=board.model_dump(mode="json")))
    try:
        session.commit()
    except IntegrityError:  # it has been taken already
        session.rollback()
    return get(session, snapshot_id)


def get(session: Session, snapshot_id: str) -> DatedBoard:
    if snapshot_id.isprintable() and (snapshot := session.get(Snapshot, snapshot_id)):
        return DatedBoard.model_validate(snapshot, from_attributes=True)
    raise NotFoundError("There is no such snapshot.")


def appearances(session: Session, user: User) -> list[Appearance]:
    """The user's rows in all snapshots, newest first."""
    candidates = select(Snapshot.id, Snapshot.board).where(_mentions(user.name)).order_by(Snapshot.created_at.desc())
    return [
        Appearance(snapshot_id=snapshot_id, entry_id=row["entry_id"], name=row["name"])
        for snapshot_id, board in session.execute(candidates.execution_options(yield_per=10))
        for row in board["entries"]
        if row["owner"] == user.name
    ]


def may_withdraw(user: User | None, entry: BoardRow) -> bool:
    """The entry itself may be gone, but a user's name is theirs for good."""
    return user is not None and (user.admin or user.name == entry.owner)


def withdraw(session: Session, snapshot_id: str, entry_id: str, user: User, *, everywhere: bool) -> None:
    """Erase an entry's row from one snapshot, or from all of them, and leave a mark. Its evaluation's id serves too."""
    entries = {key: row for row in get(session, snapshot_id).board.entries for key in (row.entry_id, row.id)}
    if not (entry := entries.get(entry_id.strip().lower())):
        raise NotFoundError("The snapshot has no such entry. It may have been withdrawn already.")
    if not may_withdraw(user, entry):
        raise ForbiddenError("Only an entry's owner, or an administrator, can withdraw it.")
    chosen = _mentions(entry.entry_id) if everywhere else Snapshot.id == snapshot_id
    for each in session.scalars(select(Snapshot.id).where(chosen).order_by(Snapshot.id)).all():
        _erase(_lock(session, each), entry, user)


def _erase(snapshot: Snapshot, entry: BoardRow, user: User) -> None:
    rows = snapshot.board["entries"]
    marks = [
        Withdrawal(rank=row["rank"], by="owner" if user.name == entry.owner else "administrator", at=now())
        for row in rows
        if row["entry_id"] == entry.entry_id
    ]
    snapshot.board = snapshot.board | {"entries": [row for row in rows if row["entry_id"] != entry.entry_id]}
    snapshot.withdrawn = [*snapshot.withdrawn, *(mark.model_dump(mode="json") for mark in marks)]


def _lock(session: Session, snapshot_id: str) -> Snapshot:
    """Otherwise one of two simultaneous withdrawals would put the other's row back."""
    touch = update(Snapshot).filter_by(id=snapshot_id).values(created_at=Snapshot.created_at)
    return session.scalars(touch.returning(Snapshot).execution_options(populate_existing=True)).one()


def _mentions(text: str) -> ColumnElement[bool]:
    return cast(Snapshot.board, Text).contains(json.dumps(text), autoescape=True)
