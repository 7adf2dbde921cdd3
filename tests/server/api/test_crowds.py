"""Many requests at once, and uploads that take their time, on one event loop as in the real server."""

import asyncio

import httpx
import pytest
from sqlalchemy import event

from lcabench.server.accounts import tokens, users
from lcabench.server.api import lanes
from lcabench.server.queue import sweeper
from tests.backends import on_sqlite
from tests.serving import API, entry

PATIENCE_SECONDS = 120  # only so that a deadlock fails


def run(client, scenario):
    async def main():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(client.app), base_url="http://testserver") as http:
            return await asyncio.wait_for(scenario(http), PATIENCE_SECONDS)

    return asyncio.run(main())


def test_a_crowd_is_answered_with_few_connections(service, owner):
    submission, held = entry(service, owner, "model", 0.5), []
    event.listen(service.engine, "checkout", lambda *_: held.append(service.engine.pool.checkedout()))
    paths = [f"{API}/{submission}/results.csv"] * 7 + [f"{API}/{submission}/badge.svg", "/models", "/api/v1/status"]

    async def visit(http):
        return await asyncio.gather(
            *(http.get(path, headers=headers) for path in paths * 6 for headers in ({}, owner.headers))
        )

    assert {answer.status_code for answer in run(owner, visit)} == {200}
    assert max(held) <= lanes.REQUESTS.width


@on_sqlite
def test_the_sweeper_and_the_monitors_do_not_wait_behind_visitors(service, stranger):
    async def while_every_turn_is_taken(http):
        for _ in range(lanes.REQUESTS.width):
            await lanes.REQUESTS.turn().acquire()
        visitor = asyncio.create_task(http.get("/models"))
        answers = [await http.get(path) for path in ("/healthz", "/metrics")]
        sweeper.requeue_expired(service)
        assert not visitor.done()
        lanes.REQUESTS.turn().release()
        return [answer.status_code for answer in (*answers, await visitor)]

    assert run(stranger, while_every_turn_is_taken) == [200, 200, 200]


def slow_upload(http, path, headers, meanwhile):
    request = http.build_request("POST", path, files={"file": ("model.pt", b"weights")}, headers=headers)
    request.headers["Content-Length"] = str(len(body := request.read()))

    async def halves():
        yield body[:-20]
        await meanwhile()
        yield body[-20:]

    return http.post(path, content=halves(), headers=request.headers)


@on_sqlite
def test_slow_uploads_hold_up_nobody(service, owner):
    count = lanes.REQUESTS.width + lanes.UPLOADS.width

    async def scenario(http):
        all_under_way = asyncio.Barrier(count)

        async def browse():
            await all_under_way.wait()
            (await http.get("/models")).raise_for_status()

        return await asyncio.gather(*(slow_upload(http, API, owner.headers, browse) for _ in range(count)))

    assert sorted(answer.status_code for answer in run(owner, scenario)) == [200] * (count - 1) + [202]


@on_sqlite
@pytest.mark.parametrize(
    ("path", "change", "status"),
    [
        (API, tokens.revoke_all, 401),
        (API, lambda session, user: users.change(session, user, users.Standing(disabled=True)), 401),
        ("/api/v1/imports", lambda session, user: users.change(session, user, users.Standing(admin=False)), 403),
    ],
    ids=["revoked", "disabled", "demoted"],
)
def test_an_upload_is_refused_if_its_sender_loses_the_right_meanwhile(service, admin, stranger, path, change, status):
    async def lose_the_right():
        with service.sessions.begin() as session:
            change(session, users.get_user(session, "admin"))

    assert run(admin, lambda http: slow_upload(http, path, admin.headers, lose_the_right)).status_code == status
    assert stranger.get(API).json()["total"] == 0
    assert service.storage.names("uploads") == []
