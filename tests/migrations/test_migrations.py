from alembic import command

from lcabench.migrations.upgrade import alembic_config, upgrade


def test_the_migrations_build_exactly_the_tables_and_can_run_twice(service):
    upgrade(service.engine)
    command.check(alembic_config(service.engine))  # raises on any difference
