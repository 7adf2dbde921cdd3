"""What the client commands make of addresses, tokens, ids and a baseline's name."""

import json
import time
from functools import partial
from types import SimpleNamespace

import pytest

from lcabench.benchmark.errors import InputError
from lcabench.cli import client, gate, parsing
from lcabench.cli.exits import ServiceError
from lcabench.server.db.entries import Evaluation
from lcabench.server.queue import leases, worker_pool
from tests.backends import on_sqlite
from tests.serving import API, claim, entry, settle, simulate, submit

ID = "0123456789abcdef"


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("https://bench.example.org/\r\n", "https://bench.example.org"),
        ('\ufeff"HTTPS://Bench.example.org/api/v1/"', "https://bench.example.org"),
        ("bench.example.org", "https://bench.example.org"),
        ("localhost", "http://localhost"),
        ("10.0.0.5:8000/", "http://10.0.0.5:8000"),
        ("http://127.0.0.1:8000/sign-in?token=lcab_secret", "http://127.0.0.1:8000"),
    ],
)
def test_an_address_as_pasted(typed, clean):
    assert parsing.service_url(typed) == clean


def test_a_token_or_an_id_as_pasted():
    tokens = ("lcab_x\n", "\ufefflcab_x\r\n", "'lcab_x'", "Bearer lcab_x")
    assert set(map(parsing.api_token, tokens)) == {"lcab_x"}
    ids = (f" {ID.upper()}\r\n", f"https://bench.example.org/models/{ID}/")
    assert set(map(parsing.submission_id, ids)) == {ID}
    assert parsing.submission_id(f"runs/{ID}") is None


@pytest.mark.parametrize(
    ("url", "token", "name"),
    [
        ("localhost", "lcab_secret\nlcab_secret", "LCABENCH_TOKEN"),
        ("localhost", "lcab_secret…", "LCABENCH_TOKEN"),
        ("https://me:secret@localhost", "", "LCABENCH_URL"),
        ("ftp://localhost", "", "LCABENCH_URL"),
        ("localhost:secret", "", "LCABENCH_URL"),
    ],
)
def test_a_bad_address_or_token_is_named_and_not_shown(url, token, name):
    with pytest.raises(InputError, match=name) as refusal:
        client.Client(url, token)
    assert "secret" not in str(refusal.value)


def test_of_two_floors_for_one_score_both_hold():
    assert gate.floors_of(["PGD = 30%", "pgd=20", "clean=85"]) == {"pgd": 30, "clean": 85}


@on_sqlite
def test_a_baseline_that_is_running_again_is_not_passed_over(service, owner, monkeypatch, capsys):
    entry(service, owner, "production", 0.2)
    latest, candidate = entry(service, owner, "production", 0.9), entry(service, owner, "candidate", 0.5)
    owner.post(f"{API}/{latest}/audit")

    owner.base_url = owner.base_url.join("/api/v1")
    monkeypatch.setattr(client.httpx, "Client", lambda **_: owner)
    monkeypatch.setattr(client.time, "sleep", lambda _: simulate(service, skill=0.9))
    with pytest.raises(gate.typer.Exit) as ended:
        gate.gate(candidate, baseline="production", json=True)
    assert (ended.value.exit_code, json.loads(capsys.readouterr().out)["verdict"]) == (1, "failed")


@on_sqlite
@pytest.mark.parametrize(("fate", "error"), [("cancelled", InputError), ("failed", ServiceError)])
def test_no_older_entry_stands_in_for_a_baseline_that_did_not_finish(service, owner, monkeypatch, fate, error):
    entry(service, owner, "production", 0.2)
    candidate, latest = entry(service, owner, "candidate", 0.5), submit(owner, name="production")
    if fate == "cancelled":
        owner.post(f"{API}/{latest}/cancel")
    while lease := claim(service):
        leases.release(service, lease, failure="The process died.")

    owner.base_url = owner.base_url.join("/api/v1")
    monkeypatch.setattr(client.httpx, "Client", lambda **_: owner)
    with pytest.raises(error, match=f"{latest}, whose status is {fate}"):
        gate.gate(candidate, baseline="production")


@pytest.mark.parametrize("typed", ["", " ", "85", "clean 85"])
def test_a_floor_without_its_score_is_refused(typed):
    with pytest.raises(InputError, match="takes SCORE=PERCENT"):
        gate.floors_of([typed])


def test_a_floor_that_may_be_a_fraction_is_refused():
    assert gate.floors_of(["pgd=0.5%", "clean=1"]) == {"pgd": 0.5, "clean": 1}
    with pytest.raises(InputError, match=r"Write 85% or 0\.85%"):
        gate.floors_of(["clean=0.85"])


@on_sqlite
def test_a_pipeline_is_told_once_what_it_waits_for(service, owner, colours, monkeypatch, capsys):
    submission = submit(owner, track=colours.track.name)
    events = iter(
        [
            lambda: None,
            lambda: worker_pool.announce(service, "lacking", busy=False, device="cpu", hashes=[]),
            lambda: None,
            lambda: owner.post(f"/submissions/{submission}/cancel"),
        ]
    )
    owner.base_url = owner.base_url.join("/api/v1")
    monkeypatch.setattr(client.httpx, "Client", lambda **_: owner)
    monkeypatch.setattr(client, "FIRST_CONTACT_SECONDS", 0)
    monkeypatch.setattr(client, "time", SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: next(events)()))
    waiting = client.Client("localhost", None)
    assert waiting.wait(waiting.get(submission))["status"] == "cancelled"
    said = capsys.readouterr().err
    assert (said.count("No worker is running"), said.count("Waiting for a worker that holds its dataset")) == (1, 1)


CORRUPTION_SKILLS = {"production": 0.6, "worse": 0.56, "alike": 0.61}


def simulate_by_name(service):
    while lease := claim(service):
        with service.sessions() as session:
            name = session.get_one(Evaluation, lease.evaluation.id).entry.name
        settle(service, lease, skill=CORRUPTION_SKILLS[name] if lease.job.family == "corruption" else 0.6)


def named(service, owner, name):
    submission = submit(owner, name.encode(), name=name)
    simulate_by_name(service)
    return submission


def gated(service, client_of_caller, monkeypatch, capsys, model, **options):
    """The gate's exit status and decision, with simulated workers that run while it waits."""
    client_of_caller.base_url = client_of_caller.base_url.join("/api/v1/")
    monkeypatch.setattr(client.httpx, "Client", lambda **_: client_of_caller)
    monkeypatch.setattr(client.time, "sleep", lambda _: simulate_by_name(service))
    with pytest.raises(gate.typer.Exit) as ended:
        gate.gate(model, json=True, **options)
    return ended.value.exit_code, json.loads(capsys.readouterr().out)


@on_sqlite
@pytest.mark.parametrize(("name", "status"), [("worse", 1), ("alike", 0)])
def test_the_gate_measures_more_until_it_can_tell(service, owner, monkeypatch, capsys, name, status):
    baseline, model = (named(service, owner, each) for each in ("production", name))
    run = partial(gated, service, owner, monkeypatch, capsys, model, baseline="production", max_drop="2")
    assert run(extend=False)[0] == 4
    assert run()[0] == status
    documents = (owner.get(f"/submissions/{side}").json() for side in (model, baseline))
    profiles = [[each["profile"] for each in document["evaluations"]] for document in documents]
    assert profiles[0] == profiles[1]
    assert len(profiles[0]) > 1


@on_sqlite
def test_the_gate_extends_nobody_elses_entry(service, owner, other, monkeypatch, capsys):
    baseline, model = named(service, other, "production"), named(service, owner, "alike")
    assert gated(service, owner, monkeypatch, capsys, model, baseline=baseline, max_drop="2")[0] == 4
    assert len(owner.get(f"/submissions/{model}").json()["evaluations"]) == 1
