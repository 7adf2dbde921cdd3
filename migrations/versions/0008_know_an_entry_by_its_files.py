"""Recognise a model that is sent again by its files, and no longer by the request that brought it"""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("entries", sa.Column("companion_sha256", sa.String()))
    op.create_index(op.f("ix_entries_file_sha256"), "entries", ["file_sha256"])
    with op.batch_alter_table("evaluations") as table:
        table.drop_constraint(op.f("uq_evaluations_request_hash"), type_="unique")
        table.drop_column("request_hash")
