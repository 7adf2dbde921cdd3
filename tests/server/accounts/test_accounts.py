import logging
from contextlib import closing
from datetime import timedelta

import pytest
from alembic import command
from fastapi.testclient import TestClient
from sqlalchemy import insert, select, update
from typer.testing import CliRunner

from lcabench import cli
from lcabench.benchmark.errors import InputError
from lcabench.cli.serve import _greet
from lcabench.migrations.upgrade import alembic_config, upgrade
from lcabench.server.accounts import invitations, tokens, users
from lcabench.server.db.accounts import Invitation, User
from lcabench.server.db.base import Base, now
from lcabench.server.service import Service
from lcabench.server.settings import Settings
from tests.backends import embedded, on_sqlite, opened
from tests.serving import API, client_for, entry, post, simulate, submit

ACCOUNT, INVITATIONS = "/api/v1/account", "/api/v1/invitations"


def secret_of(link):
    return link.partition("token=")[2]


def confirm(browser, link):
    return browser.post("/sign-in", data={"link": secret_of(link)})


def join(service, link, name):
    browser = client_for(service)
    answer = browser.post("/join", data={"token": secret_of(link), "name": name})
    return answer.status_code, browser.get(ACCOUNT).json().get("name")


def test_an_invitation_opens_as_many_accounts_as_it_says(service, admin, stranger):
    link = admin.post(INVITATIONS, json={"uses": 2}).json()["link"]
    assert [stranger.get(link).status_code for _ in range(3)] == [200] * 3
    assert [join(service, link, name) for name in ("ADMIN", "", "a\0b")] == [(422, None)] * 3
    assert [join(service, link, name) for name in (" one ", "two", "three")] == [
        (200, "one"),
        (200, "two"),
        (401, None),
    ]
    assert [each["name"] for each in admin.get("/api/v1/users").json() if not each["admin"]] == ["one", "two"]

    withdrawn, expired = (admin.post(INVITATIONS, json={}).json() for _ in range(2))
    admin.delete(f"{INVITATIONS}/{withdrawn['id']}")
    with service.sessions.begin() as session:
        session.execute(update(Invitation).values(expires_at=now() - timedelta(seconds=1)))
    assert [join(service, each["link"], "late") for each in (withdrawn, expired)] == [(401, None)] * 2
    assert admin.get(INVITATIONS).json() == []


def test_looking_at_a_sign_in_link_spends_nothing_and_confirming_spends_it(service, owner):
    with service.sessions.begin() as session:
        link = tokens.sign_in_link(session, users.get_user(session, "owner"), "http://testserver")
    previewer, browser, late = (client_for(service) for _ in range(3))
    assert [previewer.get(link).status_code for _ in range(2)] == [200, 200]
    assert not previewer.cookies
    elsewhere = previewer.post("/sign-in", data={"link": secret_of(link)}, headers={"Sec-Fetch-Site": "cross-site"})
    assert elsewhere.status_code == 403
    confirm(browser, link)
    assert browser.get(ACCOUNT).json()["name"] == "owner"
    assert [late.get(link).status_code, confirm(late, link).status_code] == [401, 401]


@pytest.mark.parametrize(("field", "lost"), [("disabled", True), ("admin", False)])
def test_an_administrators_invitations_end_with_their_role(service, admin, field, lost):
    leaving = client_for(service, "leaving", admin=True)
    theirs, kept = (client.post(INVITATIONS, json={}).json() for client in (leaving, admin))
    account = f"/api/v1/users/{leaving.get(ACCOUNT).json()['id']}"
    for value in (lost, not lost):  # giving the role back revives none
        admin.patch(account, json={field: value}).raise_for_status()
        assert join(service, theirs["link"], "guest") == (401, None)
        assert [each["id"] for each in admin.get(INVITATIONS).json()] == [kept["id"]]
    assert join(service, kept["link"], "guest") == (200, "guest")


@pytest.mark.parametrize("disabled_before_upgrade", [True, False])
def test_an_invitation_with_no_recorded_author_ends_when_any_administrator_goes(backend, disabled_before_upgrade):
    with closing(Service(Settings(**backend))) as service:
        command.upgrade(alembic_config(service.engine), "0002")
        with service.engine.begin() as connection:
            connection.execute(insert(User).values(name="leaving", admin=True, disabled=disabled_before_upgrade))
            old = {"sha256": tokens.hashed("old"), "note": "", "uses_left": 2, "expires_at": now() + timedelta(days=1)}
            connection.execute(insert(Invitation).values(old))
        upgrade(service.engine)
        assert join(service, "token=old", "early")[0] == (401 if disabled_before_upgrade else 200)
        with service.sessions.begin() as session:
            from_the_command_line = invitations.invite(session, invitations.Terms(), "").link
            users.change(session, users.get_user(session, "leaving"), users.Standing(admin=False))
        assert [join(service, link, "late")[0] for link in ("token=old", from_the_command_line)] == [401, 200]


def test_revoking_a_token_ends_the_sessions_that_began_with_it(service, owner):
    token = owner.post(f"{ACCOUNT}/tokens", json={"name": "laptop"}).json()
    script, browser = client_for(service), client_for(service)
    script.headers["Authorization"] = f"Bearer {token['secret']}"
    browser.post("/sign-in", data={"token": token["secret"]})
    assert [client.get(ACCOUNT).status_code for client in (script, browser)] == [200, 200]
    assert browser.delete(f"{ACCOUNT}/tokens/{token['id']}").status_code == 403  # the cookie alone changes nothing
    owner.delete(f"{ACCOUNT}/tokens/{token['id']}")
    assert [client.get(ACCOUNT).status_code for client in (script, browser, owner)] == [401, 401, 200]


def test_disabling_stops_a_user_and_their_work_but_keeps_their_entries(service, owner, admin):
    ids = [entry(service, owner, "kept", 0.5), submit(owner)]
    theirs, own = (f"/api/v1/users/{client.get(ACCOUNT).json()['id']}" for client in (owner, admin))
    assert admin.patch(own, json={"admin": False}).status_code == 409
    assert admin.patch(theirs, json={"disabled": True}).json()["usage"]["queued"] == 0
    assert owner.get(ACCOUNT).status_code == 401
    assert [admin.get(f"{API}/{each}").json()["status"] for each in ids] == ["done", "cancelled"]
    admin.patch(theirs, json={"disabled": False})
    assert owner.get(ACCOUNT).status_code == 200


@on_sqlite
def test_no_secret_reaches_the_database_or_the_log(service, admin, caplog):
    caplog.set_level(logging.DEBUG, "lcabench")
    invitation, browser = admin.post(INVITATIONS, json={}).json()["link"], client_for(service)
    token = admin.post(f"{ACCOUNT}/tokens", json={}).json()["secret"]
    with service.sessions.begin() as session:
        link = tokens.sign_in_link(session, users.get_user(session, "admin"), "http://testserver")
    browser.get(invitation), browser.get(link), confirm(browser, link)
    browser.post("/sign-in", data={"token": token})
    with service.sessions() as session:
        stored = str([session.execute(select(table)).all() for table in Base.metadata.sorted_tables])
    assert "GET /sign-in: 200" in caplog.text
    assert "for admin at" in caplog.text
    assert tokens.hashed(token) in stored
    assert "lcab_" not in caplog.text + stored


def test_a_users_queue_and_storage_are_limited(backend):
    with opened(backend | {"max_queued": 2, "max_stored": "1KiB"}) as service:
        owner, other = client_for(service, "owner"), client_for(service, "other")
        first, second = submit(owner, b"a" * 400), submit(owner, b"b" * 400)
        assert (post(owner, b"c").status_code, post(owner, b"a" * 400).status_code) == (429, 200)
        submit(other, b"d" * 1000)
        simulate(service)

        assert "Delete some entries" in post(owner, b"c" * 400).json()["detail"]
        again = owner.post(API, data={"source": first, "profile": "quick"}).json()["id"]
        assert owner.get(ACCOUNT).json()["usage"] == {"queued": 1, "stored_bytes": 800}
        assert service.storage.names("uploads") == []
        owner.delete(f"{API}/{second}")
        owner.post(f"{API}/{again}/cancel")
        submit(owner, b"c" * 400), submit(owner, b"e")
        assert [owner.post(f"{API}/{path}").status_code for path in (f"{again}/retry", f"{first}/audit")] == [429, 429]


def test_uploads_and_failed_sign_ins_are_rate_limited_for_each_caller(tmp_path):
    with opened(embedded(tmp_path) | {"upload_rate": "2/hour", "sign_in_rate": "2/hour"}) as service:
        owner, other = client_for(service, "owner"), client_for(service, "other")
        answers = [post(client) for client in (owner, owner, owner, other)]
        assert [answer.status_code for answer in answers] == [202, 200, 429, 202]
        assert 0 < int(answers[2].headers["Retry-After"]) <= 3600

        good = owner.headers["Authorization"].removeprefix("Bearer ")
        here, there = (TestClient(owner.app, client=(address, 1)) for address in ("here", "there"))
        attempts = [*[(here, good)] * 3, *[(here, "wrong")] * 3, (there, good)]
        answers = [client.post("/sign-in", data={"token": token}) for client, token in attempts]
        assert [answer.status_code for answer in answers] == [200, 200, 200, 401, 401, 429, 200]


def test_behind_a_proxy_links_name_the_public_address_and_cookies_are_secure(tmp_path):
    with opened(embedded(tmp_path) | {"public_url": "https://Bench.example.org/"}) as service:
        link = client_for(service, "admin", admin=True).post(INVITATIONS, json={}).json()["link"]
        assert link.startswith("https://bench.example.org/join?token=")
        joined = client_for(service).post("/join", data={"token": secret_of(link), "name": "a"}, follow_redirects=False)
        assert {"Secure", "HttpOnly"} <= set(joined.headers["Set-Cookie"].split("; "))


def test_a_shared_service_prints_a_link_only_until_an_administrator_signs_in(tmp_path, capsys):
    def printed_link(shared):
        _greet(service, "testserver", 80, shared)
        return next((word for word in capsys.readouterr().out.split() if "token=" in word), None)

    with opened(embedded(tmp_path)) as service:
        older, newer, browser = printed_link(shared=True), printed_link(shared=True), client_for(service)
        assert [confirm(browser, link).status_code for link in (older, newer)] == [401, 200]
        assert browser.get(ACCOUNT).json()["admin"]
        assert printed_link(shared=True) is None
        assert printed_link(shared=False)


def test_the_commands_do_what_the_pages_do(empty_home):
    def user(*arguments):
        return CliRunner().invoke(cli.app, ["user", *arguments], catch_exceptions=False).stdout

    headers = {"Authorization": f"Bearer {user('add', 'first').strip()}"}
    with opened(embedded(empty_home)) as service:
        client = client_for(service)
        assert join(service, user("invite").strip(), "second") == (200, "second")
        user("set", "first", "--admin"), user("set", "second", "--disabled")
        assert user("list") == "first\tadministrator\t0\t0\nsecond\tdisabled\t0\t0\n"
        assert client.get("/api/v1/users", headers=headers).status_code == 200
        user("revoke", "first")
        assert client.get("/api/v1/users", headers=headers).status_code == 401
    with pytest.raises(InputError, match="--uses"):
        user("invite", "--uses", "0")
