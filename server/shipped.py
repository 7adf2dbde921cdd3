"""The entries that a new installation starts with."""

from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from lcabench.benchmark import references
from lcabench.benchmark.examples import EXAMPLES
from lcabench.benchmark.protocol import DEFAULT_PROFILE
from lcabench.server import accounts
from lcabench.server.details import Details
from lcabench.server.errors import ForbiddenError, TooManyError
from lcabench.server.imports import Parcel, import_entry
from lcabench.server.service import Service
from lcabench.server.submissions import Upload, submit
from lcabench.server.tables import LoadedReference

OWNER = "lcabench"
OVER_QUOTA = (TooManyError, ForbiddenError)  # the limits may be too low even for these


def submit_examples(service: Service) -> None:
    """Queue the digits models, on the first start only."""
    if not accounts.create_once(service, OWNER):
        return
    with service.sessions() as session:
        owner = accounts.get_user(session, OWNER)
    for example in EXAMPLES.values():
        with example.path.open("rb") as file, suppress(*OVER_QUOTA):
            upload = Upload(file, example.path.name, example.track, settings={})
            submit(service, owner, upload, DEFAULT_PROFILE, Details(name=example.title, share_weights=True))


def load_references(service: Service) -> None:
    """Import each reference once, so that one which is deleted stays away."""
    accounts.create_once(service, OWNER)
    with service.sessions() as session:
        owner = accounts.get_user(session, OWNER)
        loaded = set(session.scalars(select(LoadedReference.name)))
    for reference in references.shipped().values():
        if reference.name in loaded:
            continue
        overtaken_or_refused = suppress(IntegrityError, *OVER_QUOTA)  # another server may be loading it too
        with reference.result.open("rb") as file, reference.weights.open("rb") as weights, overtaken_or_refused:
            details = Details(name=reference.title, share_weights=True)
            import_entry(service, owner, Parcel(file, reference.result.name, weights), details, reference)
