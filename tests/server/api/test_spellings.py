"""Fields, parameters and variables as people type and save them."""

import pytest

from lcabench.benchmark.errors import InputError
from lcabench.cli.opening import open_service
from lcabench.server.settings import Settings
from tests.backends import on_sqlite
from tests.serving import API, entry, post

VARIABLES = {
    "DATABASE_URL": "postgresql://lcabench:secret@db.example.org/lcabench",
    "BROKER_URL": "redis://:secret@db.example.org/0",
    "STORAGE_URL": "/mnt/shared",
    "PUBLIC_URL": "https://bench.example.org/",
    "TRUSTED_PROXIES": "10.0.0.1, 10.0.0.2",
    "LOG_LEVEL": "debug",
    "REFERENCES": "False",
    "SHOWN_TRACKS": "Birds, cats",
    "MAX_UPLOAD": "1 gib",
    "MAX_QUEUED": "5",
    "UPLOAD_RATE": "10 / Hour",
    "LEASE_SECONDS": "2.5",
}


def settings_from(monkeypatch, saved):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(f"LCABENCH_{name}", saved.format(value))
    return Settings()


@pytest.mark.parametrize("saved", ["{}\r", " {} ", "\ufeff{}\n", '"{}"\r'])
def test_variables_may_come_from_any_editor(monkeypatch, saved):
    unset, clean = Settings(), settings_from(monkeypatch, "{}")
    assert (clean.references, clean.max_upload, clean.shown_tracks) == (False, 2**30, {"birds", "cats"})
    assert settings_from(monkeypatch, saved) == clean
    assert settings_from(monkeypatch, saved.format("")) == unset


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATABASE_URL", "postgresql://lcabench:secret/lcabench"),
        ("DATABASE_URL", "mysql://lcabench:secret@localhost/lcabench"),
        ("BROKER_URL", "localhost:6379"),
        ("BROKER_URL", "redis://:secret/x@localhost/0"),
        ("UPLOAD_RATE", "10/minute;100/hour"),
        ("MAX_UPLOAD", "lots"),
    ],
)
def test_a_bad_variable_is_named_and_no_password_is(empty_home, monkeypatch, name, value):
    monkeypatch.setenv(f"LCABENCH_{name}", value)
    with pytest.raises(InputError, match=f"LCABENCH_{name}") as refusal, open_service():
        pass
    assert "secret" not in str(refusal.value)


@on_sqlite
def test_a_form_as_typed_repeats_the_clean_request(owner):
    clean = post(owner, name="mine", public="false", set=["mean=0.49,0.48,0.45", "std=0.25"]).json()
    typed = {"track": " Digits ", "profile": "Smoke\n", "name": "\ufeffmine\r\n", "public": " False\r\n"}
    for settings in (
        {"set": "\ufeff\r\nMean = (0.49, 0.48, 0.45)\r\n\r\n STD=0.25 \r\n"},
        {"mean": "0.49, 0.48, 0.45", "std": " .25"},
    ):
        assert post(owner, **typed, **settings).json().get("id") == clean["id"]


@on_sqlite
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", " \n\n"])
def test_a_class_list_may_have_one_name_to_a_line(owner, line_end):
    clean, listed = post(owner, set=["classes=9,8,7", "std=0.25"]).json(), line_end.join("987") + line_end
    for settings in ({"classes": listed, "std": "0.25"}, {"set": f"classes={listed}std=0.25"}):
        assert post(owner, **settings).json().get("id") == clean["id"]


@on_sqlite
def test_queries_and_ids_as_typed_give_the_clean_answer(service, owner):
    made = entry(service, owner, "mine", 0.5)
    for path, clean, typed in (
        (
            "/api/v1/leaderboard",
            "track=digits&profile=smoke&sort=pgd&order=asc&extra_data=no",
            "track=+Digits&profile=SMOKE&sort=PGD+&order=Asc&extra_data=No&limit=+5",
        ),
        (API, "status=done&mine=true", "status=Done+&mine=+True"),
        ("/api/v1/compare", f"id={made}", f"id=+{made.upper()},"),
    ):
        expected = owner.get(f"{path}?{clean}").text
        assert made in expected
        assert owner.get(f"{path}?{typed}").text == expected
