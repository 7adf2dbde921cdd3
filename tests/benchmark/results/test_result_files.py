"""`version_1/` holds exports that release 0.3.0 wrote."""

import io
import json
from pathlib import Path

import numpy as np
import pytest

from lcabench import InputError, evaluate
from lcabench.benchmark.data.tracks import DIGITS
from lcabench.benchmark.results import packing, result_files
from lcabench.benchmark.results.document import Result
from lcabench.benchmark.results.gate import Verdict, decide

VERSION_1 = Path(__file__).with_name("version_1")


def parsed(fields):
    return result_files.parse(io.BytesIO(json.dumps(fields).encode()), "result.json", Result)


@pytest.mark.parametrize(
    ("file", "options", "unchanged"),
    [
        ("digits-resnet", {"profile": "smoke", "only": "clean,corruption,pgd"}, ["clean", "corruption", "pgd"]),
        ("digits-resnet.paper-exact", {"samples": 6, "only": "pgd,bandits", "paper_exact": True}, ["pgd"]),
    ],
)
def test_a_seeded_evaluation_gives_the_outcomes_of_0_3_0(digits_resnet, file, options, unchanged):
    old, new = result_files.read(VERSION_1 / f"{file}.json"), evaluate(digits_resnet, **options, progress=False)
    measured = result_files.measurements_of(old)
    assert measured.plan.outdated(DIGITS) == ["bandits"]
    assert [name for name, digest in new.plan.hashes.items() if digest == old.plan.hashes[name]] == unchanged
    for name, table in packing.unpack(new).standing.items():
        assert (table != measured.standing[name]).sum() <= 1  # a near tie, on another processor


def test_a_required_audit_of_version_1_opens_under_its_own_name():
    stated = json.loads((VERSION_1 / "masked.json").read_text())
    measured = result_files.measurements_of(parsed(stated))
    assert list(measured.plan.hashes) == ["clean", "pgd", "full_audit"]
    assert len(measured.rows()) == len(stated["results"])
    for name, score in stated["scores"]["families"].items():
        assert measured.by_score[name].mean == pytest.approx(score["accuracy"])
    assert decide(measured, measured, 0, {}).verdict == Verdict.PASSED


def test_a_newer_version_is_refused_by_name_whatever_else_it_holds():
    with pytest.raises(InputError, match=r"format version 3, and this lcabench reads up to version 2"):
        parsed({"format_version": 3, "plan": "of another shape"})


def test_every_headline_figure_follows_from_a_result_without_its_record(exported):
    result = result_files.read(exported)
    assert result.format_version == 2
    scores = packing.unpack(result.model_copy(update={"record": None})).scores()
    assert scores == result.scores


def test_a_changed_survey_contradicts_the_scores(exported):
    result = result_files.read(exported)
    measured = packing.unpack(result)
    measured.outcomes["survey"][0, :300] = measured.outcomes["survey"][
        0, np.argmax(measured.outcomes["survey"][0, :, 1])
    ]
    result.survey = packing.figures_of(measured)["survey"]
    with pytest.raises(result_files.ContradictionError, match="scores do not follow"):
        result_files.measurements_of(result)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"counts": {"survey": 5}}, "survey leaves out samples"),
        ({"counts": {"survey": 10**9}, "test_size": 10**9}, "more than 1,000,000"),
        ({"counts": {"survey": 597, "corruption": 10**9}}, "a seed takes 1 to 597"),
        ({"protocol": "other"}, "no protocol 'other'"),
    ],
)
def test_a_plan_is_checked_before_its_tables_are_made(exported, change, fault):
    fields = json.loads(exported.read_text())
    with pytest.raises(InputError, match=fault):
        parsed(fields | {"plan": fields["plan"] | change})
