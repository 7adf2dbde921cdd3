"""Give the database an identity, and record the files that it has stored and the examples that it has queued"""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    installation = op.create_table(
        "installation",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("paired", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_installation")),
    )
    op.bulk_insert(installation, [{"id": secrets.token_hex(8), "paired": False}])
    op.create_table(
        "stored_files",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("given_up_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_stored_files")),
    )
    op.execute(
        "INSERT INTO stored_files (name) "
        "SELECT 'models/' || converted_sha256 || '.safetensors' FROM evaluations WHERE converted_sha256 IS NOT NULL "
        "UNION SELECT 'uploads/' || id FROM evaluations WHERE model_hash IS NULL "
        "UNION SELECT 'uploads/' || id || '.companion' FROM evaluations WHERE model_hash IS NULL"
    )
    # Until now, the examples counted as queued once their owner existed.
    for example in ("example digits-resnet", "example digits-lcanet"):
        op.execute(f"INSERT INTO loaded_references (name) SELECT '{example}' FROM users WHERE name = 'lcabench'")
