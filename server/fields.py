"""Fields that several requests share."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from lcabench.benchmark.data.tracks import BUILT_IN, get_track
from lcabench.benchmark.protocols.registry import DEFAULT_PROTOCOL

AnyCase = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
TrackName = Annotated[
    str,
    AfterValidator(lambda name: get_track(name).name),
    Field(description="One of the tracks that `GET /protocol` lists.", examples=list(BUILT_IN)),
]
ProfileName = Annotated[
    str,
    AfterValidator(DEFAULT_PROTOCOL.profile_name),
    Field(json_schema_extra={"enum": list(DEFAULT_PROTOCOL.profiles)}),
]


class Page(BaseModel):
    limit: int = Field(50, ge=1, le=500)
    offset: int = Field(0, ge=0, le=10**9)
