"""Alembic's entry point, both for `lcabench migrate` and for the `alembic` command."""

from typing import Literal

from alembic import context
from sqlalchemy import TypeDecorator, text

from lcabench.server.db import accounts, entries, snapshots, storage, workers  # noqa: F401  (they declare the tables)
from lcabench.server.db.base import Base
from lcabench.server.service import Service
from lcabench.server.settings import Settings

MIGRATION_LOCK = 0x1CAB


def _plain_type(kind: str, item: object, _: object) -> str | Literal[False]:
    """A new migration names the database's own types, so that it does not change when the application does."""
    return f"sa.{item.impl!r}" if kind == "type" and isinstance(item, TypeDecorator) else False


engine = context.config.attributes.get("engine") or Service(Settings()).engine
sqlite = engine.dialect.name == "sqlite"
with engine.connect() as connection:
    if sqlite:
        # SQLite alters a table by replacing it, which would delete every row that refers to it.
        connection.detach()  # so that nothing else gets this connection
        connection.execute(text("PRAGMA foreign_keys = OFF"))
    # One transaction, and one process at a time: a server and a worker may start together.
    connection.execute(text("BEGIN IMMEDIATE" if sqlite else f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})"))
    context.configure(
        connection=connection, target_metadata=Base.metadata, render_as_batch=True, render_item=_plain_type
    )
    context.run_migrations()
    connection.commit()
