import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import takewhile

import pytest
from sqlalchemy import select, update
from sqlalchemy.exc import DBAPIError

from lcabench.benchmark.attacks.settings import Symptom
from lcabench.benchmark.data import cifar10c, datasets
from lcabench.benchmark.data.tracks import CIFAR10, DIGITS
from lcabench.benchmark.protocols.registry import DEFAULT_PROTOCOL
from lcabench.server.db.entries import Evaluation, Job, ResultRow
from lcabench.server.queue import leases, sweeper, worker_pool
from tests.backends import on_postgresql, opened
from tests.serving import API, claim, crowd, entry, settle, simulate, submit


def ranked(client, profile="smoke", track="digits"):
    return client.get("/api/v1/leaderboard", params={"track": track, "profile": profile}).json()["entries"]


def expire(service):
    with service.sessions.begin() as session:
        session.execute(update(Job).values(lease_until=time.time() - 60))
    sweeper.requeue_expired(service)


def test_the_rows_in_sql_are_the_result_documents(service, owner):
    submission = entry(service, owner, "model", 0.6, profile="quick")
    document = owner.get(f"{API}/{submission}").json()
    with service.sessions() as session:
        stored = [
            {name: getattr(row, name) for name in document["results"][0]} for row in session.scalars(select(ResultRow))
        ]
    assert sorted(map(str, stored)) == sorted(map(str, document["results"]))
    assert (document["status"], len(stored), {row["total"] for row in stored}) == ("done", 93, {64, 320})


def test_a_late_worker_is_fenced_out(service, owner):
    submission = submit(owner)
    settle(service, claim(service))
    late = claim(service)
    expire(service)
    assert not leases.renew(service, late)
    successor = claim(service)
    assert successor.job.id == late.job.id
    with pytest.raises(leases.LeaseLostError):
        settle(service, late)
    settle(service, successor)
    simulate(service)
    assert {row["total"] for row in owner.get(f"{API}/{submission}").json()["results"]} == {16}


@on_postgresql
def test_a_worker_frozen_inside_a_transaction_loses_its_locks(backend, service, owner):
    submission = submit(owner)
    with opened(backend | {"lease_seconds": 0.2}) as frozen, ExitStack() as transaction:
        lease = claim(service)
        transaction.enter_context(leases.holding(frozen, lease))
        expire(service)
        simulate(service)
        with pytest.raises(DBAPIError):
            transaction.close()
    assert owner.get(f"{API}/{submission}").json()["status"] == "done"


def test_attempts_are_capped_and_a_retry_goes_on(service, owner):
    submission = submit(owner)
    for _ in range(2):
        settle(service, claim(service))
    for _ in range(leases.MAX_FAILURES):
        claim(service)
        expire(service)
    failed = owner.get(f"{API}/{submission}").json()
    assert (failed["status"], failed["refused"], ranked(owner)) == ("failed", False, [])
    assert "stopped answering" in failed["error"]
    assert owner.post(f"{API}/{submission}/retry").json()["results"] == failed["results"] != []
    simulate(service)
    assert len(ranked(owner)) == 1


def test_a_family_that_builds_on_another_follows_close_behind_it(service, owner):
    submit(owner, profile="full")
    order = []
    while lease := claim(service):
        order.append(lease.job.shard)
        settle(service, lease)
    first_round = {shard.family for shard in takewhile(lambda shard: shard.start == 0, order)}
    assert first_round == {"inspection", "survey", "clean", "corruption", "pgd", "worst_case", "bandits"}
    for place, shard in enumerate(order):
        attacked = {each for done in order[:place] if done.family == "pgd" for each in range(done.start, done.stop)}
        assert shard.family != "worst_case" or attacked >= set(range(shard.start, shard.stop))


def test_racing_workers_count_each_sample_once(service, owner):
    submissions = [submit(owner, bytes([index]), profile="full") for index in range(2)]
    with ThreadPoolExecutor(6) as pool:
        done = sum(pool.map(lambda _: simulate(service), range(6)))
    done += simulate(service)
    with service.sessions() as session:
        assert session.scalars(select(Job.attempt)).all() == [1] * done
        assert set(session.scalars(select(ResultRow.total))) == {597}
    assert {each["id"] for each in ranked(owner, "full")} == set(submissions)


def test_a_short_job_goes_ahead_of_a_long_ones_remaining_shards(service, owner):
    long = submit(owner, b"long", profile="full")
    for _ in range(3):
        settle(service, claim(service))
    short = submit(owner, b"short")
    assert owner.get(f"{API}/{short}").json()["progress"]["place_in_queue"] == 1
    turns = []
    for _ in range(5):
        settle(service, lease := claim(service, prefer=long if len(turns) < 3 else None))
        turns.append(lease.evaluation.id)
    assert turns == [short, short, long, short, long]


@on_postgresql
def test_200_workers_on_1000_submissions_share_out_evenly_and_claim_no_shard_twice(service):
    crowd(service, 1000, owners=20, shards=2)
    with ThreadPoolExecutor(200) as pool:
        held = list(pool.map(lambda _: claim(service), range(200)))
    assert len({lease.job.id for lease in held}) == 200
    assert {lease.job.attempt for lease in held} == {1}
    assert len({lease.evaluation.entry.owner_id for lease in held}) == 20


def test_users_get_equal_shares_however_much_each_has_queued(service, owner, other):
    flood = [submit(owner, bytes([index])) for index in range(8)]
    single = submit(other)
    assert other.get(f"{API}/{single}").json()["progress"]["place_in_queue"] == 2
    for _ in range(2):
        settle(service, claim(service))
    held = [claim(service, prefer=flood[0]) for _ in range(6)]
    assert Counter(lease.evaluation.id == single for lease in held) == {True: 3, False: 3}


def test_one_worker_is_shared_by_time_and_not_by_turns(service, owner, other):
    submit(owner, profile="full")
    settle(service, claim(service))
    slow = claim(service)
    quick = submit(other)
    settle(service, replace(slow, started=time.monotonic() - 600))
    while (lease := claim(service, prefer=slow.evaluation.id)).evaluation.id == quick:
        settle(service, lease)
    assert other.get(f"{API}/{quick}").json()["status"] == "done"


def test_work_goes_only_to_a_worker_that_holds_its_data(service, owner):
    lacking, holding = worker_pool.hashes_of([DIGITS]), worker_pool.hashes_of([DIGITS, CIFAR10])
    worker_pool.announce(service, "lacking", busy=False, device="cpu", hashes=lacking)
    worker_pool.announce(service, "holding", busy=False, device="cpu", hashes=holding)
    submission = submit(owner, track="cifar10")
    assert leases.claim(service, lacking) is None

    worker_pool.retire(service, "holding")
    settle(service, leases.claim(service, lacking))  # nobody holds it now, so this one may download it
    other_copy = [datasets.digest(CIFAR10)]  # as if its families had other hashes
    worker_pool.announce(service, "lacking", busy=False, device="cpu", hashes=[*lacking, *other_copy])
    assert leases.claim(service, lacking) is None
    assert "holds its dataset" in owner.get(f"{API}/{submission}").json()["progress"]["activity"]
    assert "No running worker holds the data" in owner.get("/status").text

    worker_pool.announce(service, "holding", busy=False, device="cpu", hashes=holding)
    assert owner.get("/api/v1/status").json()["queue"]["stranded"] == 0
    assert leases.claim(service, holding).evaluation.id == submission


def test_a_worker_takes_no_job_of_a_protocol_that_it_lacks(service, owner):
    submit(owner)
    with service.sessions.begin() as session:
        session.execute(update(Evaluation).values(protocol="elsewhere"))
    assert claim(service) is None


def test_cancelling_takes_the_lease_and_keeps_the_measurements(service, owner):
    submission = submit(owner)
    for _ in range(2):
        settle(service, claim(service))
    lease = claim(service)
    cancelled = owner.post(f"{API}/{submission}/cancel").json()
    assert (cancelled["status"], len(cancelled["results"])) == ("cancelled", 3)
    assert not leases.renew(service, lease)
    assert claim(service) is None


def test_a_larger_profile_repeats_nothing_and_another_owner_reuses_nothing(service, owner, other):
    smoke = entry(service, owner, "model", 0.6)
    quick = owner.post(API, data={"source": smoke, "profile": "quick"}).json()
    assert {row["total"] for row in quick["results"]} == {16}
    assert claim(service).job.start == 16

    theirs = submit(other, b"model 0.6")
    settle(service, claim(service))
    assert other.get(f"{API}/{theirs}").json()["results"] == []


def test_only_the_family_whose_data_changed_runs_again(service, owner, monkeypatch):
    submission = entry(service, owner, "model", 0.6, track="cifar10")
    before = worker_pool.hashes_of([CIFAR10])
    worker_pool.announce(service, "behind", busy=False, device="cpu", hashes=before)
    monkeypatch.setattr(cifar10c, "GENERATOR_VERSION", -1)
    assert ranked(owner, track="cifar10") == []
    sweeper.rerun_outdated(service)
    assert leases.claim(service, before) is None  # a worker that holds the old data takes none of it
    families = set()
    while lease := claim(service):
        families.add(lease.job.family)
        settle(service, lease, skill=0)
    (again,) = ranked(owner, track="cifar10")
    assert (families, again["id"], again["families"]["cifar10c"]["accuracy"]) == ({"cifar10c"}, submission, 0)


def test_nothing_is_kept_or_reused_when_the_protocols_seeds_change(service, owner, monkeypatch):
    both = [entry(service, owner, "model", 0.6, profile=profile) for profile in ("smoke", "quick")]
    monkeypatch.setitem(vars(DEFAULT_PROTOCOL), "seeds", (3, 4, 5))
    sweeper.rerun_outdated(service)
    assert [owner.get(f"{API}/{each}").json()["results"] for each in both] == [[], []]


def test_a_flagged_entry_is_unranked_until_its_audit_gives_the_white_box_score(service, owner):
    submission = submit(owner)
    while (lease := claim(service)).job.family != "full_audit":
        settle(service, lease, skill=0.9, symptoms=Symptom.ZERO_GRADIENT)
    waiting = owner.get(f"{API}/{submission}").json()
    assert (waiting["status"], waiting["scores"]["overall"], ranked(owner)) == ("running", None, [])
    assert [finding["check"] for finding in waiting["findings"]] == ["zero_gradient"]
    assert "gradient is zero" in owner.get(f"/models/{submission}").text

    settle(service, lease, skill=0)
    simulate(service, skill=0)
    (listed,), done = ranked(owner), owner.get(f"{API}/{submission}").json()
    assert (listed["audit"], listed["families"]["pgd"]["accuracy"]) == ("required", 0)
    assert min(point["accuracy"] for point in done["scores"]["curves"]["pgd"]["linf"]) > 0.7
    assert len([row for row in done["results"] if row["family"] == "full_audit"]) == 27


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_requested_audit_fills_its_own_column_and_never_lowers_a_rank(service, owner, cancelled):
    submission = entry(service, owner, "model", 0.9)
    before = ranked(owner)
    assert owner.post(f"{API}/{submission}/audit").json()["status"] == "running"
    assert ranked(owner) == before
    if cancelled:
        owner.post(f"{API}/{submission}/cancel")
    simulate(service, skill=0)
    (after,) = ranked(owner)
    assert (after["overall"], owner.get(f"{API}/{submission}").json()["status"]) == (before[0]["overall"], "done")
    assert after["families"].get("audit", {}).get("accuracy") == (None if cancelled else 0)


def test_a_requested_audit_that_fails_leaves_its_entry_done(service, owner):
    submission = entry(service, owner, "model", 0.9)
    before = ranked(owner)
    owner.post(f"{API}/{submission}/audit")
    while lease := claim(service):
        leases.release(service, lease, failure="The process died.")
    document = owner.get(f"{API}/{submission}").json()
    assert (document["status"], ranked(owner)) == ("done", before)
    assert all(words in document["error"] for words in ("optional audit", "The process died."))
    assert owner.get(f"{API}/{submission}/export.json").status_code == 200
    assert owner.post(f"{API}/{submission}/audit").json()["error"] is None
