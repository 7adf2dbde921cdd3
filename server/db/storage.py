"""What the database knows of its storage."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from lcabench.server.db.base import Base


class Installation(Base):
    """One row, whose id the storage carries too."""

    __tablename__ = "installation"

    id: Mapped[str] = mapped_column(primary_key=True)
    paired: Mapped[bool]  # whether a storage has been marked with the id


class StoredFile(Base):
    """A file that was written for this database. No other file is ever deleted."""

    __tablename__ = "stored_files"

    name: Mapped[str] = mapped_column(primary_key=True)
    given_up_at: Mapped[datetime | None]  # since when no entry has needed it
