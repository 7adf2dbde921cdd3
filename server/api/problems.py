"""The one shape of every error, and which exception gets which status."""

import errno
import sqlite3
from collections.abc import Mapping
from typing import Any

from fastapi.exceptions import RequestValidationError
from psycopg.errors import DiskFull
from pydantic import BaseModel, Field
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from lcabench.benchmark.errors import InputError
from lcabench.server.errors import ConflictError, FieldError, ForbiddenError, NotFoundError, TooManyError
from lcabench.server.storage import StorageError

EXPECTED = (
    InputError,
    HTTPException,
    RequestValidationError,
    ClientDisconnect,
    OperationalError,
    OSError,
    StorageError,
)
STATUSES: dict[type[Exception], int] = {NotFoundError: 404, ForbiddenError: 403, ConflictError: 409, TooManyError: 429}
FULL = "The service's disk is full, so nothing was stored. Try again later."


class Problem(BaseModel):
    status: int
    detail: str = Field(description="The cause and the next step.")
    fields: dict[str, str] = Field({}, description="The same, for each field that is at fault.")


RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Problem, "description": "The request cannot be met."},
    "5XX": {"model": Problem, "description": "The service cannot meet it now."},
}


def problem_of(error: Exception) -> Problem:
    match error:
        case FieldError():
            return Problem(status=422, detail=str(error), fields={error.field: str(error)})
        case InputError():
            return Problem(status=STATUSES.get(type(error), 422), detail=str(error))
        case HTTPException():
            return Problem(status=error.status_code, detail=error.detail)
        case RequestValidationError():
            fields = dict(map(_fault, error.errors()))
            detail = " ".join(f"{field}: {message}" for field, message in fields.items())
            return Problem(status=422, detail=detail, fields=fields)
        case ClientDisconnect():
            return Problem(status=400, detail="The upload was broken off.")
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return Problem(status=507, detail=FULL)
        case StorageError():
            return Problem(status=503, detail="The service's storage is not available. Try again shortly.")
        case OperationalError(orig=DiskFull() | sqlite3.Error(sqlite_errorcode=sqlite3.SQLITE_FULL)):
            return Problem(status=507, detail=FULL)
        case OperationalError():
            return Problem(status=503, detail="The service's database is not available. Try again shortly.")
    return Problem(status=500, detail="The service failed. Its log has the cause.")


def _fault(fault: Mapping[str, Any]) -> tuple[str, str]:
    names = [part for part in fault["loc"] if isinstance(part, str)] or ["request"]
    message = "There is no such field" if fault["type"] == "extra_forbidden" else fault["msg"]
    return _encodable(names[-1]), _encodable(message.removeprefix("Value error, ").rstrip(".") + ".")


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
