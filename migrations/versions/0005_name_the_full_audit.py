"""Call a required audit `full_audit`, and give a failed optional audit's entry its rank back"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

OLD, NEW = "audit", "full_audit"
AUDIT_FAILED = "The optional audit could not be finished, and the entry stands without it. "

evaluations = sa.table(
    "evaluations",
    *map(sa.column, ("id", "status", "error", "overall")),
    *(sa.column(name, sa.Boolean()) for name in ("refused", "audit_requested")),
    *(sa.column(name, sa.JSON(none_as_null=True)) for name in ("plan", "origin")),
)
results = sa.table("results", sa.column("evaluation_id"), sa.column("family"))


def upgrade() -> None:
    _rename_exhibits()
    audited = sa.select(evaluations).where(evaluations.c.plan["audit"].as_string().is_not(None))
    rows = op.get_bind().execute(audited).all()
    for row in rows:
        if row.plan["audit"] == "required":
            _rename_audit(row)
        elif row.status == "failed" and row.overall is not None:
            _drop_failed_audit(row)
    # An evaluation that was stopped while it caught up can hold shards of an audit that its plan no longer names.
    full_audits = {row.plan["hashes"][OLD] for row in rows if row.plan["audit"] == "required"}
    for name in ("jobs", "kept_images"):
        table = sa.table(name, sa.column("family"), sa.column("family_hash"))
        op.execute(table.update().where(table.c.family_hash.in_(full_audits)).values(family=NEW))


def _rename_exhibits() -> None:
    op.rename_table("exhibits", "kept_images")
    with op.batch_alter_table("kept_images") as table:
        table.drop_index("ix_exhibits_evaluation_id")
        table.drop_constraint(op.f("fk_exhibits_evaluation_id"), type_="foreignkey")
        table.drop_constraint(op.f("pk_exhibits"), type_="primary")
        table.create_primary_key(op.f("pk_kept_images"), ["id"])
        table.create_foreign_key(
            op.f("fk_kept_images_evaluation_id"), "evaluations", ["evaluation_id"], ["id"], ondelete="CASCADE"
        )
        table.create_index(op.f("ix_kept_images_evaluation_id"), ["evaluation_id"])


def _rename_audit(row: sa.Row[Any]) -> None:
    def renamed(document: dict[str, Any]) -> dict[str, Any]:
        hashes = {NEW if name == OLD else name: digest for name, digest in document["hashes"].items()}
        return document | {"hashes": hashes}

    _change(row, plan=renamed(row.plan), origin=row.origin and renamed(row.origin))
    op.execute(results.update().where(results.c.evaluation_id == row.id, results.c.family == OLD).values(family=NEW))


def _drop_failed_audit(row: sa.Row[Any]) -> None:
    hashes = {name: digest for name, digest in row.plan["hashes"].items() if name != OLD}
    plan, error = row.plan | {"hashes": hashes, "audit": None}, AUDIT_FAILED + (row.error or "")
    _change(row, status="done", plan=plan, error=error, refused=False, audit_requested=False)
    op.execute(results.delete().where(results.c.evaluation_id == row.id, results.c.family == OLD))


def _change(row: sa.Row[Any], **values: object) -> None:
    op.get_bind().execute(evaluations.update().where(evaluations.c.id == row.id).values(values))
