"""Connections, and the clock that leases run on."""

import sqlite3
from functools import partial
from typing import Any

from sqlalchemy import Double, Engine, create_engine, event
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

KEPT_CONNECTIONS = 8


def connect(url: str, idle_seconds: float = 0) -> Engine:
    """PostgreSQL ends a transaction that stays idle for `idle_seconds`, so a frozen process keeps no lock for ever."""
    engine = create_engine(
        url,
        pool_size=KEPT_CONNECTIONS,
        max_overflow=-1,  # the server's lanes limit its requests, so the sweeper never has to wait behind them
        pool_pre_ping=True,
        hide_parameters=True,  # which would otherwise reach the log
    )
    if engine.dialect.name == "sqlite":
        event.listen(engine, "connect", _configure_sqlite)
    else:
        event.listen(engine, "connect", partial(_configure_postgresql, idle_seconds))
    return engine


def _configure_postgresql(idle_seconds: float, connection: Any, _record: object) -> None:
    connection.execute(f"SET idle_in_transaction_session_timeout = {round(1000 * idle_seconds)}")
    connection.commit()


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.executescript("PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON")


class Clock(FunctionElement[float]):
    """Seconds since 1970 by the database's clock, the only one that every worker shares."""

    type = Double()
    inherit_cache = True


@compiles(Clock, "sqlite")
def _sqlite_clock(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400)"


@compiles(Clock, "postgresql")
def _postgresql_clock(*_: Any, **__: Any) -> str:
    return "extract(epoch from clock_timestamp())::float8"
