"""Real PostgreSQL and Redis servers of the tests' own, on loopback, and services that run on them or on SQLite."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import redis

from lcabench.migrations.upgrade import upgrade
from lcabench.server.service import Service
from lcabench.server.settings import Settings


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

    def new_database(self):
        name, server = f"test_{secrets.token_hex(4)}", f"postgresql://lcabench@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"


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


@pytest.fixture(scope="session")
def postgres():
    found = shutil.which("pg_ctl") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
    if not found:
        pytest.skip("needs the PostgreSQL server")
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are closed to other users
        server = Postgres(Path(found).resolve().parent, Path(folder))
        yield server
        server.control("stop")


@pytest.fixture(scope="session")
def redis_server():
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    server = Redis()
    yield server
    server.stop()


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
    return embedded(tmp_path) | {"database_url": database.new_database(), "broker_url": broker.url}


def opened(settings):
    service = Service(Settings(**settings))
    upgrade(service.engine)
    return closing(service)


@pytest.fixture
def service(backend):
    with opened(backend) as service:
        yield service
