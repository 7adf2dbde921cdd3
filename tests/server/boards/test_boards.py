import base64
import csv
import io
import json
import re
import zlib
from collections import defaultdict
from html import unescape
from statistics import mean
from xml.etree import ElementTree

import numpy as np
import pytest
from sqlalchemy import event

from lcabench.benchmark.attacks.settings import Symptom
from lcabench.benchmark.results.document import Result
from lcabench.benchmark.results.packing import unpack
from tests.backends import on_sqlite
from tests.serving import API, entry, simulate, submit

BOARD = "/api/v1/leaderboard"
SMOKE = {"track": "digits", "profile": "smoke"}
AWKWARD = ["<script>alert(1)</script>", "=1+1", "50%_a&b", "模型", "\\input{x} ~^#$", "W" * 200]


def listed(client, field="name", **selection):
    return [each[field] for each in client.get(BOARD, params=SMOKE | selection).json()["entries"]]


def table(response):
    return list(csv.DictReader(io.StringIO(response.text)))


@pytest.fixture
def board(service, owner, other):
    return {
        "strong": entry(service, owner, "strong", 0.9, extra_data="true"),
        "Close": entry(service, other, "Close", 0.895),
        "middle": entry(service, owner, "middle", 0.5),
        "twin": entry(service, other, "twin", 0.5),
        "useless": entry(service, owner, "useless", 0),
    }


def test_ranks_and_ties(board, stranger):
    assert listed(stranger) == ["strong", "Close", "twin", "middle", "useless"]
    assert listed(stranger, "rank") == [1, 2, 3, 3, 5]
    assert listed(stranger, "tied_with") == [None, 1, None, 3, None]
    assert (listed(stranger, "rank", offset=3), listed(stranger, "tied_with", offset=1, limit=1)) == ([3, 5], [1])


def test_sorting_search_and_filters_keep_each_entrys_rank(service, board, owner, stranger):
    assert listed(stranger, sort="name", order="asc") == ["Close", "middle", "strong", "twin", "useless"]
    assert listed(stranger, "rank", search="OTHER resnet") == [2, 3]
    assert listed(stranger, search="%") == []
    assert listed(stranger, extra_data="yes") == ["strong"]
    assert listed(stranger, "rank", extra_data="no", limit=1) == [2]

    owner.post(f"{API}/{board['useless']}/audit")
    simulate(service, skill=0)
    assert [listed(stranger, sort="audit", order=order)[0] for order in ("asc", "desc")] == ["useless"] * 2
    row = stranger.get("/", params=SMOKE | {"search": "useless"}).text
    assert re.findall(r'class="score">([\d.]+)<', row) == ["5", *["0.0"] * 7]


@on_sqlite
def test_every_figure_follows_from_the_export(board, stranger):
    submission, by_cell = board["middle"], defaultdict(int)
    for line in table(stranger.get(f"{API}/{submission}/outcomes.csv")):
        by_cell[line["family"], line["condition"], int(line["severity"]), int(line["seed"])] += int(line["correct"])
    export = stranger.get(f"{API}/{submission}/export.json").json()
    recomputed = unpack(Result.model_validate(export)).scores()
    expected = {family: score.accuracy for family, score in recomputed.families.items()}
    expected["overall"] = mean(expected[family] for family in ("corruption", "worst_case"))
    survey = np.frombuffer(zlib.decompress(base64.b64decode(export["survey"])), "<i2").reshape(-1, 4)
    assert (len(survey), expected["clean"]) == (597, (survey[:, 0] == -1).mean())

    document = stranger.get(f"{API}/{submission}").json()
    (on_board,) = stranger.get(BOARD, params=SMOKE | {"search": "middle"}).json()["entries"]
    (in_csv,) = table(stranger.get(f"{BOARD}.csv", params=SMOKE | {"search": "middle"}))
    page, latex = (stranger.get(path, params=SMOKE | {"search": "middle"}).text for path in ("/", f"{BOARD}.tex"))
    for name, figure in expected.items():
        for scores in (document["scores"], on_board):
            assert (scores.get(name) or scores["families"][name])["accuracy"] == pytest.approx(figure)
        assert float(in_csv[name]) == pytest.approx(figure)
        assert f">{100 * figure:.1f}<" in page
        assert f"${100 * figure:.1f}{'$' if name == 'clean' else '_'}" in latex  # an exact figure has no interval
    assert page.count(">exact<") == 1
    assert "Overall is the mean of Corruptions and Worst case." in page
    assert f"{expected['overall']:.1%}" in stranger.get(f"{API}/{submission}/badge.svg").text
    for rows in (document["results"], table(stranger.get(f"{API}/{submission}/results.csv"))):
        found = {(r["family"], r["condition"], int(r["severity"]), int(r["seed"])): int(r["correct"]) for r in rows}
        assert found == by_cell

    plots = stranger.get("/compare", params={"id": submission}).text
    line = json.loads(re.search(r'id="pgd-linf.*?application/json">(.*?)</script>', plots, re.DOTALL)[1])["data"][-1]
    curve = [100 * point.accuracy for point in recomputed.curves["pgd"]["linf"]]
    assert line["y"] == pytest.approx([100 * expected["clean"], *curve])


@on_sqlite
def test_comparisons_are_paired_on_the_samples_that_both_saw(service, board, owner, stranger):
    larger = entry(service, owner, "larger", 0.5, profile="quick")
    _, same, better = stranger.get(
        "/api/v1/compare", params={"id": [board["middle"], f"{larger},{board['strong']}"]}
    ).json()
    assert {each["mean"] for each in same["differences"].values()} == {0}
    assert better["differences"]["overall"]["low"] > 0.3
    elsewhere = entry(service, owner, "elsewhere", 0.5, track="cifar10")
    assert "cannot be compared" in stranger.get("/compare", params={"id": [larger, elsewhere]}).text


@on_sqlite
def test_a_caveat_shows_beside_its_figure_everywhere(service, owner):
    plain, flat = entry(service, owner, "plain", 0.5), submit(owner, b"flat", name="flat")
    simulate(service, symptoms=Symptom.FLAT_OUTPUTS)
    caveat = owner.get(f"{API}/{flat}").json()["scores"]["families"]["bandits"]["caveat"]
    snapshot = owner.post("/api/v1/snapshots", json=SMOKE).json()["id"]
    marks = {"/": 1, f"/snapshots/{snapshot}": 1, f"/compare?id={plain},{flat}": 2, f"/models/{plain}": 0}
    for address, count in marks.items():
        assert unescape(owner.get(address).text).count(f'title="{caveat}"') == count, address
    page = unescape(owner.get(f"/models/{flat}").text)
    plots = re.findall(r'<figure id="([\w-]+)" class="plot">(.*?)</figure>', page, re.DOTALL)
    assert f'title="{caveat}"' in page
    assert [key for key, plot in plots if caveat in plot] == [key for key, _ in plots if "bandits" in key] != []

    rows = table(owner.get(f"{BOARD}.csv", params=SMOKE))
    assert {row["name"]: row["bandits_caveat"] for row in rows} == {"plain": "", "flat": caveat}
    latex = owner.get(f"{BOARD}.tex", params=SMOKE).text
    assert (latex.count(r"$\dag{}"), rf"\dag{{}} {caveat}" in latex) == (1, True)


@on_sqlite
def test_two_entries_with_required_audits_compare(service, owner):
    ids = []
    for skill in (0.6, 0.9):
        ids.append(submit(owner, str(skill).encode()))
        simulate(service, skill=skill, symptoms=Symptom.ZERO_GRADIENT)
    _, better = owner.get("/api/v1/compare", params={"id": ids}).json()
    assert all(better["differences"][name]["low"] > 0 for name in ("overall", "audit", "full_audit"))
    assert "Full audit" in owner.get("/compare", params={"id": ids}).raise_for_status().text


def test_names_stay_text(service, owner):
    ids = [entry(service, owner, name, 0.9 - index / 10, notes=name) for index, name in enumerate(AWKWARD)]
    assert listed(owner) == AWKWARD
    assert [row["name"] for row in table(owner.get(f"{BOARD}.csv", params=SMOKE))] == [
        f"'{name}" if name == "=1+1" else name for name in AWKWARD
    ]
    latex = owner.get(f"{BOARD}.tex", params=SMOKE).text
    assert r"50\%\_a\&b" in latex
    assert r"\textbackslash{}input\{x\} \textasciitilde{}\textasciicircum{}\#\$" in latex
    for path in ("/", "/models", f"/models/{ids[0]}", f"/compare?id={','.join(ids)}"):
        page = owner.get(path).text
        assert "&lt;script&gt;alert(1)" in page
        assert "<script>alert" not in page
    assert ElementTree.fromstring(owner.get(f"{API}/{ids[0]}/badge.svg").text).tag.endswith("svg")


def test_a_snapshot_outlives_its_entries(board, owner, stranger):
    assert stranger.post("/api/v1/snapshots", json=SMOKE).status_code == 401
    snapshot = owner.post("/api/v1/snapshots", json=SMOKE).json()
    assert owner.post("/api/v1/snapshots", json=SMOKE).json() == snapshot
    assert owner.delete(f"{API}/{board['strong']}").status_code == 204
    assert "strong" not in listed(stranger)
    assert stranger.get(f"/api/v1/snapshots/{snapshot['id']}").json() == snapshot
    assert "strong" in stranger.get(f"/snapshots/{snapshot['id']}").text


@on_sqlite
def test_the_board_takes_a_fixed_number_of_queries(service, owner, stranger):
    queries = []
    event.listen(service.engine, "before_cursor_execute", lambda *arguments: queries.append(arguments[2]))

    def cost():
        queries.clear()
        assert stranger.get("/", params=SMOKE).status_code == stranger.get(BOARD, params=SMOKE).status_code == 200
        return len(queries)

    entry(service, owner, "first", 0.5)
    few = cost()
    for index in range(8):
        entry(service, owner, f"model {index}", index / 8)
    assert cost() == few


@on_sqlite
def test_the_pages_say_when_no_worker_is_running(owner):
    submission = submit(owner)
    assert all("No worker is running" in owner.get(path).text for path in ("/", f"/models/{submission}"))
