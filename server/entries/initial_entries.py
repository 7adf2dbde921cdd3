"""The entries that a new installation starts with."""

from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from lcabench.benchmark.pretrained import references
from lcabench.benchmark.pretrained.examples import EXAMPLES
from lcabench.benchmark.protocols.protocol import DEFAULT_PROFILE
from lcabench.server.accounts import users
from lcabench.server.db.entries import LoadedReference
from lcabench.server.entries.details import Details
from lcabench.server.entries.imports import Parcel, import_entry
from lcabench.server.entries.submissions import Upload, submit
from lcabench.server.errors import ForbiddenError, TooManyError
from lcabench.server.service import Service

OWNER = "lcabench"
OVER_QUOTA = (TooManyError, ForbiddenError)  # the limits may be too low even for these


def submit_examples(service: Service) -> None:
    """Queue the digits models, on the first start only."""
    if not users.create_once(service, OWNER):
        return
    with service.sessions() as session:
        owner = users.get_user(session, OWNER)
    for example in EXAMPLES.values():
        with example.path.open("rb") as file, suppress(*OVER_QUOTA):
            upload = Upload(file, example.path.name, example.track, settings={})
            submit(service, owner, upload, DEFAULT_PROFILE, Details(name=example.title, share_weights=True))


def load_references(service: Service) -> None:
    """Import each reference once, so that one which is deleted stays away."""
    users.create_once(service, OWNER)
    with service.sessions() as session:
        owner = users.get_user(session, OWNER)
        loaded = set(session.scalars(select(LoadedReference.name)))
    for reference in references.available().values():
        if reference.name in loaded:
            continue
        overtaken_or_refused = suppress(IntegrityError, *OVER_QUOTA)  # another server may be loading it too
        with reference.result.open("rb") as file, reference.weights.open("rb") as weights, overtaken_or_refused:
            details = Details(name=reference.title, share_weights=True)
            import_entry(service, owner, Parcel(file, reference.result.name, weights), details, reference)
