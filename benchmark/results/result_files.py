"""Result documents as files: the record that makes one an export, and the checks on one from elsewhere."""

import base64
import json
import math
import zlib
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from lcabench.benchmark.attacks.settings import Symptom
from lcabench.benchmark.data.tracks import get_track, not_installed
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import ModelCard
from lcabench.benchmark.protocols.plan import MAX_SEED, Plan, family_hash
from lcabench.benchmark.protocols.protocol import AUDIT, DEFAULT_PROFILE, FAMILIES, VIDEO, families_of
from lcabench.benchmark.protocols.shards import STANDING
from lcabench.benchmark.results.document import LcaReport, Record, Result, Status
from lcabench.benchmark.results.findings import next_plan
from lcabench.benchmark.results.measurements import UNMEASURED, Measurements

MAX_DOCUMENT_BYTES = 64 * 2**20  # a `full` result takes under 1 MiB, beside the description of an ONNX graph
MAX_SAMPLES = 1_000_000  # over all seeds

Document = TypeVar("Document", bound=Result)


class ContradictionError(InputError):
    """A result's figures do not follow from its own outcomes."""


def record_of(
    measurements: Measurements,
    randomised: bool,
    seconds_per_pass: float,
    portrait: LcaReport | None,
    weights_file_sha256: str | None = None,
) -> Record:
    """It leaves out the portrait's test images, which are not ours to pass on."""
    return Record(
        labels=_pack(measurements.labels),
        symptoms=_pack(measurements.symptoms),
        efforts={family: _pack(table) for family, table in measurements.outcomes.items()},
        randomised=randomised,
        seconds_per_pass=seconds_per_pass,
        portrait=portrait and portrait.model_copy(update={"inputs": "", "reconstructions": ""}),
        weights_file_sha256=weights_file_sha256,
    )


def read(path: Path) -> Result:
    try:
        with path.open("rb") as file:
            return parse(file, str(path), Result)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def parse(file: IO[bytes], name: str, kind: type[Document]) -> Document:
    """A finished result, in UTF-8 or as a Windows shell redirects it."""
    if len(content := file.read(MAX_DOCUMENT_BYTES + 1)) > MAX_DOCUMENT_BYTES:
        raise InputError(
            f"{name} is larger than a result may be, {MAX_DOCUMENT_BYTES // 2**20} MiB. Is it the weights?"
        )
    try:
        result = kind.model_validate_json(content.decode(json.detect_encoding(content)))
    except ValueError as error:
        fault = error.errors()[0] if isinstance(error, ValidationError) else None
        cause = f"{'.'.join(map(str, fault['loc']))[:100] or 'the file'}: {fault['msg']}" if fault else "it is not text"
        raise InputError(
            f"{name} is not a result ({cause}). Write one with `lcabench evaluate FILE --export RESULT.json`."
        ) from None
    if result.status != Status.DONE or not result.plan or result.outcomes.keys() != result.plan.hashes.keys():
        raise InputError(f"{name} holds an unfinished result. Write it with `lcabench submit FILE --wait --json`.")
    return result


def card_of(result: Result) -> ModelCard:
    if not isinstance(result.model, ModelCard):
        raise InputError(
            "The result comes from a Python module, so it does not say what the model is. "
            "Save the module with `export_model`, and evaluate that file."
        )
    if result.model.description.track != result.track:
        raise InputError(f"The result's model was made for {result.model.description.track}, not for its track.")
    return result.model


def measurements_of(result: Result) -> Measurements:
    """The outcomes of the families that are the same here, once it is clear that the result's figures rest on them."""
    plan = _current_part(_sound_plan(result))
    found = _unpack(result.record, plan) if result.record else Measurements.unpack(result, plan)
    if found.packed() != {family: result.outcomes[family] for family in plan.hashes}:
        raise _contradiction("two copies of the outcomes differ")
    if found.rows() != [row for row in result.results if row.family in plan.hashes]:
        raise _contradiction("counts do not follow from its outcomes")
    if plan == result.plan:
        ours, stated = (
            {name: round(score.accuracy, 9) for name, score in {**each.families, "": each.overall}.items() if score}
            for each in (found.summary(), result.scores)
        )
        if ours != stated:
            raise _contradiction("scores do not follow from its outcomes")
        if result.record and next_plan(found, plan.audit == "requested").audit != plan.audit:
            raise _contradiction("audit is not the one that its checks call for")
    return found


def _contradiction(what: str) -> ContradictionError:
    return ContradictionError(f"The result's {what}, so the file was changed after it was written. Export it again.")


def _sound_plan(result: Result) -> Plan:
    plan, track = result.plan, get_track(result.track)
    assert plan is not None
    if not track.test_size:
        raise not_installed(track)
    seeds = sorted({seed for seed in plan.seeds if 0 <= seed <= MAX_SEED})
    faults = {
        "it is for another track or test set": (plan.track, plan.test_size) != (track.name, track.test_size),
        f"a seed takes 1 to {track.test_size:,} samples": not 1 <= plan.samples <= track.test_size,
        f"seeds are distinct, in rising order, and from 0 to {MAX_SEED}": not seeds or tuple(seeds) != plan.seeds,
        f"it has more than {MAX_SAMPLES:,} samples in all": plan.samples * len(seeds) > MAX_SAMPLES,
        "it has no family, or one that the track lacks": not plan.hashes
        or plan.hashes.keys() - {family.name for family in families_of(track.name, track.video)},
        "it names an audit without its outcomes, or the reverse": bool(plan.audit) != (AUDIT.name in plan.hashes),
    }
    if fault := next((text for text, holds in faults.items() if holds), None):
        raise InputError(f"The result's plan does not fit the protocol: {fault}. Export it again.")
    if plan.dataset != Plan.of(track, DEFAULT_PROFILE, samples=plan.samples, seeds=seeds).dataset:
        raise InputError(f"The result was measured on other files than those of {track.label} here. Add the same ones.")
    return plan


def _current_part(plan: Plan) -> Plan:
    """Without the families that were measured on other data or with other settings than this installation's."""
    track = get_track(plan.track)
    here = {name: family_hash(plan.family(name), track, plan.paper_exact) for name in FAMILIES if name in plan.hashes}
    hashes = {name: digest for name, digest in here.items() if digest == plan.hashes[name]}
    return plan.model_copy(update={"hashes": hashes, "audit": plan.audit if AUDIT.name in hashes else None})


def _unpack(record: Record, plan: Plan) -> Measurements:
    shape, classes = (len(plan.seeds), plan.samples), len(get_track(plan.track).classes)
    efforts, least_label = range(STANDING, 2**15), UNMEASURED if plan.hashes.keys() == {VIDEO.name} else 0
    return Measurements(
        plan,
        labels=_table(record.labels, "labels", shape, range(least_label, classes)),
        symptoms=_table(record.symptoms, "symptoms", shape, range(2 ** len(Symptom))),
        outcomes={
            each.name: _table(record.efforts.get(each.name, ""), f"{each.name} outcomes", cells, efforts)
            for each in plan.families
            for cells in [(len(plan.seeds), plan.count(each.name), len(each.cells))]
        },
    )


def _pack(table: NDArray[np.int16]) -> str:
    return base64.b64encode(zlib.compress(table.astype("<i2").tobytes())).decode()


def _table(packed: str, what: str, shape: tuple[int, ...], allowed: range) -> NDArray[np.int16]:
    misfit = InputError(f"The {what} in the result's record do not fit its plan. Export it again.")
    try:
        # Never more than the plan calls for, whatever the text would expand to.
        raw = zlib.decompressobj().decompress(base64.b64decode(packed), 2 * math.prod(shape) + 1)
        table = np.frombuffer(raw, "<i2").reshape(shape).astype(np.int16)
    except (ValueError, zlib.error):
        raise misfit from None
    if int(table.min()) not in allowed or int(table.max()) not in allowed:
        raise misfit
    return table
