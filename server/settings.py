"""The service's configuration, from `LCABENCH_*` variables. With none set, everything is embedded."""

import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

import limits
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from lcabench.benchmark.checkpoints.limits import MAX_FILE_BYTES
from lcabench.benchmark.runtime.home import home

PADDING = " \t\r\n\ufeff\"'"  # what a file of variables leaves on a value: `docker --env-file` keeps its quotes


def _one_rate(text: str) -> str:
    rate, *others = limits.parse_many(text)
    if others:
        raise ValueError("must be one rate, such as 30/minute")
    return str(rate)


def _names(given: object) -> object:
    return re.findall(r"[^\s,;]+", given.lower()) if isinstance(given, str) else given


Rate = Annotated[str, AfterValidator(_one_rate)]
Names = Annotated[frozenset[str], NoDecode, BeforeValidator(_names)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="LCABENCH_")

    database_url: str = Field(default_factory=lambda: f"sqlite:///{home() / 'lcabench.db'}")
    # A file of its own, because the transport takes a write lock at every poll.
    broker_url: str = Field(default_factory=lambda: f"sqla+sqlite:///{home() / 'broker.db'}")
    storage_url: str = Field(default_factory=lambda: str(home() / "checkpoints"))

    public_url: str | None = None  # what users type, when a proxy stands before the server
    trusted_proxies: str = "127.0.0.1,::1"  # whose X-Forwarded-For and X-Forwarded-Proto are believed
    log_level: Annotated[Literal["DEBUG", "INFO", "WARNING", "ERROR"], BeforeValidator(str.upper)] = "INFO"

    references: bool = True  # whether the server imports the shipped CIFAR-10 references
    examples: bool = True  # whether its first start queues the digits models
    shown_tracks: Names = frozenset()  # own tracks whose pictures everyone may see

    max_upload: ByteSize = ByteSize(MAX_FILE_BYTES)
    max_memory: ByteSize = ByteSize(8 * 2**30)  # resident, for a process that reads or runs a model
    max_seconds: PositiveFloat = 1800  # for one conversion, inspection or shard
    lease_seconds: PositiveFloat = 20

    max_queued: PositiveInt = 1000  # unfinished submissions, for each user
    max_stored: ByteSize = ByteSize(200 * 2**30)  # for each user
    upload_rate: Rate = "10000/hour"  # for each user
    sign_in_rate: Rate = "30/minute"  # of failures, for each address

    @model_validator(mode="before")
    @classmethod
    def _trim(cls, given: dict[str, object]) -> dict[str, object]:
        """A variable that is blank counts as unset."""
        trimmed = {name: value.strip(PADDING) if isinstance(value, str) else value for name, value in given.items()}
        return {name: value for name, value in trimmed.items() if value != ""}

    @field_validator("database_url")
    @classmethod
    def _is_postgresql_or_sqlite(cls, url: str) -> str:
        with suppress(ArgumentError, ValueError):  # the parser's own message could quote the password
            match make_url(url).get_backend_name().lower():
                case "postgres" | "postgresql":
                    return f"postgresql+psycopg://{url.partition('://')[2]}"
                case "sqlite":
                    return url
        raise ValueError("must look like postgresql://user:password@host/database")

    @field_validator("broker_url")
    @classmethod
    def _has_a_scheme(cls, url: str) -> str:
        """kombu would take a bare host name for an AMQP server's, and no worker would ever be woken."""
        with suppress(ValueError):
            if "://" in url and urlsplit(url).port != 0:
                return url
        raise ValueError("must look like redis://:password@host/0, with any / ? or # in the password percent-encoded")

    @field_validator("storage_url")
    @classmethod
    def _is_a_folder_or_s3(cls, url: str) -> str:
        if "://" not in (path := url.removeprefix("file://")):
            return str(Path(path).expanduser().absolute())
        if not url.startswith("s3://"):
            raise ValueError("must be a folder that the server and every worker can reach, or s3://BUCKET/PREFIX")
        if not find_spec("s3fs"):
            raise ValueError("S3 needs `pip install '.[s3]'`, run in lcabench's source folder")
        return url.rstrip("/")

    @field_validator("public_url")
    @classmethod
    def _is_an_origin(cls, url: str | None) -> str | None:
        if url is None:
            return None
        scheme, _, host = url.rstrip("/").lower().partition("://")
        if scheme not in ("http", "https") or not host or "/" in host:
            raise ValueError("must be an address with no path, such as https://bench.example.org")
        return f"{scheme}://{host}"
