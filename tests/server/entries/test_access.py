"""Every route, as a stranger, another user, the owner and an administrator."""

import pytest
from fastapi.routing import iter_route_contexts

from lcabench.benchmark.results.document import LcaReport
from lcabench.server.db.entries import Entry
from lcabench.server.entries import access, evaluations
from lcabench.server.queue import worker_pool
from lcabench.server.settings import Settings
from tests.backends import on_sqlite
from tests.serving import API, claim, client_for, entry, post, settle, submit

PUBLIC, MEMBERS, ADMINS = (200, 200, 200, 200), (401, 200, 200, 200), (401, 403, 403, 200)
SEEN = PUBLIC, (404, 404, 200, 404)
OWNED = (401, 403, 200, 403), (401, 404, 200, 404)
ENTRY = f"{API}/{{id}}"
FILES = ("results.csv", "outcomes.csv", "adversarial.npz", "badge.svg", "export.json")

# The statuses for a stranger, another user, the owner and an administrator: of a public entry, and of a private one.
ENTRY_ROUTES = {
    **{f"GET {path}": SEEN for path in (ENTRY, "/models/{id}", "/upload/preview/{id}", "/compare", "/api/v1/compare")},
    **{f"GET {ENTRY}/{file}": SEEN for file in FILES},
    f"GET {ENTRY}/weights.safetensors": ((403, 403, 200, 403), (404, 404, 200, 404)),
    f"PATCH {ENTRY}": OWNED,
    f"POST {ENTRY}/audit": OWNED,
    f"POST {ENTRY}/cancel": ((401, 403, 200, 200), OWNED[1]),
    f"POST {ENTRY}/retry": ((401, 403, 409, 409), (401, 404, 409, 404)),
    f"DELETE {ENTRY}": ((401, 403, 404, 204), (401, 404, 204, 404)),  # the owner comes last
}
OTHER_ROUTES = {
    **{f"GET {path}": PUBLIC for path in ("/", "/models", "/protocol", "/status", "/healthz", "/metrics", API)},
    **{f"GET /api/v1/{path}": PUBLIC for path in ("leaderboard", "leaderboard.csv", "leaderboard.tex", "status")},
    **{f"GET {path}": PUBLIC for path in ("/api/v1/protocol", "/snapshots/{id}", "/api/v1/snapshots/{id}")},
    **{f"GET {path}": (303, 200, 200, 200) for path in ("/upload", "/account")},
    "GET /admin": (303, 403, 403, 200),
    "GET /sign-in": (200, 303, 303, 303),
    **dict.fromkeys(("POST /sign-in", "GET /join", "POST /join"), (401,) * 4),
    "POST /sign-out": (401, 204, 204, 204),
    f"POST {API}": (401, 422, 422, 422),
    "POST /api/v1/imports": (401, 403, 403, 422),
    "POST /api/v1/snapshots": (401, 201, 201, 201),
    "DELETE /api/v1/snapshots/{id}/entries/{entry_id}": (401, 403, 404, 204),  # the owner comes last
    "GET /api/v1/account": MEMBERS,
    "GET /api/v1/account/snapshots": MEMBERS,
    "GET /api/v1/account/tokens": MEMBERS,
    "POST /api/v1/account/tokens": (401, 201, 201, 201),
    "DELETE /api/v1/account/tokens/{token_id}": (401, 404, 204, 404),
    "GET /api/v1/users": ADMINS,
    "PATCH /api/v1/users/{user_id}": ADMINS,
    "GET /api/v1/invitations": ADMINS,
    "POST /api/v1/invitations": (401, 403, 403, 201),
    "DELETE /api/v1/invitations/{invitation_id}": (401, 403, 403, 204),
}
FIXED_FILES = ("/docs", "/openapi.json", "/static", "/vendor")
BOARD = {"track": "digits", "profile": "smoke"}


@pytest.fixture
def walk(stranger, other, owner, admin):
    def walk(route, query, **ids):
        method, path = route.format(**ids).split()
        body = BOARD if "snapshots" in path else {}
        *answers, owners = (
            client.request(method, path, params=query, json=body, follow_redirects=False)
            for client in (stranger, other, admin, owner)
        )
        return [*answers[:2], owners, answers[2]]

    return walk


def statuses(answers):
    return tuple(answer.status_code for answer in answers)


@on_sqlite
def test_the_walk_leaves_out_no_route(stranger):
    routes = {
        f"{method} {route.path}"
        for route in iter_route_contexts(stranger.app.routes)
        if not route.path.startswith(FIXED_FILES)
        for method in route.methods
    }
    assert routes == {*ENTRY_ROUTES, *OTHER_ROUTES}


@on_sqlite
def test_each_route_admits_whom_it_should_and_a_private_entry_shows_nowhere(service, owner, other, admin, walk):
    public = entry(service, owner, "open", 0.5)
    private = entry(service, owner, "hush", 0.9, public="false", share_weights="true")
    failed = submit(owner, b"failing", name="hush too", public="false")
    with service.sessions.begin() as session:
        evaluations.fail(session, evaluations.lock(session, failed), "hush.pt is broken", refused=False)
    running = submit(owner, b"running", name="hush three", public="false")
    worker_pool.announce(service, "inner-host", busy=True, device="cpu", hashes=[])
    document = owner.get(f"{API}/{private}").json()
    secrets = [
        "hush",
        private,
        failed,
        running,
        document["file"]["sha256"],
        f"{document['scores']['overall']['accuracy']}",
    ]
    ids = {
        "id": owner.post("/api/v1/snapshots", json=BOARD).json()["id"],
        "entry_id": public,
        "token_id": owner.post("/api/v1/account/tokens", json={}).json()["id"],
        "user_id": other.get("/api/v1/account").json()["id"],
        "invitation_id": admin.post("/api/v1/invitations", json={}).json()["id"],
    }

    for route, expected in OTHER_ROUTES.items():
        answers = walk(route, BOARD, **ids)
        assert statuses(answers) == expected, route
        assert not [secret for secret in secrets for index in (0, 1, 3) if secret in answers[index].text], route
        assert not any("inner-host" in answer.text for answer in answers[:3]), route
    assert all(word in owner.get("/status").text for word in ("hush too", "hush.pt is broken"))
    assert "inner-host" in admin.get("/status").text

    for route, (if_public, if_private) in ENTRY_ROUTES.items():
        opened, closed, absent = (walk(route, {"id": each}, id=each) for each in (public, private, "0" * 16))
        assert (statuses(opened), statuses(closed)) == (if_public, if_private), route
        if "/api/" in route:  # exactly as if it did not exist
            assert all(closed[index].text == absent[index].text for index in (0, 1, 3)), route
        assert not [secret for secret in secrets for index in (0, 1, 3) if secret in closed[index].text], route


@on_sqlite
def test_sending_someone_elses_private_file_reveals_nothing(service, owner, other, admin):
    private = entry(service, owner, "hush", 0.9, public="false")
    same = post(other, b"hush 0.9", name="hush", public="false")
    assert (same.status_code, same.json()["status"]) == (202, "queued")
    settle(service, claim(service))
    assert other.get(f"{API}/{same.json()['id']}").json()["results"] == []
    for client in (other, admin):
        assert client.post(API, data={"source": private}).json() == client.post(API, data={"source": "0"}).json()
    assert owner.patch(f"{API}/{private}", json={"public": True}).is_success
    assert "owner can" in admin.post(API, data={"source": private}).json()["detail"]  # it would hand over the weights


@on_sqlite
def test_weights_and_the_dictionary_are_the_owners_until_shared(service, owner):
    submission, stranger = entry(service, owner, "model", 0.5), client_for(service)
    portrait = LcaReport(
        sparsity=0.9, reconstruction_error=0.1, dictionary="FILTERS", inputs="IN", reconstructions="OUT"
    )
    with service.sessions.begin() as session:
        model = evaluations.lock(session, submission).entry
        model.inspection = model.inspection.model_copy(update={"portrait": portrait})

    def gets(client):
        shown = client.get(f"/models/{submission}").text + client.get(f"{API}/{submission}").text
        weights = client.get(f"{API}/{submission}/weights.safetensors").content
        return "FILTERS" in shown, "weights.safetensors" in shown, weights == b"model 0.5"

    assert (gets(owner), gets(stranger)) == ((True,) * 3, (False,) * 3)
    owner.patch(f"{API}/{submission}", json={"share_weights": True})
    assert gets(stranger) == (True,) * 3


def test_an_own_track_stays_hidden_when_a_release_takes_its_name():
    shown = [
        access.may_see_samples(None, Entry(track=each), Settings()) for each in ("cifar10", "cifar100", "imagenet")
    ]
    assert shown == [True, False, False]
