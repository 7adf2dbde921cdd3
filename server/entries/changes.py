"""What an owner does with an entry that exists: edit it, or evaluate it further."""

from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy.orm import Session

from lcabench.server.accounts import quotas
from lcabench.server.db.base import new_id
from lcabench.server.db.entries import Entry, Evaluation
from lcabench.server.entries import evaluations, scores
from lcabench.server.entries.details import Details
from lcabench.server.service import Service


class Scope(NamedTuple):
    """What an evaluation measures. An entry has at most one evaluation of each."""

    protocol: str
    profile: str


class Accepted(NamedTuple):
    evaluation: Evaluation
    new: bool  # False if the entry had that evaluation already


def amend(session: Session, entry: Entry, details: Details) -> None:
    """Give a locked entry the details that were stated, and leave the others."""
    for name, value in details.given().items():
        setattr(entry, name, value)
    entry.name = entry.name or entry.file_name
    entry.public &= not entry.preview
    scores.follow_visibility(session, entry)


def extend(service: Service, entry_id: str, scope: Scope, change: Callable[[Session, Entry], None]) -> Accepted:
    """Make a `change` to the entry, and then give it this evaluation, or resume the one that it has."""
    with service.sessions.begin() as session:
        entry = evaluations.lock(session, entry_id).entry  # an entry has the id of its first evaluation
        change(session, entry)
        existing = next((each for each in entry.evaluations if (each.protocol, each.profile) == scope), None)
        if existing is None:
            evaluations.require_weights(entry)
            session.add(evaluation := Evaluation(id=new_id(), entry=entry, **scope._asdict()))
            session.flush()
        else:
            evaluation = existing
        if existing is None or existing.status in evaluations.STOPPED:
            evaluations.start(session, evaluation)
            quotas.admit(session, service.settings, entry.owner_id, uploaded=entry.inspection is None)
    if evaluation.status.active:
        service.broker.wake()
    return Accepted(evaluation, new=existing is None)
