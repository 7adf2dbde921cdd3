"""The service's configuration, from `LCABENCH_*` variables. With none set, everything is embedded."""

from pathlib import Path

from pydantic import ByteSize, Field, PositiveFloat, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from lcabench.benchmark.home import home


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="LCABENCH_", env_ignore_empty=True, str_strip_whitespace=True)

    database_url: str = Field(default_factory=lambda: f"sqlite:///{home() / 'lcabench.db'}")
    # A file of its own, because the transport takes a write lock at every poll.
    broker_url: str = Field(default_factory=lambda: f"sqla+sqlite:///{home() / 'broker.db'}")
    storage_url: str = Field(default_factory=lambda: str(home() / "checkpoints"))
    max_upload: ByteSize = ByteSize(2 * 2**30)
    max_memory: ByteSize = ByteSize(8 * 2**30)  # resident, for a process that reads or runs a model
    max_seconds: PositiveFloat = 1800  # for one conversion, inspection or shard
    lease_seconds: PositiveFloat = 20

    @field_validator("database_url")
    @classmethod
    def _name_the_driver(cls, url: str) -> str:
        scheme, separator, rest = url.partition("://")
        return f"postgresql+psycopg://{rest}" if separator and scheme in ("postgres", "postgresql") else url

    @field_validator("storage_url")
    @classmethod
    def _is_a_folder(cls, url: str) -> str:
        if "://" in url.removeprefix("file://"):
            raise ValueError("must be a folder that the server and every worker can reach")
        return url.removeprefix("file://")

    @property
    def storage_folder(self) -> Path:
        return Path(self.storage_url).expanduser().absolute()
