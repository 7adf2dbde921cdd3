"""Hashes of what is measured. Outcomes are comparable only under equal hashes."""

import hashlib
import json
from functools import lru_cache

from lcabench.benchmark.data.tracks import Track
from lcabench.benchmark.protocols.family import Family, applied
from lcabench.benchmark.protocols.registry import all_protocols


def family_hash(family: Family, track: Track, paper_exact: bool = False) -> str:
    return hash_on(applied(family, track.video), family.digest(track), paper_exact)


@lru_cache(maxsize=4096)
def hash_on(family: Family, data: str | None, paper_exact: bool) -> str:
    attack = family.attack_settings and family.attack_settings | {"paper_exact": paper_exact}
    builds_on = [hash_on(each, data, paper_exact) for each in family.builds_on]
    return short_hash([family.cells, attack, family.revision, data, *builds_on])


def current_hashes(track: Track) -> list[str]:
    """Those of all the work on this track, under every protocol, that this machine has the data for."""
    families = (each for protocol in all_protocols().values() for each in protocol.families_on(track.name, track.video))
    parts = (part for family in families for part in (family, family.survey) if part and part.digest(track))
    return list(dict.fromkeys(family_hash(part, track) for part in parts))


def short_hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
