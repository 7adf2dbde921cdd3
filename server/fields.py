"""Fields that several requests share."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationInfo

from lcabench.benchmark.data.tracks import BUILT_IN, get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocols.registry import DEFAULT_PROTOCOL, all_protocols, get_protocol


def _own_profile(name: str, info: ValidationInfo) -> str:
    return get_protocol(info.data.get("protocol")).profile_name(name)


def _any_profile(name: str) -> str:
    known = dict.fromkeys(profile for protocol in all_protocols().values() for profile in protocol.profiles)
    if (spelled := name.strip().lower()) not in known:
        raise InputError(f"There is no profile {name!r}. Choose from {', '.join(known)}.")
    return spelled


AnyCase = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
TrackName = Annotated[
    str,
    AfterValidator(lambda name: get_track(name).name),
    Field(description="One of the tracks that `GET /protocol` lists.", examples=list(BUILT_IN)),
]
ProtocolName = Annotated[
    str,
    AfterValidator(lambda name: get_protocol(name).name),
    Field(description="One of the protocols that `GET /protocol` lists.", examples=[DEFAULT_PROTOCOL.name]),
]
_PROFILE = Field(description="One of the protocol's profiles.", examples=list(DEFAULT_PROTOCOL.profiles))
ProfileName = Annotated[str, AfterValidator(_own_profile), _PROFILE]  # of the `protocol` field, which must come first
AnyProfileName = Annotated[str, AfterValidator(_any_profile), _PROFILE]


class Page(BaseModel):
    limit: int = Field(50, ge=1, le=500)
    offset: int = Field(0, ge=0, le=10**9)
