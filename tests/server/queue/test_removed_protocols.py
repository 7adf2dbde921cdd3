"""Evaluations whose protocol has been uninstalled."""

from dataclasses import replace

import pytest

from lcabench.benchmark.protocols.registry import DEFAULT_PROTOCOL, all_protocols
from lcabench.server.queue import sweeper
from tests.backends import on_sqlite
from tests.serving import API, claim, entry, settle, simulate, submit

VISITING = replace(DEFAULT_PROTOCOL, name="visiting", title="Visiting")
FILES = ("export.json", "results.csv", "outcomes.csv", "adversarial.npz")


@pytest.fixture
def ids(service, owner, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(all_protocols(), VISITING.name, VISITING)
        ids = {name: entry(service, owner, name, 0.6, protocol=VISITING.name) for name in ("done", "audited")}
        board = {"protocol": VISITING.name, "track": "digits", "profile": "smoke"}
        owner.post("/api/v1/snapshots", json=board).raise_for_status()
        ids["running"] = submit(owner, b"running", protocol=VISITING.name)
        settle(service, claim(service))
        owner.post(f"{API}/{ids['audited']}/audit").raise_for_status()
        ids["queued"] = submit(owner, b"queued", protocol=VISITING.name)
    return ids


@on_sqlite
def test_they_break_no_page_and_no_chore_and_return_with_it(service, ids, owner, monkeypatch):
    for chore in sweeper.CHORES:
        chore(service)
    (row, _) = owner.get("/api/v1/account/snapshots").json()
    pages = ["/", "/models", "/status", "/account", "/metrics", API, f"/snapshots/{row['snapshot_id']}"]
    pages += [page for each in ids.values() for page in (f"/models/{each}", f"{API}/{each}", f"{API}/{each}/badge.svg")]
    assert {page: owner.get(page).status_code for page in pages} == dict.fromkeys(pages, 200)
    assert "no longer installed" in owner.get(f"/models/{ids['done']}").text
    assert "its protocol" in owner.get(f"/models/{ids['queued']}").text
    for page in (f"/compare?id={ids['done']}", *(f"{API}/{ids['done']}/{file}" for file in FILES)):
        assert (owner.get(page).status_code, "no protocol" in owner.get(page).text) == (422, True), page

    monkeypatch.setitem(all_protocols(), VISITING.name, VISITING)
    simulate(service)
    assert owner.get("/api/v1/leaderboard?protocol=visiting&track=digits&profile=smoke").json()["total"] == len(ids)


@on_sqlite
def test_their_owner_can_still_manage_them(service, ids, owner):
    stopped = [owner.post(f"{API}/{ids[name]}/cancel").json()["status"] for name in ("audited", "running", "queued")]
    assert stopped == ["cancelled"] * 3
    assert owner.patch(f"{API}/{ids['done']}", json={"public": False}).status_code == 200
    ours = owner.post(API, data={"source": ids["done"], "protocol": "lcanets", "profile": "smoke"}).json()["id"]
    simulate(service)
    assert owner.get(f"{API}/{ours}").json()["status"] == "done"
    assert owner.delete(f"{API}/{ids['done']}").status_code == 204
