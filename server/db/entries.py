"""Entries, their evaluations, and those evaluations' jobs, outcomes and scores."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import BigInteger, ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.shards import Shard
from lcabench.benchmark.results.document import Inspection, Status
from lcabench.benchmark.results.statistics import Estimate
from lcabench.server.db.accounts import User
from lcabench.server.db.base import Base, Document, now
from lcabench.server.db.origins import Origin

INSPECTION = "inspection"  # in place of a family, for the job that reads the upload


class Entry(Base):
    """A model, with its name, its weights and who may see them."""

    __tablename__ = "entries"
    __table_args__ = (
        # Holds all that a board filters by, so that a large one reads no wide row that it does not show.
        Index("ix_entries_board", "id", "extra_data", "name", "architecture", "owner_id"),
        Index(None, "owner_id", "model_hash"),
    )

    # As submitted
    id: Mapped[str] = mapped_column(primary_key=True)  # its first evaluation's
    owner_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    name: Mapped[str]
    track: Mapped[str]
    settings: Mapped[dict[str, Any]]
    public: Mapped[bool]
    share_weights: Mapped[bool]
    extra_data: Mapped[bool]
    paper_url: Mapped[str]
    code_url: Mapped[str]
    notes: Mapped[str]
    preview: Mapped[bool]  # inspected for the upload form, and never run or listed
    style: Mapped[int] = mapped_column(index=True)  # picks its colour and marker in every plot
    file_name: Mapped[str]
    file_sha256: Mapped[str] = mapped_column(index=True)
    companion_sha256: Mapped[str | None]
    file_bytes: Mapped[int] = mapped_column(BigInteger)
    stored_bytes: Mapped[int] = mapped_column(BigInteger)  # the upload's at first, and then the converted file's
    created_at: Mapped[datetime] = mapped_column(default=now)  # renewed when its file is sent again

    # As inspected
    architecture: Mapped[str | None]
    converted_sha256: Mapped[str | None] = mapped_column(index=True)  # names the converted file in storage
    model_hash: Mapped[str | None]  # of the weights and their description; null while the file waits to be read
    inspection: Mapped[Inspection | None] = mapped_column(Document(Inspection))  # last, as it is the widest

    owner: Mapped[User] = relationship()
    evaluations: Mapped[list["Evaluation"]] = relationship(
        back_populates="entry", order_by="Evaluation.created_at", cascade="all, delete", passive_deletes=True
    )

    @property
    def lacks_weights(self) -> bool:
        """It was imported without them."""
        return self.inspection is not None and self.converted_sha256 is None


class Evaluation(Base):
    """An entry under one protocol and profile. The API calls it a submission."""

    __tablename__ = "evaluations"
    __table_args__ = (
        UniqueConstraint("entry_id", "protocol", "profile"),
        Index("ix_evaluations_board", "entry_id", "id"),  # so that a board's filters read no wide row
        Index(None, "status", "served_at"),
        Index(None, "created_at"),
    )

    # As asked for
    id: Mapped[str] = mapped_column(primary_key=True)
    entry_id: Mapped[str] = mapped_column(ForeignKey("entries.id", ondelete="CASCADE"))
    protocol: Mapped[str]
    profile: Mapped[str]
    audit_requested: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[datetime] = mapped_column(default=now)
    origin: Mapped[Origin | None] = mapped_column(Document(Origin))  # null unless it was imported

    # As it runs
    plan: Mapped[Plan | None] = mapped_column(Document(Plan))
    protocol_hash: Mapped[str | None]
    status: Mapped[Status] = mapped_column(default=Status.QUEUED)
    activity: Mapped[str | None]
    served_at: Mapped[float] = mapped_column(default=0)  # its last turn on a worker
    error: Mapped[str | None]
    refused: Mapped[bool] = mapped_column(default=False)  # the error is the submission's, not the service's
    finished_at: Mapped[datetime | None]

    # As ranked: null until the evaluation is complete
    audited: Mapped[str | None]  # why: requested or required
    ranked_at: Mapped[datetime | None]
    packed_overall: Mapped[bytes | None]  # the overall score with each sample's part in it, for finding ties

    entry: Mapped[Entry] = relationship(back_populates="evaluations", lazy="selectin")


class ScoreRow(Base):
    """A complete evaluation's overall score, or one family's."""

    __tablename__ = "scores"
    __table_args__ = (Index("ix_scores_board", "board", "name", "accuracy", "evaluation_id"),)

    evaluation_id: Mapped[str] = mapped_column(ForeignKey("evaluations.id", ondelete="CASCADE"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    board: Mapped[str | None]  # null while the entry is private; with it, counting and ranking need only the index
    accuracy: Mapped[float]
    estimate: Mapped[Estimate] = mapped_column(Document(Estimate))


class LoadedReference(Base):
    """A shipped reference or example that has been entered. The row outlives the entry."""

    __tablename__ = "loaded_references"

    name: Mapped[str] = mapped_column(primary_key=True)


class JobState(StrEnum):
    WAITING = "waiting"
    LEASED = "leased"
    DONE = "done"


class Job(Base):
    """An evaluation's inspection, or one of its shards with its outcomes. These rows, not the broker, are the queue."""

    __tablename__ = "jobs"
    # Ids are never reused, so a late worker cannot mistake a new job for its own.
    __table_args__ = (
        Index(None, "evaluation_id", "state", "depth", "id"),
        Index(None, "state", "lease_until"),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    evaluation_id: Mapped[str] = mapped_column(ForeignKey("evaluations.id", ondelete="CASCADE"))
    family: Mapped[str]
    family_hash: Mapped[str]  # for an inspection, the dataset's
    start: Mapped[int] = mapped_column(default=0)
    stop: Mapped[int] = mapped_column(default=0)
    # The share of its family's samples that come before it. The least goes first, so every cell has an early estimate.
    depth: Mapped[float] = mapped_column(server_default="0")

    state: Mapped[JobState] = mapped_column(default=JobState.WAITING)
    attempt: Mapped[int] = mapped_column(default=0)  # fences a worker whose lease has passed to another
    failures: Mapped[int] = mapped_column(default=0)
    lease_until: Mapped[float | None]

    outcomes: Mapped[bytes | None]
    seconds: Mapped[float | None]
    device: Mapped[str | None]

    @property
    def shard(self) -> Shard:
        return Shard(self.family, self.start, self.stop)


class ResultRow(Base):
    """The count for one cell under one seed, derived from the jobs' outcomes."""

    __tablename__ = "results"

    evaluation_id: Mapped[str] = mapped_column(ForeignKey("evaluations.id", ondelete="CASCADE"), primary_key=True)
    family: Mapped[str] = mapped_column(primary_key=True)
    condition: Mapped[str] = mapped_column(primary_key=True)
    severity: Mapped[int] = mapped_column(primary_key=True)
    seed: Mapped[int] = mapped_column(primary_key=True)
    value: Mapped[float]
    correct: Mapped[int]
    total: Mapped[int]


class KeptImageRow(Base):
    """An image that the model saw, with its answer."""

    __tablename__ = "kept_images"

    id: Mapped[int] = mapped_column(primary_key=True)
    evaluation_id: Mapped[str] = mapped_column(ForeignKey("evaluations.id", ondelete="CASCADE"), index=True)
    family_hash: Mapped[str]
    family: Mapped[str]
    condition: Mapped[str]
    severity: Mapped[int]
    sample: Mapped[int]
    label: Mapped[int]
    answer: Mapped[int]
    noise_seed: Mapped[int] = mapped_column(BigInteger)
    packed: Mapped[bytes]
