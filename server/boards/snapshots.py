"""Dated copies of a board, which a paper can cite."""

import hashlib
from datetime import datetime

from pydantic import BaseModel
from sqlalchemy.orm import Session

from lcabench.server.boards.leaderboard import Leaderboard, Selection, leaderboard
from lcabench.server.db.base import now
from lcabench.server.db.snapshots import Snapshot
from lcabench.server.errors import NotFoundError


class DatedBoard(BaseModel):
    id: str
    created_at: datetime
    board: Leaderboard


def take(session: Session, track: str, profile: str) -> DatedBoard:
    """An unchanged board gives the same snapshot all day."""
    board = leaderboard(session, Selection(track=track, profile=profile))
    snapshot_id = f"{now():%Y-%m-%d}-{hashlib.sha256(board.model_dump_json().encode()).hexdigest()[:10]}"
    session.merge(Snapshot(id=snapshot_id, board=board.model_dump(mode="json")))
    session.commit()
    return get(session, snapshot_id)


def get(session: Session, snapshot_id: str) -> DatedBoard:
    if snapshot_id.isprintable() and (snapshot := session.get(Snapshot, snapshot_id)):
        return DatedBoard.model_validate(snapshot, from_attributes=True)
    raise NotFoundError("There is no such snapshot.")
