"""Alembic's entry point, both for `lcabench migrate` and for the `alembic` command."""

from alembic import context
from sqlalchemy import text

from lcabench.server.database import connect
from lcabench.server.settings import Settings
from lcabench.server.tables import Base

MIGRATION_LOCK = 0x1CAB

engine = context.config.attributes.get("engine") or connect(Settings().database_url)
with engine.begin() as connection:
    # One transaction, and one process at a time: a server and a worker may start together.
    sqlite = engine.dialect.name == "sqlite"
    connection.execute(text("BEGIN IMMEDIATE" if sqlite else f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})"))
    context.configure(connection=connection, target_metadata=Base.metadata, render_as_batch=True)
    context.run_migrations()
