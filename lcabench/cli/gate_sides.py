"""The two results that a gate compares: finding each, and having it measured on more samples."""

import sys
from dataclasses import dataclass
from pathlib import Path

from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.results import result_files
from lcabench.benchmark.results.document import Result, Status
from lcabench.cli import parsing
from lcabench.cli.client import Client, Document, require_success
from lcabench.cli.exits import ServiceError

USABLE = (Status.QUEUED, Status.RUNNING, Status.DONE)


@dataclass(frozen=True)
class Side:
    result: Result
    submission: Document | None = None  # None for a file

    @property
    def plan(self) -> Plan:
        assert self.result.plan is not None
        return self.result.plan

    def covers(self, profile: str) -> bool:
        return self.plan.samples >= min(self.plan.rules.profiles[profile].samples, self.plan.test_size)

    def can_reach(self, profile: str, client: Client) -> bool:
        """Only its owner can have an entry measured on more samples."""
        if self.covers(profile) or self._measured_at(profile):
            return True
        return self.submission is not None and client.owns(self.submission)

    def start(self, profile: str, client: Client) -> Document | None:
        """The evaluation that gives it this profile's samples, if it lacks them."""
        if self.covers(profile):
            return None
        if existing := self._measured_at(profile):
            return client.get(existing)
        return client.extend(self.result.id, profile)

    def _measured_at(self, profile: str) -> str | None:
        """The id of the entry's smallest evaluation that is at least this large."""
        names = list(self.plan.rules.profiles)
        siblings = _usable(self.submission, self.plan.protocol) if self.submission else {}
        return next((siblings[name] for name in names[names.index(profile) :] if name in siblings), None)


def larger_profiles(sides: list[Side], client: Client) -> list[str]:
    """Those that add samples to the comparison, and that every side can reach."""
    plan, found = sides[0].plan, []
    samples = min(side.plan.samples for side in sides)
    for name, profile in plan.rules.profiles.items():
        if min(profile.samples, plan.test_size) > samples and all(side.can_reach(name, client) for side in sides):
            found.append(name)
            samples = min(profile.samples, plan.test_size)
    return found


def extended(sides: list[Side], profile: str, client: Client) -> list[Side] | None:
    """None if the service refuses, as it does for an entry without weights."""
    print(f"The sample cannot tell yet, so the gate goes on to the {profile} profile.", file=sys.stderr)
    try:
        started = [side.start(profile, client) for side in sides]  # all before any is waited for, to use every worker
    except InputError as refusal:
        print(f"The service measures no more. {refusal}", file=sys.stderr)
        return None
    return [_finished(each, client) if each else side for side, each in zip(sides, started, strict=True)]


def find(reference: str, client: Client, model: Side | None = None) -> Side:
    """A file or an id. The baseline of a `model` may also be a name."""
    reference = reference.strip()
    if reference.lower().endswith(".json") or _is_json_file(Path(reference)):
        return Side(result_files.read(Path(reference)))
    if submission_id := parsing.submission_id(reference):
        return _finished(client.get(submission_id), client)
    if model is None:
        raise InputError(f"{reference!r} is neither a submission's id nor a result file.")
    return _named(reference, model, client)


def _named(name: str, model: Side, client: Client) -> Side:
    # Only the caller's own: anyone could give a weak model the baseline's name.
    entry = model.submission["entry_id"] if model.submission else None
    if not (latest := client.latest_own(name, model.plan.track, other_than_entry=entry)):
        raise InputError(f"You have no other {model.plan.track} entry named {name!r}. Is LCABENCH_TOKEN set?")
    siblings = _usable(latest, model.plan.protocol)
    fitting = (siblings.get(each or "") for each in (model.result.profile, *reversed([*model.plan.rules.profiles])))
    latest = client.wait(client.get(next(filter(None, fitting), latest["id"])))
    if latest["status"] != Status.DONE:
        message = (
            f"The baseline {name!r} is {latest['id']}, whose status is {latest['status']}, and no older entry "
            f"takes its place. Retry it, delete it, or give another baseline's id. {latest['error'] or ''}"
        )
        by_the_service = latest["status"] == Status.FAILED and not latest["refused"]
        raise (ServiceError if by_the_service else InputError)(message.strip())
    return _finished(latest, client)


def _usable(submission: Document, protocol: str) -> dict[str, str]:
    """By profile, the ids of the entry's evaluations that have finished or may yet."""
    siblings = (each for each in submission["evaluations"] if each["protocol"] == protocol)
    return {each["profile"]: each["id"] for each in siblings if each["status"] in USABLE}


def _finished(submission: Document, client: Client) -> Side:
    require_success(submission := client.wait(submission))
    return Side(result_files.from_fields(submission, submission["id"], Result), submission)


def _is_json_file(path: Path) -> bool:
    """An entry's name is often its checkpoint's, and that file may lie here too."""
    try:
        with path.open("rb") as file:
            return file.read(64).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{")
    except (OSError, ValueError):
        return False
