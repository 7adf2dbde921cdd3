"""Real PostgreSQL, Redis and S3 servers of the tests' own, on loopback, and services that run on them or on SQLite."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import fsspec
import httpx
import psycopg
import pytest
import redis

from lcabench.migrations.upgrade import upgrade
from lcabench.server.service import Service
from lcabench.server.settings import Settings

# For tests in which the SQL is not at stake, or is at stake only where the types are strict.
on_sqlite = pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
on_postgresql = pytest.mark.parametrize("backend", ["postgresql"], indirect=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition, seconds=120):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return value


class Postgres:
    def __init__(self, programs, folder):
        self.programs, self.folder, self.port = programs, folder, free_port()
        self.user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self.user:
            shutil.chown(folder, self.user)
        self.run("initdb", "--username=lcabench", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        self.control("start")

    def run(self, program, *arguments):
        command = [self.programs / program, "-D", self.folder / "data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def control(self, action):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} -c fsync=off"
        self.run("pg_ctl", action, "--wait", "--mode=fast", "--log", self.folder / "log", "-o", options)

    def emptied(self):
        """The address of its one database, with nothing in it. A database for each test would take far longer."""
        url = f"postgresql://lcabench@127.0.0.1:{self.port}/postgres"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return url


class Redis:
    def __init__(self):
        self.port = free_port()
        self.url, self.client = f"redis://127.0.0.1:{self.port}/0", redis.Redis("127.0.0.1", self.port)
        self.start()

    def start(self):
        command = ["redis-server", "--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        eventually(self.answers)

    def answers(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False

    def stop(self):
        self.process.kill()
        self.process.wait()


def postgres_programs():
    found = shutil.which("pg_ctl") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
    return found and Path(found).resolve().parent


@contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are closed to other users
        server = Postgres(postgres_programs(), Path(folder))
        try:
            yield server
        finally:
            server.control("stop")


@pytest.fixture(scope="session")
def postgres():
    if not postgres_programs():
        pytest.skip("needs the PostgreSQL server")
    with running_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    server = Redis()
    yield server
    server.stop()


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """An empty bucket on a SeaweedFS server, with credentials for it in the environment."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's weed on PATH")
    port, secret = free_port(), secrets.token_hex(16)
    identity = {"name": "tests", "credentials": [{"accessKey": "tests", "secretKey": secret}], "actions": ["Admin"]}
    (config := tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    options = ports | {"s3.port": port, "s3.port.iceberg": 0, "s3.config": config, "ip": "127.0.0.1", "dir": tmp_path}
    options |= {"master.telemetry": "false", "master.raftHashicorp": "true", "master.electionTimeout": "500ms"}
    options |= {"master.volumeSizeLimitMB": 64, "volume.max": 30, "volume.minFreeSpace": 0}
    command = ["weed", f"-logdir={tmp_path}", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    server = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    endpoint = f"http://127.0.0.1:{port}"
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    aws = {
        "ACCESS_KEY_ID": "tests",
        "SECRET_ACCESS_KEY": secret,
        "ENDPOINT_URL": endpoint,
        "DEFAULT_REGION": "us-east-1",
    }
    for name, value in (aws | {"EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)

    def answers():
        assert server.poll() is None, "SeaweedFS did not start"
        with suppress(httpx.TransportError):
            return httpx.get(endpoint)

    try:
        eventually(answers)
        fsspec.filesystem("s3", skip_instance_cache=True).mkdir("checkpoints")
        yield SimpleNamespace(url="s3://checkpoints/lcabench", server=server)
    finally:
        server.kill()
        server.wait()


def embedded(folder):
    return {
        "database_url": f"sqlite:///{folder / 'lcabench.db'}",
        "broker_url": f"sqla+sqlite:///{folder / 'broker.db'}",
        "storage_url": str(folder / "checkpoints"),
    }


@pytest.fixture(params=["sqlite", "postgresql"])
def backend(request, tmp_path):
    """The settings of an empty installation."""
    if request.param == "sqlite":
        return embedded(tmp_path)
    database, broker = request.getfixturevalue("postgres"), request.getfixturevalue("redis_server")
    broker.client.flushall()
    return embedded(tmp_path) | {"database_url": database.emptied(), "broker_url": broker.url}


def follow_inserted_ids(connection, *tables):
    """PostgreSQL's sequences do not notice rows that come with their ids."""
    for table in tables if connection.dialect.name == "postgresql" else ():
        connection.exec_driver_sql(f"SELECT setval('{table}_id_seq', max(id)) FROM {table}")


def opened(settings):
    service = Service(Settings(**settings))
    upgrade(service.engine)
    return closing(service)


@pytest.fixture
def service(backend):
    with opened(backend) as service:
        yield service
