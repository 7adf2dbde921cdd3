"""Opening the service from a command."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from lcabench.benchmark.errors import InputError
from lcabench.cli.exits import ServiceError

if TYPE_CHECKING:
    from lcabench.server.service import Service


@contextmanager
def open_service(with_storage: bool = False) -> Iterator["Service"]:
    """The service that the environment describes, with its database migrated, and if asked its storage checked."""
    from alembic.util import CommandError
    from sqlalchemy.exc import OperationalError

    from lcabench.migrations.upgrade import upgrade
    from lcabench.server.entries import pairing

    with open_unmigrated() as service:
        try:
            upgrade(service.engine)
        except OperationalError as error:
            raise ServiceError(f"The database cannot be used: {error.orig}") from None
        except CommandError as error:
            raise ServiceError(f"The database comes from a newer lcabench, so upgrade this one. {error}") from None
        if with_storage:
            pairing.require(service)
        yield service


@contextmanager
def open_unmigrated() -> Iterator["Service"]:
    from pydantic import ValidationError

    from lcabench.server.entries.pairing import MismatchError
    from lcabench.server.service import Service
    from lcabench.server.settings import Settings
    from lcabench.server.storage import StorageError

    try:
        service = Service(Settings())
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            f"LCABENCH_{str(fault['loc'][0]).upper()}: {fault['msg'].removeprefix('Value error, ')}."
        ) from None
    with closing(service):
        try:
            yield service
        except MismatchError as error:
            raise InputError(str(error)) from None
        except StorageError as error:
            raise ServiceError(f"LCABENCH_STORAGE_URL cannot be used. {error}") from None


def log_to_stderr(service: "Service") -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("lcabench").setLevel(service.settings.log_level)


def unconfinable(reason: str) -> str:
    return (
        f"Uploads cannot be confined on this machine ({reason}). Use Linux 5.13 or later with Landlock and "
        "libseccomp, or pass --unconfined if you trust everyone who has an account."
    )
