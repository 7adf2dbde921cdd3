"""What one evaluation measures: the protocol applied to a track."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict
from functools import lru_cache
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from lcabench.benchmark.data import cifar10c, datasets
from lcabench.benchmark.data.tracks import Track, get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocol import (
    AUDIT,
    BANDITS,
    CIFAR10C,
    CIFAR10C_OTHER,
    FAMILIES,
    PGD,
    PROFILES,
    REQUIRED_AUDIT,
    SEEDS,
    Family,
    families_of,
    get_profile,
)

Audit = Literal["requested", "required"]

MAX_SEED = 2**32 - 1  # NumPy's limit
_AUDITS = {"requested": AUDIT, "required": REQUIRED_AUDIT}


class Plan(BaseModel, frozen=True):
    """Two results with equal plans saw the same samples and the same noise, so they can be paired."""

    track: str
    test_size: int = Field(description="Samples in the whole test set.")
    samples: int = Field(description="Samples a seed: a prefix of `RandomState(seed).permutation(test_size)`.")
    seeds: tuple[int, ...]
    hashes: dict[str, str] = Field(description="For each family, a hash of its settings and its data.")
    cifar10c: Literal["official", "regenerated"] | None
    paper_exact: bool
    audit: Audit | None = Field(description="Required, when a check fired; it then gives the `pgd` score.")

    @classmethod
    def of(
        cls,
        track: Track,
        profile: str,
        *,
        samples: int | None = None,
        seeds: Iterable[int] = SEEDS,
        only: Iterable[str] | None = None,
        paper_exact: bool = False,
    ) -> Self:
        samples = PROFILES[get_profile(profile)] if samples is None else samples
        if samples < 1:
            raise InputError(f"The number of samples must be at least 1, not {samples}.")
        seeds = tuple(sorted(set(seeds)))
        if not seeds or seeds[0] < 0 or seeds[-1] > MAX_SEED:
            raise InputError(f"Give at least one seed, each from 0 to {MAX_SEED}.")
        families = _choose(track, only)
        return cls(
            track=track.name,
            test_size=track.test_size,
            samples=min(samples, track.test_size),
            seeds=seeds,
            hashes={family.name: family_hash(family, track, paper_exact) for family in families},
            cifar10c=cifar10c.source() if CIFAR10C in families else None,
            paper_exact=paper_exact,
            audit="requested" if AUDIT in families else None,
        )

    def with_audit(self, audit: Audit | None) -> Self:
        hashes = {name: digest for name, digest in self.hashes.items() if name != AUDIT.name}
        if audit:
            hashes[AUDIT.name] = family_hash(_AUDITS[audit], get_track(self.track), self.paper_exact)
        return self.model_copy(update={"hashes": hashes, "audit": audit})

    def family(self, name: str) -> Family:
        return _AUDITS[self.audit] if self.audit and name == AUDIT.name else FAMILIES[name]

    @property
    def families(self) -> list[Family]:
        return [self.family(name) for name in FAMILIES if name in self.hashes]

    @property
    def work(self) -> int:
        """A typical cost for each seed, in forward passes."""
        return self.samples * sum(family.passes for family in self.families)

    @property
    def indices(self) -> NDArray[np.int64]:
        """The samples' places in the test set, as (seed, position)."""
        return np.stack([_sample_order(seed, self.test_size)[: self.samples] for seed in self.seeds])

    @property
    def protocol_hash(self) -> str:
        """Results share a ranking only when this is equal."""
        return _hash(self.with_audit("required").hashes)  # audited or not, each entry would have met this one


def current_hashes(tracks: Iterable[Track]) -> list[str]:
    """The hash of every family on these tracks, under the data that this machine holds."""
    return [family_hash(family, track) for track in tracks for family in (*_choose(track, None), *_AUDITS.values())]


def family_hash(family: Family, track: Track, paper_exact: bool = False) -> str:
    digests = {CIFAR10C.name: cifar10c.digest, CIFAR10C_OTHER.name: cifar10c.others_digest}
    data = digests[family.name]() if family.name in digests else datasets.digest(track)
    return _family_hash(family, data, paper_exact)


@lru_cache(maxsize=128)
def _family_hash(family: Family, data: str | None, paper_exact: bool) -> str:
    attack = family.attack and {**asdict(family.attack), "paper_exact": paper_exact}
    builds_on = [_family_hash(each, data, paper_exact) for each in (PGD, BANDITS) if family.name == AUDIT.name]
    return _hash([family.cells, attack, family.revision, data, *builds_on])


def _choose(track: Track, only: Iterable[str] | None) -> list[Family]:
    """The families that `only` names. By default, all but the audit."""
    families = [family for family in families_of(track) if family != CIFAR10C_OTHER or cifar10c.others_digest()]
    if only is None:
        return [family for family in families if family != AUDIT]
    wanted, names = {name.strip().lower() for name in only}, [family.name for family in families]
    if not wanted or wanted - set(names):
        unknown = ", ".join(map(repr, sorted(wanted - set(names)))) or "chosen"
        raise InputError(f"The {track.name} track has no family {unknown}. Choose from {', '.join(names)}.")
    return [family for family in families if family.name in wanted]


@lru_cache(maxsize=32)
def _sample_order(seed: int, test_size: int) -> NDArray[np.int64]:
    return np.random.RandomState(seed).permutation(test_size)


def _hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
