"""Why the service turns a request down. Each message is written for the user."""

from collections.abc import Iterator
from contextlib import contextmanager

from lcabench.benchmark.errors import InputError


class FieldError(InputError):
    """One field of a form is at fault."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


class NotFoundError(InputError):
    """It does not exist, or the asker may not know that it does."""


class ForbiddenError(InputError):
    pass


class ConflictError(InputError):
    """The request is sound, but not in the entry's present state."""


class TooManyError(InputError):
    """The same request can succeed later."""

    def __init__(self, message: str, wait_seconds: int = 60) -> None:
        super().__init__(message)
        self.headers = {"Retry-After": str(wait_seconds)}


@contextmanager
def blaming(field: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise FieldError(field, str(error)) from None
