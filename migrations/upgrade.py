"""Bring a database up to this release's schema."""

from alembic import command
from alembic.config import Config
from sqlalchemy import Engine


def alembic_config(engine: Engine) -> Config:
    config = Config(attributes={"engine": engine})
    config.set_main_option("script_location", "lcabench.migrations:.")
    return config


def upgrade(engine: Engine) -> None:
    command.upgrade(alembic_config(engine), "head")
