import subprocess
import sys

import pytest

from tests.backends import embedded, on_sqlite, opened
from tests.serving import API, client_for, entry, post, simulate, submit


def stored_files(service):
    return service.storage.names("uploads") + service.storage.names("models")


def test_the_server_and_the_client_commands_never_import_torch():
    code = (
        "import sys, lcabench.app, lcabench.workers.worker, lcabench.cli.client, lcabench.cli.display, "
        "lcabench.cli.gate_reports; sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-P", "-c", code], check=False).returncode == 0


@on_sqlite
def test_a_submission_needs_a_valid_token(service, stranger):
    assert post(stranger).status_code == 401
    stranger.headers["Authorization"] = "Bearer lcab_wrong"
    assert "not valid" in post(stranger).json()["detail"]
    assert not stored_files(service)


def test_a_retried_request_makes_no_duplicate(service, owner, other):
    first = submit(owner, name="mine")
    again = post(owner, name="mine")
    assert (again.status_code, again.json()["id"]) == (200, first)
    assert len(stored_files(service)) == 1
    assert (
        len({first, submit(owner, name="mine", mean="0.5"), submit(owner, name="new"), submit(other, name="mine")}) == 4
    )
    owner.post(f"{API}/{first}/cancel")
    again = post(owner, name="mine").json()
    assert (again["id"], again["status"]) == (first, "queued")


@pytest.mark.parametrize(
    "fields",
    [
        {"set": ["mean=0.49,0.48,0.45", "lca.lambda=0.1"]},
        {"set": "MEAN = (0.49, 0.48, 0.45)\r\n\r\n lca.lambda=.1 \r\n"},
        {"mean": "[0.49 0.48 0.45]", "lca.lambda": "1e-1", "std": " ", "track": " Digits", "profile": "SMOKE"},
    ],
)
def test_settings_may_be_typed_in_the_usual_ways(owner, fields):
    clean = submit(owner, set=["mean=0.49,0.48,0.45", "lca.lambda=0.1"])
    assert post(owner, **fields).json()["id"] == clean


@pytest.mark.parametrize(
    ("fields", "field", "message"),
    [
        ({"track": "mnist"}, "track", "Choose from cifar10, digits"),
        ({"profile": "huge"}, "profile", "Choose from smoke"),
        ({"set": "lca.lamda=1"}, "set", "Did you mean lca.lambda"),
        ({"name": "x" * 201}, "name", "at most 200"),
        ({"paper_url": "javascript:alert(1)"}, "paper_url", "web address"),
        ({"profle": "full"}, "profle", "no such field"),
        ({"example": "digits-resnet"}, "file", "one checkpoint"),
    ],
)
def test_a_bad_field_is_named_and_nothing_is_kept(tmp_path, fields, field, message):
    with opened(embedded(tmp_path)) as service:
        problem = post(client_for(service, "owner"), **fields).json()
        assert (problem["status"], list(problem["fields"])) == (422, [field])
        assert message in problem["fields"][field]
        assert not stored_files(service)


@on_sqlite
def test_a_path_sent_as_text_gets_advice(owner):
    assert "-F file=@PATH" in owner.post(API, data={"file": "model.pt"}).json()["detail"]


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_upload_is_refused(tmp_path, chunked):
    with opened(embedded(tmp_path) | {"max_upload": "1MiB"}) as service:
        client = client_for(service, "owner")
        request = client.build_request("POST", API, files={"file": ("big.pt", bytes(2**21))})
        body = request.read()
        response = client.post(
            API, content=iter([body]) if chunked else body, headers={"Content-Type": request.headers["Content-Type"]}
        )
        assert (response.status_code, "1.0 MiB" in response.json()["detail"]) == (413, True)
        assert not stored_files(service)


def test_a_preview_is_hidden_and_can_be_evaluated_without_a_second_upload(service, owner, other):
    preview = submit(owner, preview="true")
    assert simulate(service) == 1
    assert owner.get(API).json()["total"] == 0
    assert other.get(f"{API}/{preview}").status_code == 404
    assert other.post(API, data={"source": preview}).status_code == 422

    real = owner.post(API, data={"source": preview, "profile": "smoke", "name": "real"}).json()["id"]
    simulate(service)
    assert [each["id"] for each in other.get("/api/v1/leaderboard?track=digits&profile=smoke").json()["entries"]] == [
        real
    ]


@on_sqlite
def test_extending_a_private_entry_publishes_nothing(service, owner, stranger):
    private = entry(service, owner, "secret", 0.5, public=False, extra_data=True)
    extended = owner.post(API, data={"source": private, "profile": "quick"}).json()
    assert (extended["details"]["public"], extended["details"]["extra_data"]) == (False, True)
    for field, value in (("preview", "true"), ("track", "cifar10")):
        assert field in owner.post(API, data={"source": private, field: value}).json()["fields"]
    assert stranger.get(API).json()["total"] == 0
    assert owner.post(API, data={"source": private, "public": True}).json()["details"]["public"]
