"""The result document."""

import platform
from enum import StrEnum
from importlib.metadata import version
from math import isfinite
from typing import Annotated

from pydantic import BaseModel, Field, PositiveFloat, field_validator

from lcabench.benchmark.models.description import ModelCard
from lcabench.benchmark.protocols.plan import Plan
from lcabench.benchmark.protocols.protocol import Finding
from lcabench.benchmark.results.statistics import Estimate

FORMAT_VERSION = 2

Base64Text = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/=]*$")]


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def active(self) -> bool:
        return self in (Status.QUEUED, Status.RUNNING)


class Row(BaseModel):
    """The count for one cell under one seed."""

    family: str
    condition: str
    severity: int = Field(description="Counts from 1; 0 for clean.")
    value: float = Field(description="The sigma, area or epsilon; for CIFAR-10-C, the severity.")
    seed: int
    correct: int
    total: int


class Summary(BaseModel):
    overall: Estimate | None = Field(None, description="The mean of the families that count; null if one is missing.")
    families: dict[str, Estimate] = {}


class Scores(Summary):
    """Estimates for the whole test set."""

    curves: dict[str, dict[str, list[Estimate]]] = Field({}, description="By family and condition, mildest first.")


class OwnModel(BaseModel):
    """A module that the caller built. Any normalisation is inside it."""

    architecture: str
    mean: None = None
    std: None = None


class LcaReport(BaseModel):
    """A look inside an LCA layer. The pictures are PNG files in base64."""

    sparsity: float = Field(description="The share of code units that are zero, on clean test images.")
    reconstruction_error: float = Field(description="The residual's norm as a share of the input's.")
    dictionary: Base64Text
    inputs: Base64Text
    reconstructions: Base64Text


class Inspection(BaseModel):
    """What reading a checkpoint and running it on a few samples reveal."""

    card: ModelCard
    randomised: bool
    seconds_per_pass: PositiveFloat
    software: dict[str, str]
    portrait: LcaReport | None


class Record(BaseModel):
    """What makes a result an export. Each table is little-endian int16, compressed with zlib, in base64."""

    labels: Base64Text = Field(description="By (seed, position).")
    symptoms: Base64Text = Field(description="By (seed, position): the flags behind the findings.")
    efforts: dict[str, Base64Text] = Field(
        description="By family, (seed, position, cell): -1 if the sample stood, else the step or query that won."
    )
    randomised: bool
    seconds_per_pass: float = Field(ge=1e-9, le=1e5)
    portrait: LcaReport | None = Field(description="Without the pictures of test images.")
    weights_file_sha256: str | None = Field(description="Of the safetensors file that goes with the export.")

    @field_validator("portrait")
    @classmethod
    def _finite_or_none(cls, portrait: LcaReport | None) -> LcaReport | None:
        """JSON has no place for what a diverging layer measures."""
        return portrait if portrait and isfinite(portrait.sparsity + portrait.reconstruction_error) else None


class Result(BaseModel):
    format_version: int = FORMAT_VERSION
    id: str
    name: str
    status: Status
    track: str
    profile: str | None = Field(description="Null when the number of samples was chosen freely.")
    model: ModelCard | OwnModel | None = Field(description="Null until the file has been read.")
    plan: Plan | None
    results: list[Row]
    scores: Scores
    outcomes: dict[str, str] = Field(
        description="By complete family, base64 of one bit for each (seed, position, cell): 1 if the sample stood."
    )
    survey: Base64Text | None = Field(
        None, description="The pass over the whole test set, by (image, column), packed as a record's tables are."
    )
    findings: list[Finding]
    warnings: list[str]
    devices: list[str]
    software: dict[str, str] = Field(description="The versions that ran the model.")
    record: Record | None = Field(None, description="Only in an export.", exclude_if=lambda record: record is None)


def software() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in ("lcabench", "torch", "numpy")}}


def warnings_of(card: ModelCard | None, plan: Plan | None, randomised: bool, found: list[Finding]) -> list[str]:
    """What a reader should know about how the figures were made."""
    warnings = list(card.warnings) if card else []
    if plan and plan.dataset and plan.dataset.partial:
        warnings.append(f"The data is {plan.dataset.label}, so these figures do not stand for the complete set.")
    if plan and plan.cifar10c == "regenerated":
        warnings.append(
            "CIFAR-10-C is regenerated from the test images, so its noise differs from the official files'."
        )
    if plan and plan.paper_exact:
        warnings.append("The attacks follow the paper's original rules, which are weaker than the leaderboard's.")
    if randomised:
        warnings.append("The model is randomised: gradients are averaged, and each verdict is one fresh pass.")
    warnings += [finding.explanation for finding in found]
    if plan and plan.audit == "required":
        warnings.append("So the model is audited, and its white-box scores count only what survives the audit too.")
    return warnings
