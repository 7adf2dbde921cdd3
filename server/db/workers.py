"""The workers that are running."""

from sqlalchemy.orm import Mapped, mapped_column

from lcabench.server.db.base import Base


class WorkerRow(Base):
    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    busy: Mapped[bool]
    device: Mapped[str]
    hashes: Mapped[str]  # of the jobs that its data lets it do, with spaces between
    alive_until: Mapped[float]
