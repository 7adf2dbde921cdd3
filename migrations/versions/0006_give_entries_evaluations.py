"""Make an entry a model that has evaluations, and keep scores as rows"""

from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

TEXTS = ("paper_url", "code_url", "notes")
# An extension was a copy of its source with these unchanged. No upload gets a style that another entry has.
KEPT_BY_EXTENDING = ("owner_id", "style", "track", "model_hash", "file_sha256", "converted_sha256")
SCORE_COLUMNS = ("overall", "clean", "corruption", "cifar10c", "pgd", "bandits", "audit", "summary", "sample_scores")
OLD_INDEXES = ("board", "converted_sha256", "owner_id_model_hash", "style")

Row = sa.Row[Any]


def upgrade() -> None:
    entries = _create_entries()
    with op.batch_alter_table("evaluations") as table:
        table.add_column(sa.Column("entry_id", sa.String()))
        table.add_column(sa.Column("protocol", sa.String()))
        table.add_column(sa.Column("packed_overall", sa.LargeBinary()))
    evaluations = sa.Table("evaluations", sa.MetaData(), autoload_with=op.get_bind())
    # The overall score is another now, so each evaluation is ranked again once it has caught up.
    op.execute(evaluations.update().values(entry_id=evaluations.c.id, protocol="lcanets", ranked_at=None, audited=None))
    names = entries.c.keys()
    op.execute(entries.insert().from_select(names, sa.select(*(evaluations.c[name] for name in names))))
    _merge_extensions(entries, evaluations)
    _reshape_evaluations(moved=[name for name in names if name not in ("id", "created_at")])
    _create_scores()
    op.add_column("jobs", sa.Column("depth", sa.Double(), nullable=False, server_default="0"))
    op.drop_index("ix_jobs_evaluation_id_state_id", "jobs")
    op.create_index(op.f("ix_jobs_evaluation_id_state_depth_id"), "jobs", ["evaluation_id", "state", "depth", "id"])


def _merge_extensions(entries: sa.Table, evaluations: sa.Table) -> None:
    """Where the twins differ in who may see or download them, the entry takes the narrower."""
    facts = ("id", "name", "file_name", "profile", "public", "share_weights", "extra_data", *TEXTS, *KEPT_BY_EXTENDING)
    read = sa.select(*(evaluations.c[name] for name in facts)).order_by(evaluations.c.created_at)
    copies = defaultdict[tuple[object, ...], list[Row]](list)
    for row in op.get_bind().execute(read.where(~evaluations.c.preview, evaluations.c.converted_sha256.is_not(None))):
        copies[tuple(getattr(row, name) for name in KEPT_BY_EXTENDING)].append(row)
    for twins in (twins for rows in copies.values() for twins in _twins(rows) if len(twins) > 1):
        first, *later = (row.id for row in twins)
        details = {
            "public": all(row.public for row in twins),
            "share_weights": all(row.share_weights for row in twins),
            "extra_data": any(row.extra_data for row in twins),
            **{name: max(getattr(row, name) for row in twins) for name in TEXTS},  # the one that is not blank
        }
        op.execute(entries.update().where(entries.c.id == first).values(details))
        op.execute(evaluations.update().where(evaluations.c.id.in_(later)).values(entry_id=first))
        op.execute(entries.delete().where(entries.c.id.in_(later)))


def _twins(copies: list[Row]) -> list[list[Row]]:
    """Group the copies of one model, oldest first. One joins a group only if it can have come from no other."""
    groups: list[list[Row]] = []
    for row in copies:
        unnamed = row.name == row.file_name  # an extension through the API was named so, unless it was given a name
        sources = [group for group in groups if unnamed or group[0].name == row.name]
        if len(sources) == 1 and not any(_clash(row, other) for other in sources[0]):
            sources[0].append(row)
        else:
            groups.append([row])
    return groups


def _clash(one: Row, other: Row) -> bool:
    """Whether one entry could not hold both without losing something."""
    texts = ((getattr(one, name), getattr(other, name)) for name in TEXTS)
    return one.profile == other.profile or any(ours and theirs and ours != theirs for ours, theirs in texts)


def _create_entries() -> sa.Table:
    texts = ("name", "track", *TEXTS, "file_name", "file_sha256")
    entries = op.create_table(
        "entries",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("owner_id", sa.Integer(), nullable=False),
        *(
            sa.Column(name, sa.Boolean(), nullable=False)
            for name in ("public", "share_weights", "extra_data", "preview")
        ),
        *(sa.Column(name, sa.String(), nullable=False) for name in texts),
        sa.Column("settings", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("style", sa.Integer(), nullable=False),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("file_bytes", "stored_bytes")),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        *(sa.Column(name, sa.String()) for name in ("architecture", "converted_sha256", "model_hash")),
        sa.Column("inspection", sa.JSON(none_as_null=True)),
        sa.ForeignKeyConstraint(["owner_id"], ["users.id"], name=op.f("fk_entries_owner_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_entries")),
    )
    op.create_index("ix_entries_board", "entries", ["id", "extra_data", "name", "architecture", "owner_id"])
    for columns in (["owner_id", "model_hash"], ["style"], ["converted_sha256"]):
        op.create_index(op.f(f"ix_entries_{'_'.join(columns)}"), "entries", columns)
    return entries


def _reshape_evaluations(moved: list[str]) -> None:
    with op.batch_alter_table("evaluations") as table:
        for name in OLD_INDEXES:
            table.drop_index(f"ix_evaluations_{name}")
        table.drop_constraint(op.f("fk_evaluations_owner_id"), type_="foreignkey")
        for name in (*moved, *SCORE_COLUMNS):
            table.drop_column(name)
        table.alter_column("entry_id", nullable=False)
        table.alter_column("protocol", nullable=False)
        table.create_foreign_key(op.f("fk_evaluations_entry_id"), "entries", ["entry_id"], ["id"], ondelete="CASCADE")
        table.create_unique_constraint(op.f("uq_evaluations_entry_id"), ["entry_id", "protocol", "profile"])
    op.create_index("ix_evaluations_board", "evaluations", ["entry_id", "id"])


def _create_scores() -> None:
    op.create_table(
        "scores",
        sa.Column("evaluation_id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("board", sa.String()),
        sa.Column("accuracy", sa.Double(), nullable=False),
        sa.Column("estimate", sa.JSON(none_as_null=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["evaluation_id"], ["evaluations.id"], name=op.f("fk_scores_evaluation_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("evaluation_id", "name", name=op.f("pk_scores")),
    )
    op.create_index("ix_scores_board", "scores", ["board", "name", "accuracy", "evaluation_id"])
