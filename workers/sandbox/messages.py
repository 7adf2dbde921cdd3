"""What a worker and its model processes say to each other. It is JSON, because a model process is not trusted."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from lcabench.benchmark.models.description import ModelCard
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.shards import Shard
from lcabench.benchmark.results.document import Inspection
from lcabench.benchmark.results.kept_images import KeptImage

MAX_REPLY_BYTES = 256 * 2**20


class Convert(BaseModel):
    verb: Literal["convert"] = "convert"
    track: str
    settings: dict[str, str]
    source: Path
    companion: Path | None
    target: Path


class Inspect(BaseModel):
    """Resolve the model's settings, and keep it loaded."""

    verb: Literal["inspect"] = "inspect"
    track: str
    settings: dict[str, str]
    converted: Path


class Load(BaseModel):
    verb: Literal["load"] = "load"
    track: str
    card: ModelCard
    converted: Path


class RunShard(BaseModel):
    verb: Literal["run"] = "run"
    plan: Plan
    shard: Shard
    still_open: list[list[list[bool]]] | None = None


Request = Convert | Inspect | Load | RunShard
REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="verb")])


class Reply(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    refusal: str | None = None  # the submission cannot be evaluated
    failure: str | None = None  # something else went wrong
    inspection: Inspection | None = None
    measured: bytes = b""
    kept_images: list[KeptImage] = []
    device: str | None = None
