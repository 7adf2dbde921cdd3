from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import select

from lcabench.server.db.snapshots import Snapshot
from tests.serving import API, client_for, entry

SNAPSHOTS = "/api/v1/snapshots"


def take(client):
    return client.post(SNAPSHOTS, json={"track": "digits", "profile": "smoke"}).raise_for_status().json()["id"]


def rows(client, snapshot):
    found = client.get(f"{SNAPSHOTS}/{snapshot}").json()
    marks = [(mark["rank"], mark["by"]) for mark in found["withdrawn"]]
    return [(each["rank"], each["name"]) for each in found["board"]["entries"]], sorted(marks)


def test_a_withdrawn_row_leaves_a_mark_and_none_of_its_text(service, other, admin, stranger):
    owner = client_for(service, "Zoë_模型")
    deleted = entry(service, owner, "regretted", 0.9, paper_url="https://example.org/regretted")
    hidden, abusive = entry(service, owner, "concealed", 0.7), entry(service, other, "abusive", 0.5)
    entry(service, other, "kept", 0.3)
    snapshot = take(other)
    address = f"{SNAPSHOTS}/{snapshot}/entries"
    assert [client.delete(f"{address}/{deleted}").status_code for client in (stranger, other)] == [401, 403]
    assert [admin.delete(f"{address}/{abusive}").status_code for _ in range(2)] == [204, 404]
    assert take(other) == snapshot  # the board is the same, and taking it again brings nothing back

    owner.delete(f"{API}/{deleted}"), owner.patch(f"{API}/{hidden}", json={"public": False})
    own = owner.get("/api/v1/account/snapshots").json()
    assert [(each["snapshot_id"], each["entry_id"]) for each in own] == [(snapshot, deleted), (snapshot, hidden)]
    assert [owner.delete(f"{address}/{each}").status_code for each in (deleted, hidden)] == [204, 204]

    assert rows(stranger, snapshot) == ([(4, "kept")], [(1, "owner"), (2, "owner"), (3, "administrator")])
    page = stranger.get(f"/snapshots/{snapshot}").text
    assert page.index("Withdrawn by its owner") < page.index("Withdrawn by an administrator") < page.index(">kept<")
    with service.sessions() as session:
        stored = str(session.execute(select(Snapshot.__table__)).all())
    assert not [word for word in ("regretted", "concealed", "abusive", "Zoë", deleted) if word in page + stored]


def test_an_entry_leaves_one_snapshot_or_all(service, owner, other):
    mine, taken = entry(service, owner, "mine", 0.5), []
    for skill in (0.1, 0.8, 0.9):
        entry(service, other, "theirs", skill)
        taken.append(take(other))
    owner.delete(f"{SNAPSHOTS}/{taken[0]}/entries/{mine}")
    assert [rows(owner, each)[1] for each in taken] == [[(1, "owner")], [], []]
    owner.delete(f"{SNAPSHOTS}/{taken[1]}/entries/{mine}?everywhere=true")
    assert [rows(owner, each)[1] for each in taken] == [[(rank, "owner")] for rank in (1, 2, 3)]
    assert owner.get("/api/v1/account/snapshots").json() == []


def test_simultaneous_snapshots_and_withdrawals_all_succeed(service, owner):
    ids = [entry(service, owner, "model", skill) for skill in (0.2, 0.4, 0.6, 0.8)]
    with ThreadPoolExecutor(12) as pool:
        (snapshot,) = set(pool.map(take, [owner] * 12))
        list(pool.map(owner.delete, [f"{SNAPSHOTS}/{snapshot}/entries/{each}" for each in ids]))
    assert rows(owner, snapshot) == ([], [(rank, "owner") for rank in (1, 2, 3, 4)])
