"""An entry is a model, and has evaluations."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.backends import on_sqlite
from tests.serving import API, entry, post, simulate

BOARD = "/api/v1/leaderboard"


def extend(client, source, profile="quick", **fields):
    return client.post(API, data={"source": source, "profile": profile, **fields})


def names_on_boards(client):
    boards = (client.get(BOARD, params={"track": "digits", "profile": each}).json() for each in ("smoke", "quick"))
    return [(board["total"], *(row["name"] for row in board["entries"])) for board in boards]


@pytest.fixture
def both(service, owner):
    smoke = entry(service, owner, "model", 0.6, share_weights="true", notes="as trained")
    quick = extend(owner, smoke).json()["id"]
    simulate(service)
    return smoke, quick


@pytest.mark.parametrize("through", [0, 1])
def test_each_change_applies_to_all_of_its_evaluations(both, owner, stranger, through):
    def statuses(suffix=""):
        return [stranger.get(f"{API}/{each}{suffix}").status_code for each in both]

    address = f"{API}/{both[through]}"
    assert statuses("/weights.safetensors") == [200, 200]
    owner.patch(address, json={"share_weights": False, "name": "renamed"})
    assert (statuses("/weights.safetensors"), names_on_boards(stranger)) == ([403, 403], [(1, "renamed")] * 2)
    owner.patch(address, json={"public": False})
    assert (statuses(), names_on_boards(stranger), stranger.get(API).json()["total"]) == ([404, 404], [(0,)] * 2, 0)
    owner.patch(address, json={"public": True})
    assert names_on_boards(stranger) == [(1, "renamed")] * 2
    owner.delete(address)
    assert (owner.get(API).json()["total"], names_on_boards(stranger)) == (0, [(0,)] * 2)


@on_sqlite
def test_they_share_their_details_and_link_to_each_other(both, stranger):
    smoke, quick = (stranger.get(f"{API}/{each}").json() for each in both)
    assert [smoke[key] == quick[key] for key in ("entry_id", "details", "evaluations")] == [True] * 3
    assert quick["evaluations"] == [
        {"id": each, "protocol": "lcanets", "profile": profile, "status": "done"}
        for each, profile in zip(both, ("smoke", "quick"), strict=True)
    ]
    assert f'href="/models/{both[1]}"' in stranger.get(f"/models/{both[0]}").text


def test_an_entry_has_one_evaluation_of_a_profile_which_asking_again_resumes(service, owner):
    smoke = entry(service, owner, "model", 0.6, public="false")
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: extend(owner, smoke), range(4)))
    (quick,) = {answer.json()["id"] for answer in answers}
    assert sorted(answer.status_code for answer in answers) == [200, 200, 200, 202]
    assert extend(owner, quick, "smoke", name="model").json()["id"] == smoke

    owner.post(f"{API}/{quick}/cancel")
    again = extend(owner, smoke)
    assert (again.status_code, again.json()["id"], again.json()["status"]) == (200, quick, "running")
    assert again.json()["details"]["public"] is False
    assert post(owner, b"model 0.6", name="model", public="false").json()["id"] == smoke  # still a plain repeat


@on_sqlite
def test_another_name_makes_another_entry_and_extending_takes_no_name_back(service, owner):
    older, newer = (entry(service, owner, "production", skill) for skill in (0.5, 0.6))
    extended = extend(owner, older).json()["id"]
    listed = owner.get(API, params={"name": "production"}).json()["submissions"]
    assert [(each["id"], each["entry_id"]) for each in listed] == [(newer, newer), (older, older), (extended, older)]

    promoted = extend(owner, older, "smoke", name="released").json()
    assert (promoted["entry_id"], promoted["status"]) == (promoted["id"], "done")
    assert owner.get(f"{API}/{older}").json()["name"] == "production"


@on_sqlite
def test_withdrawing_everywhere_covers_all_of_its_evaluations(both, owner):
    taken = [
        owner.post("/api/v1/snapshots", json={"track": "digits", "profile": each}).json() for each in ("smoke", "quick")
    ]
    owner.delete(f"/api/v1/snapshots/{taken[1]['id']}/entries/{both[1]}?everywhere=true").raise_for_status()
    assert [owner.get(f"/api/v1/snapshots/{each['id']}").json()["board"]["entries"] for each in taken] == [[], []]
