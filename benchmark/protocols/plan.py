"""What one evaluation measures: a protocol applied to a track."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, model_validator

from lcabench.benchmark.data import datasets, decoded
from lcabench.benchmark.data.tracks import Track, get_track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocols import sampling
from lcabench.benchmark.protocols.family import Audit, Family, applied
from lcabench.benchmark.protocols.hashes import family_hash, hash_on, short_hash
from lcabench.benchmark.protocols.protocol import OVERALL, Protocol
from lcabench.benchmark.protocols.registry import DEFAULT_PROTOCOL, get_protocol

MAX_SEED = 2**32 - 1  # NumPy's limit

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

    protocol: str = DEFAULT_PROTOCOL.name
    track: str
    test_size: int = Field(description="Samples in the whole test set.")
    samples: int = Field(description="Samples a seed: a prefix of `RandomState(seed).permutation(test_size)`.")
    counts: dict[str, PositiveInt] = Field(
        {}, description="The families that take more samples a seed than that, and the survey's samples in all."
    )
    seeds: tuple[int, ...]
    hashes: dict[str, str] = Field(description="For each family, a hash of its settings and its data.")
    survey_hash: str | None = Field(None, description="The same for the pass over the whole test set, if there is one.")
    cifar10c: Literal["official", "regenerated"] | None
    paper_exact: bool
    audit: Audit | None = Field(description="Required, when a check fired: `full_audit` then lowers other scores.")
    dataset: DatasetFacts | None = Field(None, description="Null on a track that is the same everywhere.")

    @model_validator(mode="after")
    def _check_units(self) -> Self:
        if self.dataset and self.video:
            videos = min(self.samples, self.dataset.files)
            for units, count in ((self.dataset.clip_units, self.positions), (self.dataset.video_units, videos)):
                fits = all(len(row) >= count and max(row, default=0) < self.test_size for row in units)
                if not fits or len(units) != len(self.seeds):
                    raise ValueError("The dataset's units do not fit the seeds and samples.")
        return self

    @classmethod
    def of(
        cls,
        track: Track,
        profile: str | None = None,
        *,
        protocol: str | None = None,
        samples: int | None = None,
        seeds: Iterable[int] | None = None,
        only: Iterable[str] | None = None,
        paper_exact: bool = False,
    ) -> Self:
        rules = get_protocol(protocol)
        extent = rules.profiles[rules.profile_name(profile)]
        if samples is not None and samples < 1:
            raise InputError(f"The number of samples must be at least 1, not {samples}.")
        seeds = tuple(sorted(set(rules.seeds if seeds is None else seeds)))
        if not seeds or seeds[0] < 0 or seeds[-1] > MAX_SEED:
            raise InputError(f"Give at least one seed, each from 0 to {MAX_SEED}.")
        families = rules.choose(track, only)
        if samples is not None:
            extent = sampling.free_profile(samples, families, len(seeds))
        counts = sampling.counts_of(extent, families, len(seeds), track.shape)
        survey = next((each.survey for each in families if each.survey and each.survey.name in counts), None)
        positions = max([extent.samples, *(counts.get(family.name, 0) for family in families)])
        return cls(
            protocol=rules.name,
            track=track.name,
            test_size=track.test_size,
            samples=min(extent.samples, track.test_size),
            counts={name: max(1, min(count, track.test_size)) for name, count in counts.items()},
            seeds=seeds,
            hashes={family.name: family_hash(family, track, paper_exact) for family in families},
            survey_hash=survey and family_hash(survey, track),
            cifar10c=next((family.source() for family in families if family.source), None),
            paper_exact=paper_exact,
            audit=next((family.audit for family in families if family.audit), None),
            dataset=facts_of(track, rules, seeds, positions, extent.samples),
        )

    def with_audit(self, audit: Audit | None) -> Self:
        audits = {family.name: family for family in self.rules.families_on(self.track, self.video) if family.audit}
        data = self.dataset.digest if self.dataset else datasets.digest(get_track(self.track))
        added = {name: hash_on(each, data, self.paper_exact) for name, each in audits.items() if each.audit == audit}
        hashes = {name: digest for name, digest in self.hashes.items() if name not in audits} | added
        return self.model_copy(update={"hashes": hashes, "audit": audit if added else None})

    def keeping(self, parts: Iterable[str]) -> Self:
        """The plan with these of its families, and with its survey if that is named too."""
        kept = set(parts)
        hashes = {name: digest for name, digest in self.hashes.items() if name in kept}
        audited = any(family.audit for family in self.families if family.name in kept)
        surveyed = self.survey and self.survey.name in kept
        changes = {"hashes": hashes, "audit": self.audit if audited else None}
        return self.model_copy(update=changes | {"survey_hash": self.survey_hash if surveyed else None})

    @property
    def rules(self) -> Protocol:
        return get_protocol(self.protocol)

    @property
    def families(self) -> list[Family]:
        return [self.family(family.name) for family in self.rules.families if family.name in self.hashes]

    @property
    def survey(self) -> Family | None:
        return next((each.survey for each in self.rules.families if each.survey), None) if self.survey_hash else None

    @property
    def parts(self) -> dict[str, str]:
        """The hashes of all that runs: the families, and the survey."""
        return self.hashes | ({self.survey.name: self.survey_hash} if self.survey and self.survey_hash else {})

    def family(self, name: str) -> Family:
        """A family or the survey, as this track runs it."""
        if self.survey and name == self.survey.name:
            return self.survey
        family = applied(self.rules.family(name), self.video)
        if self.dataset and family.draws == "videos":
            return replace(family, passes=family.passes * max(1, self.test_size // self.dataset.files))
        return family

    def title(self, score: str) -> str:
        """The heading for a family's score, or the overall one."""
        if score == OVERALL:
            return OVERALL.capitalize()
        family = self.rules.family(score)
        return f"{family.title} (regenerated)" if family.source and self.cifar10c == "regenerated" else family.title

    @property
    def estimand(self) -> str:
        """What a figure estimates, in one sentence for readers."""
        kind = "clips" if self.video else "images"
        sentence = f"Each figure estimates the accuracy on all {self.test_size:,} test {kind}, in percent"
        if self.survey and self.count(self.survey.name) == self.test_size:
            return f"{sentence}; the clean one is measured on all of them."
        return f"{sentence}."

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

    def outdated(self, track: Track) -> list[str]:
        """The parts that were measured on other data, or with other settings, than this installation's."""
        here = {name: family_hash(self.family(name), track, self.paper_exact) for name in self.parts}
        return [name for name, digest in self.parts.items() if digest != here[name]]

    @property
    def protocol_hash(self) -> str:
        """Results share a ranking only when this is equal."""
        rules = self.rules
        profiles = [[each.samples, *each.more.values()] for each in rules.profiles.values()]
        parts = self.with_audit("required").parts  # audited or not, each entry would have met this one
        return short_hash([rules.name, parts, [family.name for family in rules.overall], profiles, rules.seeds])

    def count(self, name: str) -> int:
        """How many positions a part has. There are fewer videos to draw than clips."""
        return min(self.counts.get(name, self.samples), self._population(name))

    @property
    def positions(self) -> int:
        """The most samples a seed that any family takes."""
        return max([self.samples, *(count for name, count in self.counts.items() if name in self.hashes)])

    def lines(self, name: str) -> int:
        """A family's outcomes have a line for each seed, and the survey's have one in all."""
        return 1 if self.family(name).draws == "test set" else len(self.seeds)

    def work(self, name: str) -> int:
        """A part's typical cost, in forward passes."""
        return self.lines(name) * self.count(name) * self.family(name).passes

    def drawn(self, name: str) -> NDArray[np.int64]:
        """The places in the test set of the samples, or videos, that a part draws, as (line, position)."""
        if self.family(name).draws == "test set":
            return sampling.survey_order(self.rules, self.seeds, self.test_size)[None, : self.count(name)]
        return sampling.orders(self.rules, self.seeds, self._population(name))[:, : self.count(name)]

    @property
    def indices(self) -> NDArray[np.int64]:
        """The places of the samples that every family draws, as (seed, position)."""
        return sampling.orders(self.rules, self.seeds, self.test_size)[:, : self.samples]

    def units(self, name: str) -> NDArray[np.int64]:
        """For each sample of a family, a number that it shares with all that it is not independent of."""
        if self.dataset and self.video:
            units = self.dataset.video_units if self.family(name).draws == "videos" else self.dataset.clip_units
            return np.array(units)[:, : self.count(name)]
        return self.drawn(name)

    def _population(self, name: str) -> int:
        return self.dataset.files if self.dataset and self.family(name).draws == "videos" else self.test_size


@lru_cache(maxsize=256)
def facts_of(track: Track, rules: Protocol, seeds: tuple[int, ...], clips: int, videos: int) -> DatasetFacts | None:
    if not (edition := track.edition):
        return None
    clip_units, video_units = [], []
    if track.video:
        files = decoded.index(track)
        units = np.repeat(files["unit"], files["samples"])
        clip_units = units[sampling.orders(rules, seeds, len(units))[:, :clips]].tolist()
        video_units = files["unit"][sampling.orders(rules, seeds, len(files))[:, :videos]].tolist()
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
