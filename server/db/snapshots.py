"""Boards as they stood."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON
from sqlalchemy.orm import Mapped, mapped_column

from lcabench.server.db.base import Base, now


class Snapshot(Base):
    """A board as it stood, for citing. It changes only when a row is withdrawn."""

    __tablename__ = "snapshots"

    id: Mapped[str] = mapped_column(primary_key=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    board: Mapped[dict[str, Any]]
    withdrawn: Mapped[list[dict[str, Any]]] = mapped_column(JSON, server_default="[]")
