"""The entries that a new installation starts with."""

from contextlib import suppress
from functools import partial

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from lcabench.benchmark.pretrained import references
from lcabench.benchmark.pretrained.examples import EXAMPLES
from lcabench.benchmark.protocols.registry import DEFAULT_PROTOCOL
from lcabench.benchmark.results import result_files
from lcabench.server.accounts import users
from lcabench.server.db.accounts import User
from lcabench.server.db.entries import Entry, Evaluation, LoadedReference
from lcabench.server.db.origins import SHIPPED_OWNER
from lcabench.server.entries import evaluations
from lcabench.server.entries.changes import Scope
from lcabench.server.entries.details import Details
from lcabench.server.entries.imports import Parcel, import_entry, take_outcomes
from lcabench.server.entries.submissions import Upload, submit
from lcabench.server.errors import ForbiddenError, TooManyError
from lcabench.server.service import Service

# Another server may be entering the same one, and the limits may be too low even for these.
OVERTAKEN_OR_REFUSED = (IntegrityError, TooManyError, ForbiddenError)


def submit_examples(service: Service) -> None:
    """Queue each digits model once, so that one which is deleted stays away."""
    owner, loaded = _owner_and_loaded(service)
    scope = Scope(DEFAULT_PROTOCOL.name, DEFAULT_PROTOCOL.default_profile)
    for name, example in EXAMPLES.items():
        if (mark := f"example {name}") in loaded:
            continue
        with example.path.open("rb") as file, suppress(*OVERTAKEN_OR_REFUSED):
            upload = Upload(file, example.path.name, example.track, settings={})
            details = Details(name=example.title, share_weights=True)
            submit(service, owner, upload, scope, details, start=partial(_start_example, mark))


def load_references(service: Service) -> None:
    """Import each reference once, so that one which is deleted stays away."""
    owner, loaded = _owner_and_loaded(service)
    for reference in references.available().values():
        if reference.name in loaded:
            continue
        with (
            reference.result.open("rb") as file,
            reference.weights.open("rb") as weights,
            suppress(*OVERTAKEN_OR_REFUSED),
        ):
            details = Details(name=reference.title, share_weights=True)
            import_entry(service, owner, Parcel(file, reference.result.name, weights), details, reference)


def update_references(service: Service) -> None:
    """After an upgrade, the references that are here take their new parts from the shipped results, and run nothing."""
    by_command = {each.command: each for each in references.available().values()}
    shipped = (
        select(Evaluation).join(Entry).join(User).where(User.name == SHIPPED_OWNER, Evaluation.origin.is_not(None))
    )
    with service.sessions() as session:
        candidates = session.scalars(shipped.where(Evaluation.status.not_in(evaluations.STOPPED))).all()
    for each in candidates:
        training = each.origin and each.origin.reference
        reference = by_command.get(training.command) if training else None
        if reference and each.protocol_hash != evaluations.current_plan(each).protocol_hash:
            with service.sessions.begin() as session:
                _update(session, evaluations.lock(session, each.id), reference)


def _update(session: Session, evaluation: Evaluation, reference: references.Reference) -> None:
    result, stored = result_files.read(reference.result), evaluation.entry.inspection
    if stored and stored.card.weights_sha256 == result_files.card_of(result).weights_sha256:
        take_outcomes(session, evaluation, result_files.measurements_of(result), result.devices, reference)
        evaluations.start(session, evaluation)


def _owner_and_loaded(service: Service) -> tuple[User, set[str]]:
    users.create_once(service, SHIPPED_OWNER)
    with service.sessions() as session:
        return users.get_user(session, SHIPPED_OWNER), set(session.scalars(select(LoadedReference.name)))


def _start_example(mark: str, session: Session, evaluation: Evaluation) -> None:
    session.add(LoadedReference(name=mark))
    evaluations.start(session, evaluation)
