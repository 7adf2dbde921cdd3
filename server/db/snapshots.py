"""Boards as they stood."""

from datetime import datetime
from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from lcabench.server.db.base import Base, now


class Snapshot(Base):
    """A board as it stood, for citing. It never changes."""

    __tablename__ = "snapshots"

    id: Mapped[str] = mapped_column(primary_key=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    board: Mapped[dict[str, Any]]
