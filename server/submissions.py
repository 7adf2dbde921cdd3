"""Accepting a submission."""

import secrets
import unicodedata
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import IO

from lcabench.benchmark.checkpoints.settings import parse_settings
from lcabench.benchmark.data.tracks import get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.examples import EXAMPLES
from lcabench.benchmark.protocol import get_profile
from lcabench.server import accounts, storage
from lcabench.server.service import Service
from lcabench.server.tables import INSPECTION, Evaluation, Job, User

MAX_NAME_LENGTH = 200
EXAMPLES_OWNER = "lcabench"


@dataclass(frozen=True)
class Upload:
    file: IO[bytes]
    file_name: str
    track: str
    profile: str
    name: str = ""
    settings: tuple[str, ...] = ()  # each KEY=VALUE
    companion: IO[bytes] | None = None


def submit(service: Service, owner: User, upload: Upload, *, preview: bool = False) -> Evaluation:
    """Store the upload and queue its inspection. Its content is not read here: only confined workers parse it."""
    file_name = printable(PureWindowsPath(upload.file_name).name)[:MAX_NAME_LENGTH] or "checkpoint"
    evaluation = Evaluation(
        id=secrets.token_hex(8),
        owner_id=owner.id,
        name=printable(upload.name) or file_name,
        track=get_track(upload.track).name,
        profile=get_profile(upload.profile),
        settings=parse_settings(upload.settings),
        preview=preview,
        file_name=file_name,
    )
    if len(evaluation.name) > MAX_NAME_LENGTH:
        raise InputError(f"The name has {len(evaluation.name)} characters, and the limit is {MAX_NAME_LENGTH}.")
    with ExitStack() as on_failure:
        on_failure.callback(service.storage.discard_upload, evaluation.id)
        evaluation.file_sha256, evaluation.file_bytes = storage.write(upload.file, service.storage.upload(evaluation.id))
        if upload.companion:
            storage.write(upload.companion, service.storage.companion(evaluation.id))
        with service.sessions.begin() as session:
            session.add(evaluation)
            session.flush()
            session.add(Job(evaluation_id=evaluation.id, family=INSPECTION))
        on_failure.pop_all()
    service.broker.wake()  # after the commit, so that the worker finds the row
    return evaluation


def submit_examples(service: Service) -> None:
    """Queue the shipped models, on the first start only."""
    with service.sessions.begin() as session:
        if accounts.find_user(session, EXAMPLES_OWNER):
            return
        owner = accounts.add_user(session, EXAMPLES_OWNER)
    for example in EXAMPLES.values():
        with example.path.open("rb") as file:
            submit(service, owner, Upload(file, example.path.name, example.track, example.profile, example.title))


def printable(text: str) -> str:
    """One line with no control characters, which databases and terminals mishandle."""
    return " ".join("".join(" " if unicodedata.category(char) in ("Cc", "Cs") else char for char in text).split())
