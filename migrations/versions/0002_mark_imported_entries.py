"""Mark imported entries, and remember which references have been loaded"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("evaluations", sa.Column("origin", sa.JSON(none_as_null=True), nullable=True))
    op.create_table(
        "loaded_references",
        sa.Column("name", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_loaded_references")),
    )
