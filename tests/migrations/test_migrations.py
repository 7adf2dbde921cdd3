import base64
import json
from contextlib import closing
from datetime import datetime
from pathlib import Path

from alembic import command
from sqlalchemy import MetaData, insert, select, text

from lcabench.benchmark.pretrained.examples import EXAMPLES
from lcabench.migrations.upgrade import alembic_config, upgrade
from lcabench.server.db.entries import LoadedReference
from lcabench.server.db.storage import StoredFile
from lcabench.server.entries import retention
from lcabench.server.queue import sweeper
from lcabench.server.service import Service
from lcabench.server.settings import Settings
from tests.backends import follow_inserted_ids
from tests.serving import API, client_for, simulate

# The rows that the first release wrote for one finished entry and a snapshot, and what its API then answered.
RELEASED = json.loads(Path(__file__).with_name("database_at_0001.json").read_text())
DECODERS = {bytes: base64.b64decode, datetime: datetime.fromisoformat}


def restore(engine):
    command.upgrade(alembic_config(engine), "0001")
    (schema := MetaData()).reflect(engine)
    with engine.begin() as connection:
        for name, rows in RELEASED["tables"].items():
            table = schema.tables[name]
            for row in rows:
                values = {
                    column.name: DECODERS.get(column.type.python_type, lambda value: value)(row[column.name])
                    for column in table.columns
                    if row[column.name] is not None
                }
                connection.execute(insert(table), values)
        follow_inserted_ids(connection, "users", "jobs")


def test_the_migrations_build_exactly_the_tables_and_can_run_twice(service):
    upgrade(service.engine)
    command.check(alembic_config(service.engine))  # raises on any difference


def test_an_older_database_takes_charge_of_its_files_and_queues_no_example_again(backend):
    with closing(Service(Settings(**backend))) as service:
        restore(service.engine)
        with service.engine.begin() as connection:
            connection.execute(text("UPDATE users SET name = 'lcabench' WHERE name = 'owner'"))
        upgrade(service.engine)
        with service.sessions() as session:
            assert set(session.scalars(select(StoredFile.name))) == retention.needed_files(session) != set()
            assert set(session.scalars(select(LoadedReference.name))) == {f"example {name}" for name in EXAMPLES}


def test_a_database_of_the_first_release_opens_whole(backend):
    with closing(Service(Settings(**backend))) as service:
        restore(service.engine)
        upgrade(service.engine)
        owner, served = client_for(service, "owner"), RELEASED["served"]
        document = owner.get(f"{API}/{served['id']}").json()
        assert all(document[key] == served[key] for key in served.keys() - {"overall"})
        counts = [row | {"evaluation_id": served["id"]} for row in document["results"]]
        assert len(counts) == len(RELEASED["tables"]["results"])
        assert all(row in counts for row in RELEASED["tables"]["results"])

        snapshot = f"/snapshots/{RELEASED['tables']['snapshots'][0]['id']}"
        sweeper.rerun_outdated(service)
        simulate(service)
        (today,) = owner.get("/api/v1/leaderboard?track=digits&profile=smoke").json()["entries"]
        (then,) = owner.get(f"/api/v1{snapshot}").json()["board"]["entries"]
        assert (today["id"], then["id"], then["overall"]) == (served["id"], served["id"], served["overall"])
        for address in ("/", "/models", f"/models/{served['id']}", snapshot, f"{API}/{served['id']}/export.json"):
            assert served["name"] in owner.get(address).raise_for_status().text, address
