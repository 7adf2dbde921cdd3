"""A protocol as the API describes it."""

from typing import Any

from pydantic import BaseModel, Field

from lcabench.benchmark.data.tracks import Track, all_tracks
from lcabench.benchmark.protocols.family import Condition, Family
from lcabench.benchmark.protocols.protocol import Protocol
from lcabench.benchmark.protocols.registry import all_protocols


class FamilyDocument(BaseModel):
    name: str
    title: str
    summary: str
    conditions: tuple[Condition, ...]
    passes: int = Field(description="A typical cost for one sample, in forward passes.")
    scored: bool = Field(description="Whether it counts toward the overall score.")
    only_track: str | None
    only_video: bool
    attack: dict[str, Any] | None
    revision: int


class ProtocolDocument(BaseModel):
    name: str
    title: str
    seeds: tuple[int, ...]
    profiles: dict[str, int] = Field(description="Samples a seed. A result's `plan.counts` has the exceptions.")
    default_profile: str
    families: list[FamilyDocument]
    tracks: list[Track]
    protocols: list[str] = Field(description="The names of all that are installed.")


def describe(protocol: Protocol) -> ProtocolDocument:
    return ProtocolDocument(
        name=protocol.name,
        title=protocol.title,
        seeds=protocol.seeds,
        profiles={name: profile.samples for name, profile in protocol.profiles.items()},
        default_profile=protocol.default_profile,
        families=[_family(each, scored=each in protocol.overall) for each in protocol.families],
        tracks=list(all_tracks().values()),
        protocols=list(all_protocols()),
    )


def _family(family: Family, scored: bool) -> FamilyDocument:
    declared = {name: getattr(family, name) for name in FamilyDocument.model_fields.keys() - {"scored", "attack"}}
    return FamilyDocument(**declared, scored=scored, attack=family.attack_settings)
