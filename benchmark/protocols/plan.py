"""What one evaluation measures: the protocol applied to a track."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import lru_cache
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, model_validator

from lcabench.benchmark.data import cifar10c, datasets, decoded
from lcabench.benchmark.data.tracks import Track, get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocols.protocol import (
    AUDIT,
    BANDITS,
    CIFAR10C,
    CIFAR10C_OTHER,
    FAMILIES,
    PGD,
    PROFILES,
    REQUIRED_AUDIT,
    SEEDS,
    VIDEO,
    Family,
    applied,
    families_of,
    get_profile,
)

Audit = Literal["requested", "required"]

MAX_SEED = 2**32 - 1  # NumPy's limit
_AUDITS = {"requested": AUDIT, "required": REQUIRED_AUDIT}


Units = tuple[tuple[NonNegativeInt, ...], ...]  # (seed, position)


class DatasetFacts(BaseModel, frozen=True):
    """A test set that was decoded from a user's files. With this, a result can be read where the track is unknown."""

    label: str = Field(description="The track's title, with any note that it is partial or not the first split.")
    digest: str
    partial: bool
    files: PositiveInt = Field(description="The test images or videos that were used.")
    expected_files: PositiveInt = Field(description="Those in a complete copy.")
    split: int | None
    shape: tuple[PositiveInt, ...]
    classes: tuple[str, ...]
    clip_units: Units = Field(description="For video, by seed and position: the recording that the clip is from.")
    video_units: Units = Field(description="The same for the videos that the `video` family draws.")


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
    dataset: DatasetFacts | None = Field(None, description="Null on cifar10 and digits.")

    @model_validator(mode="after")
    def _check_units(self) -> Self:
        if self.dataset and self.video:
            for family, units in ((None, self.dataset.clip_units), (VIDEO.name, self.dataset.video_units)):
                fits = all(len(row) == self.count(family) and max(row, default=0) < self.test_size for row in units)
                if not fits or len(units) != len(self.seeds):
                    raise ValueError("The dataset's units do not fit the seeds and samples.")
        return self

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
            audit="requested" if any(family.name == AUDIT.name for family in families) else None,
            dataset=_facts(track, seeds, samples),
        )

    def with_audit(self, audit: Audit | None) -> Self:
        hashes = {name: digest for name, digest in self.hashes.items() if name != AUDIT.name}
        if audit:
            hashes[AUDIT.name] = _family_hash(applied(_AUDITS[audit], self.video), self._digest, self.paper_exact)
        return self.model_copy(update={"hashes": hashes, "audit": audit})

    def family(self, name: str) -> Family:
        if self.dataset and name == VIDEO.name:
            return replace(VIDEO, passes=max(1, self.test_size // self.dataset.files))
        return applied(_AUDITS[self.audit] if self.audit and name == AUDIT.name else FAMILIES[name], self.video)

    @property
    def about(self) -> DatasetFacts | Track:
        """The label, shape and classes of the data that was measured, whatever the track holds by now."""
        return self.dataset or get_track(self.track)

    @property
    def video(self) -> bool:
        return len(self.about.shape) == 4

    def fits(self, track: Track) -> bool:
        """Whether a model that was made for this plan's data takes the track's samples and means its classes."""
        return (self.about.shape, self.about.classes) == (track.shape, track.classes)

    @property
    def _digest(self) -> str:
        return self.dataset.digest if self.dataset else datasets.digest(get_track(self.track))

    @property
    def families(self) -> list[Family]:
        return [self.family(name) for name in FAMILIES if name in self.hashes]

    @property
    def work(self) -> int:
        """A typical cost for each seed, in forward passes."""
        return sum(self.count(family.name) * family.passes for family in self.families)

    def count(self, family: str | None = None) -> int:
        """How many positions a family has. The `video` family draws whole videos, of which there are fewer."""
        return min(self.samples, self._population(family))

    def drawn(self, family: str | None = None) -> NDArray[np.int64]:
        """The places in the test set of the samples, or videos, that a family draws, as (seed, position)."""
        return _draw(self.seeds, self._population(family), self.samples)

    def units(self, family: str | None = None) -> NDArray[np.int64]:
        """For each of those, a number that it shares with all that it is not independent of."""
        if self.dataset and self.video:
            units = self.dataset.video_units if family == VIDEO.name else self.dataset.clip_units
            return np.array(units)[:, : self.samples]
        return self.indices

    def _population(self, family: str | None) -> int:
        return self.dataset.files if self.dataset and family == VIDEO.name else self.test_size

    @property
    def indices(self) -> NDArray[np.int64]:
        """The samples' places in the test set, as (seed, position)."""
        return self.drawn()

    @property
    def protocol_hash(self) -> str:
        """Results share a ranking only when this is equal."""
        return _hash(self.with_audit("required").hashes)  # audited or not, each entry would have met this one


def current_hashes(tracks: Iterable[Track]) -> list[str]:
    """The hash of every family on these tracks, under the data that this machine holds."""
    return [
        family_hash(applied(family, track.video), track)
        for track in tracks
        for family in (*_choose(track, None), *_AUDITS.values())
    ]


def family_hash(family: Family, track: Track, paper_exact: bool = False) -> str:
    digests = {CIFAR10C.name: cifar10c.digest, CIFAR10C_OTHER.name: cifar10c.others_digest}
    data = digests[family.name]() if family.name in digests else datasets.digest(track)
    return _family_hash(family, data, paper_exact)


@lru_cache(maxsize=4096)
def _family_hash(family: Family, data: str | None, paper_exact: bool) -> str:
    attack = family.attack and {**asdict(family.attack), "paper_exact": paper_exact}
    builds_on = [_family_hash(each, data, paper_exact) for each in (PGD, BANDITS) if family.name == AUDIT.name]
    return _hash([family.cells, attack, family.revision, data, *builds_on])


def _choose(track: Track, only: Iterable[str] | None) -> list[Family]:
    """The families that `only` names. By default, all but the audit."""
    families = [
        family
        for family in families_of(track.name, track.video)
        if family != CIFAR10C_OTHER or cifar10c.others_digest()
    ]
    if only is None:
        return [family for family in families if family.name != AUDIT.name]
    wanted, names = {name.strip().lower() for name in only}, [family.name for family in families]
    if not wanted or wanted - set(names):
        unknown = ", ".join(map(repr, sorted(wanted - set(names)))) or "chosen"
        raise InputError(f"The {track.name} track has no family {unknown}. Choose from {', '.join(names)}.")
    return [family for family in families if family.name in wanted]


@lru_cache(maxsize=256)
def _facts(track: Track, seeds: tuple[int, ...], samples: int) -> DatasetFacts | None:
    if not (edition := track.edition):
        return None
    clip_units, video_units = [], []
    if track.video:
        files = decoded.index(track)
        clip_units = np.repeat(files["unit"], files["samples"])[_draw(seeds, track.test_size, samples)].tolist()
        video_units = files["unit"][_draw(seeds, len(files), samples)].tolist()
    return DatasetFacts(
        label=track.label,
        digest=edition.digest,
        partial=edition.partial,
        files=edition.files,
        expected_files=edition.expected,
        split=edition.split,
        shape=track.shape,
        classes=track.classes,
        clip_units=clip_units,
        video_units=video_units,
    )


def _draw(seeds: tuple[int, ...], population: int, samples: int) -> NDArray[np.int64]:
    return np.stack([_sample_order(seed, population)[:samples] for seed in seeds])


@lru_cache(maxsize=32)
def _sample_order(seed: int, test_size: int) -> NDArray[np.int64]:
    return np.random.RandomState(seed).permutation(test_size)


def _hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
