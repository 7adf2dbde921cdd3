"""Outcomes as the text in a result document, and back."""

import base64
import math
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcabench.benchmark.attacks.settings import Symptom
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.protocols.family import STANDING, UNMEASURED
from lcabench.benchmark.results.document import LcaReport, Record, Result, Scores
from lcabench.benchmark.results.measurements import Measurements

EFFORTS = range(STANDING, 2**15)


def figures_of(measurements: Measurements | None) -> dict[str, Any]:
    """The fields of a result that follow from its outcomes."""
    if measurements is None:
        return {"plan": None, "results": [], "scores": Scores(), "outcomes": {}, "findings": []}
    survey = measurements.plan.survey
    return {
        "plan": measurements.plan,
        "results": measurements.rows(),
        "scores": measurements.scores(),
        "outcomes": bits_of(measurements),
        "survey": _pack(measurements.outcomes[survey.name]) if survey and measurements.complete(survey.name) else None,
        "findings": measurements.findings(),
    }


def bits_of(measurements: Measurements) -> dict[str, str]:
    return {
        name: base64.b64encode(np.packbits(measurements.outcomes[name] == STANDING).tobytes()).decode()
        for name in filter(measurements.complete, measurements.standing)
    }


def record_of(
    measurements: Measurements,
    randomised: bool,
    seconds_per_pass: float,
    lca: LcaReport | None,
    weights_file_sha256: str | None = None,
) -> Record:
    """It leaves out the report's test images, which are not ours to pass on."""
    return Record(
        labels=_pack(measurements.labels),
        symptoms=_pack(measurements.symptoms),
        efforts={name: _pack(measurements.outcomes[name]) for name in measurements.standing},
        randomised=randomised,
        seconds_per_pass=seconds_per_pass,
        portrait=lca and lca.model_copy(update={"inputs": "", "reconstructions": ""}),
        weights_file_sha256=weights_file_sha256,
    )


def unpack(result: Result) -> Measurements:
    """A result's outcomes. Only an export has their labels, symptoms and efforts."""
    plan, record = result.plan, result.record
    assert plan is not None
    found = Measurements.of(plan, ())
    for name, table in found.outcomes.items():
        if name not in plan.hashes:
            table[:] = _table(result.survey, "survey's figures", table.shape, EFFORTS) if result.survey else UNMEASURED
        elif record:
            table[:] = _table(record.efforts.get(name, ""), f"{name} outcomes", table.shape, EFFORTS)
        elif name in result.outcomes:
            table[:] = _from_bits(result.outcomes[name], f"{name} outcomes", table.shape)
    if record:
        least = 0 if any(family.draws == "samples" for family in plan.families) else UNMEASURED
        found.labels[:] = _table(record.labels, "labels", found.labels.shape, range(least, len(plan.about.classes)))
        found.symptoms[:] = _table(record.symptoms, "symptoms", found.labels.shape, range(2 ** len(Symptom)))
    return found


def _pack(table: NDArray[np.int16]) -> str:
    return base64.b64encode(zlib.compress(table.astype("<i2").tobytes())).decode()


def _table(packed: str, what: str, shape: tuple[int, ...], allowed: range) -> NDArray[np.int16]:
    try:
        # Never more than the plan calls for, whatever the text would expand to.
        raw = zlib.decompressobj().decompress(base64.b64decode(packed), 2 * math.prod(shape) + 1)
        table = np.frombuffer(raw, "<i2").reshape(shape).astype(np.int16)
    except (ValueError, zlib.error):
        raise _misfit(what) from None
    if int(table.min()) not in allowed or int(table.max()) not in allowed:
        raise _misfit(what)
    return table


def _from_bits(packed: str, what: str, shape: tuple[int, ...]) -> NDArray[np.int64]:
    try:
        bits = np.frombuffer(base64.b64decode(packed), np.uint8)
    except ValueError:
        raise _misfit(what) from None
    if len(bits) != math.ceil(math.prod(shape) / 8):
        raise _misfit(what)
    return np.where(np.unpackbits(bits, count=math.prod(shape)), STANDING, 0).reshape(shape)


def _misfit(what: str) -> InputError:
    return InputError(f"The {what} in the result do not fit its plan. Export it again.")
