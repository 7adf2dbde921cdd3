"""Ways to drive the service: in this process, or as the real `lcabench serve`."""

import io
import os
import re
import signal
import subprocess
import sys
from contextlib import closing, suppress
from functools import lru_cache

import httpx
import numpy as np
import psutil
import pytest
from fastapi.testclient import TestClient
from sqlalchemy import delete, insert, select

from lcabench.app import create_app
from lcabench.benchmark.data.files import data_folder
from lcabench.benchmark.data.tracks import FIXED
from lcabench.benchmark.models.description import ModelCard
from lcabench.benchmark.pretrained.examples import EXAMPLES
from lcabench.benchmark.protocols.families import survey
from lcabench.benchmark.protocols.family import STANDING
from lcabench.benchmark.protocols.shards import Measured
from lcabench.benchmark.results.document import Inspection
from lcabench.benchmark.training.recipes import get_recipe
from lcabench.server.accounts import tokens, users
from lcabench.server.db.base import new_id
from lcabench.server.db.entries import INSPECTION, Entry, Evaluation, Job, JobState
from lcabench.server.entries import evaluations, stored_files
from lcabench.server.entries.submissions import RELEASE
from lcabench.server.queue import leases, worker_pool
from lcabench.server.storage import upload_name
from lcabench.workers.jobs import Jobs
from lcabench.workers.sandbox.processes import ForkServer
from lcabench.workers.worker import Worker
from tests.backends import eventually

API = "/api/v1/submissions"
RESNET = EXAMPLES["digits-resnet"].path
SOFTWARE = {"lcabench": RELEASE}
LCABENCH = [sys.executable, "-P", "-m", "lcabench.cli"]

_app_for = lru_cache(maxsize=1)(create_app)


def client_for(service, name=None, admin=False):
    client = TestClient(_app_for(service))
    if name:
        with service.sessions.begin() as session:
            user = users.find_user(session, name) or users.add_user(session, name, admin=admin)
            client.headers["Authorization"] = f"Bearer {tokens.create_api_token(session, user, 'tests').secret}"
    return client


@pytest.fixture
def owner(service):
    return client_for(service, "owner")


@pytest.fixture
def other(service):
    return client_for(service, "other")


@pytest.fixture
def admin(service):
    return client_for(service, "admin", admin=True)


@pytest.fixture
def stranger(service):
    return client_for(service)


def post(client, content=b"weights", file_name="model.pt", **fields):
    return client.post(
        API, files={"file": (file_name, content)}, data={"track": "digits", "profile": "smoke", **fields}
    )


def submit(client, content=b"weights", **fields):
    response = post(client, content, **fields)
    assert response.status_code == 202, response.text
    return response.json()["id"]


def claim(service, prefer=None):
    return leases.claim(service, worker_pool.hashes_of(FIXED.values()), prefer)


def settle(service, lease, skill=0.6, symptoms=0, read_as=None):
    """Do a job as a worker would, for a made-up model: a sample stands where a fixed draw is below `skill`."""
    if lease.job.family == INSPECTION:
        upload = b"".join(service.storage.read(upload_name(lease.evaluation.entry_id)))
        converted = stored_files.keep_model(service, io.BytesIO(upload))
    with leases.holding(service, lease) as (session, evaluation, job):
        job.state, job.seconds, job.device = JobState.DONE, 1.0, "CPU"
        if job.family == INSPECTION:
            description = get_recipe("digits-resnet").model
            card = ModelCard(
                architecture=description.architecture,
                mean=description.mean,
                std=description.std,
                parameters=1,
                weights_sha256=read_as or evaluation.entry.file_sha256,
                description=description,
                settings=[],
                warnings=[],
            )
            found = Inspection(card=card, randomised=False, seconds_per_pass=2e-4, software=SOFTWARE, portrait=None)
            service.storage.discard_upload(evaluation.entry_id)
            return evaluations.record_inspection(session, evaluation, found, converted)
        measured = made_up(evaluation.plan, job.shard, skill, symptoms)
        return evaluations.record_shard(session, evaluation, job, measured, [])


def made_up(plan, shard, skill, symptoms):
    family, images = plan.family(shard.family), plan.drawn(shard.family)[:, shard.positions]
    cells = 1 if family is plan.survey else len(family.cells)
    hardness = np.random.default_rng(cells).random((plan.test_size, cells))[images]
    outcomes = np.where(hardness < skill, STANDING, 7)
    if family is plan.survey:
        level = survey.MIDDLE + np.ceil(100 * (skill - hardness))
        outcomes = np.dstack([outcomes, level, 0 * level, 0 * level])
    noted = np.full(images.shape, symptoms & family.symptoms, np.int16)
    return Measured(shard, (images % 10).astype(np.int16), noted, outcomes.astype(np.int16))


def simulate(service, **model):
    """Empty the queue, and return how many jobs there were."""
    count = 0
    while lease := claim(service):
        settle(service, lease, **model)
        count += 1
    return count


def crowd(service, submissions, owners=20, shards=10):
    """Fill the queue with copies of one inspected submission, which is far quicker than sending them."""
    template = submit(client_for(service, "template"), profile="full")
    settle(service, claim(service))
    with service.sessions.begin() as session:
        user_ids = [users.add_user(session, f"user {number}").id for number in range(owners)]
        waiting = select(Job.family, Job.family_hash, Job.start, Job.stop).filter_by(state=JobState.WAITING)
        jobs = [job._asdict() for job in session.execute(waiting.limit(shards))]
        ids = copy_entry(session, template, [{"owner_id": user_ids[n % owners]} for n in range(submissions)])
        session.execute(insert(Job), [job | {"evaluation_id": each} for each in ids for job in jobs])
        session.execute(delete(Entry).filter_by(id=template))


def copy_entry(session, original, changes):
    """A copy of an entry and its first evaluation for each of `changes`. Returns their ids."""
    model, evaluation = (
        session.execute(select(kind.__table__).filter_by(id=original)).one()._asdict() for kind in (Entry, Evaluation)
    )
    ids = [new_id() for _ in changes]
    session.execute(insert(Entry), [model | own | {"id": each} for each, own in zip(ids, changes, strict=True)])
    session.execute(insert(Evaluation), [evaluation | {"id": each, "entry_id": each} for each in ids])
    return ids


def entry(service, client, name, skill, **fields):
    """A finished, simulated entry."""
    submission = submit(client, f"{name} {skill}".encode(), name=name, **fields)
    simulate(service, skill=skill)
    return submission


@pytest.fixture(scope="session")
def fork_server(session_home, digits):
    from lcabench.server.settings import Settings
    from lcabench.workers.sandbox.confinement import obstacle

    with closing(ForkServer(Settings(), "cpu", confined=obstacle() is None)) as fork_server:
        yield fork_server


@pytest.fixture
def work(service, fork_server):
    """Empties the queue with a real worker and real model processes."""
    return Worker(service, Jobs(service, fork_server)).drain


def gone(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


class Served:
    """`lcabench serve`, and the commands that a user would run beside it."""

    def __init__(self, folder, settings=None, command=LCABENCH):
        self.folder, self.command, self.processes, self.port = folder, command, [], 0
        self.environment = {**os.environ, "LCABENCH_HOME": str(folder / "home")}
        settings = {"references": False, **(settings or {})}
        self.environment |= {f"LCABENCH_{name.upper()}": str(value) for name, value in settings.items()}

    def spawn(self, *arguments, **options):
        process = subprocess.Popen(
            [*self.command, *map(str, arguments)], env=self.environment, cwd=self.folder, **options
        )
        self.processes.append(process)
        return process

    def run(self, *arguments):
        process = self.spawn(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        stdout, stderr = process.communicate(timeout=400)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def start(self, *arguments):
        self.server = self.spawn("serve", "--port", self.port, *arguments, stdout=subprocess.PIPE, text=True)
        self.greeting = "".join(iter(self._next_line, "Ctrl-C stops everything.\n"))
        self.url, self.link = re.findall(r"http://\S+", self.greeting)
        self.port = httpx.URL(self.url).port
        if "LCABENCH_TOKEN" not in self.environment:
            self.environment |= {
                "LCABENCH_TOKEN": self.run("user", "add", "ci").stdout.strip(),
                "LCABENCH_URL": self.url,
            }
        headers = {"Authorization": f"Bearer {self.environment['LCABENCH_TOKEN']}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60)
        return self

    def share_datasets(self):
        """Use those that this process has installed."""
        (self.folder / "home").mkdir(exist_ok=True)
        (self.folder / "home" / "data").symlink_to(data_folder())
        return self

    def _next_line(self):
        line = self.server.stdout.readline()
        assert line, "the server did not start"
        return line

    def cancel_examples(self):
        from lcabench.server.settings import Settings
        from tests.backends import opened

        url = self.environment.get("LCABENCH_DATABASE_URL", f"sqlite:///{self.folder / 'home' / 'lcabench.db'}")
        with opened({**Settings().model_dump(), "database_url": url}) as service, service.sessions.begin() as session:
            for listed in self.http.get(API).json()["submissions"]:
                evaluations.cancel(session, evaluations.lock(session, listed["id"]))
        return self

    def get(self, submission):
        return self.http.get(f"{API}/{submission}").json()

    def finished(self, submission, seconds=300):
        return eventually(lambda: (found := self.get(submission))["progress"] is None and found, seconds)

    def family(self):
        """Every process that the commands have started, at any depth."""
        roots = [psutil.Process(process.pid) for process in self.processes if process.poll() is None]
        return [member for root in roots for member in (root, *root.children(recursive=True))]

    def close(self):
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        for process in self.processes:
            process.communicate()


@pytest.fixture(scope="session")
def exported(tmp_path_factory, digits):
    """The `smoke` export of the digits LCANet, with its weights beside it."""
    from typer.testing import CliRunner

    from lcabench.cli import app

    file = tmp_path_factory.mktemp("exported") / "digits-lcanet.json"
    arguments = ["evaluate", EXAMPLES["digits-lcanet"].path, "--track", "digits", "--profile", "smoke"]
    arguments += ["--export", file, "--export-weights", file.with_suffix(".safetensors")]
    assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
    return file
