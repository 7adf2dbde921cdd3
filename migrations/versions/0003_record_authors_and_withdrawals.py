"""Record who made each invitation, and which rows were withdrawn from a snapshot"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("snapshots", sa.Column("withdrawn", sa.JSON(), nullable=False, server_default="[]"))
    with op.batch_alter_table("invitations") as invitations:
        invitations.add_column(sa.Column("author_id", sa.Integer(), nullable=True))
        invitations.add_column(sa.Column("author_unknown", sa.Boolean(), nullable=False, server_default=sa.false()))
        invitations.create_foreign_key(op.f("fk_invitations_author_id"), "users", ["author_id"], ["id"])
    # Any administrator may have made these, so they last only while every administrator does.
    op.execute("UPDATE invitations SET author_unknown = true")
    op.execute("DELETE FROM invitations WHERE EXISTS (SELECT 1 FROM users WHERE admin AND disabled)")
