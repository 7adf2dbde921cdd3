"""A storage belongs to one database, and carries a mark that says which."""

import io

from pydantic import BaseModel, ValidationError
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from lcabench.server.db.accounts import User
from lcabench.server.db.entries import Entry
from lcabench.server.db.origins import SHIPPED_OWNER
from lcabench.server.db.storage import Installation
from lcabench.server.entries import retention
from lcabench.server.service import Service
from lcabench.server.storage import MARK, Storage, StorageError


class Mark(BaseModel):
    installation: str
    database: str  # its address when the mark was made, for messages


class MismatchError(StorageError):
    def __init__(self, service: Service, cause: str) -> None:
        super().__init__(
            f"The storage {service.settings.storage_url} does not belong to the database {_address(service)}: {cause}. "
            "Check LCABENCH_DATABASE_URL and LCABENCH_STORAGE_URL, which must be the same for the server and every "
            "worker. If you mean to use these two together, run `lcabench adopt-storage`."
        )


def require(service: Service) -> None:
    """Refuse a storage that is not this database's. One without a mark gets it, if its files leave no doubt."""
    with service.sessions() as session:
        installation = session.scalars(select(Installation)).one()
    if installation.paired:
        require_mark(service, installation.id)
        return
    with service.sessions.begin() as session:
        installation = _lock(session)  # a server and its workers may start together
        if installation.paired or service.storage.has(MARK):
            require_mark(service, installation.id)
        elif doubt := _doubt(session, service.storage):
            raise MismatchError(service, doubt)
        else:
            _write_mark(service, installation)
        installation.paired = True


def require_mark(service: Service, installation_id: str | None) -> None:
    try:
        mark = Mark.model_validate_json(b"".join(service.storage.read(MARK)))
    except (FileNotFoundError, ValidationError):
        raise MismatchError(service, f"its {MARK} is missing or damaged") from None
    if mark.installation != installation_id:
        raise MismatchError(service, f"it belongs to another, which was at {mark.database}")


def adopt(service: Service) -> None:
    """Pair the two, whatever either was paired with."""
    with service.sessions.begin() as session:
        installation = _lock(session)
        _write_mark(service, installation)
        installation.paired = True


def _doubt(session: Session, storage: Storage) -> str | None:
    stored, needed = storage.all_names(), retention.needed_files(session)
    # Every installation has the shipped models, so sharing those proves nothing.
    shipped = retention.needed_files(session, Entry.owner.has(User.name == SHIPPED_OWNER))
    if (stored & needed) - shipped:
        return None
    if stored - shipped:
        return "it holds files, and the database knows none of those that were submitted"
    if needed - shipped or (needed and not stored):
        return "it holds none of the models that were submitted to the database"
    return None


def _lock(session: Session) -> Installation:
    return session.scalars(update(Installation).values(paired=Installation.paired).returning(Installation)).one()


def _write_mark(service: Service, installation: Installation) -> None:
    mark = Mark(installation=installation.id, database=_address(service))
    service.storage.replace(MARK, io.BytesIO(mark.model_dump_json().encode()), draft=f"{MARK}.draft")


def _address(service: Service) -> str:
    """Without the password, which a query can hold too."""
    return service.engine.url.set(query={}).render_as_string(hide_password=True)
