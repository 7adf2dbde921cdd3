"""What a form sends is what it shows. The tests stand in for the worker, so no model runs."""

import hashlib
import os
from contextlib import closing

import httpx
import pytest
from playwright.sync_api import expect

from tests.backends import embedded, eventually, opened
from tests.serving import API, Served, claim, settle, simulate, submit
from tests.web.test_browser import sign_in


@pytest.fixture(scope="module")
def served(tmp_path_factory, browser, digits):
    with closing(Served(tmp_path_factory.mktemp("forms"), {"examples": False})) as served:
        yield served.start("--workers", "0")


@pytest.fixture
def service(served):
    with opened(embedded(served.folder / "home")) as service:
        simulate(service)
        yield service


@pytest.fixture
def page(served, service, open_page):
    page = sign_in(open_page(expected_status=422), served)
    page.goto("/upload")
    page.locator("[name=track]").select_option("digits")
    page.get_by_label("Profile").select_option("smoke")
    return page


def save(path, content):
    """As a later epoch would, well after the one before."""
    moment = path.stat().st_mtime + 60 if path.exists() else 10**9
    path.write_bytes(content)
    os.utime(path, (moment, moment))
    return path


def choose(page, *paths):
    """As the file dialog does. Playwright's own way may add events that Chromium does not fire."""
    devtools = page.context.new_cdp_session(page)
    field = devtools.send("Runtime.evaluate", {"expression": "document.querySelector('[name=file]')"})["result"]
    devtools.send("DOM.setFileInputFiles", {"objectId": field["objectId"], "files": list(map(str, paths))})


def preview(page, service, path):
    choose(page, path)
    settle(service, eventually(lambda: claim(service), seconds=20))
    expect(page.locator("#preview")).to_contain_text("Time on one worker")


def created(page, served):
    page.wait_for_url("**/models/*")
    return served.get(page.url.rpartition("/")[2])


def evaluate(page):
    page.get_by_role("button", name="Evaluate").click()


def test_a_file_that_was_overwritten_is_never_ranked_as_it_was(served, service, page, tmp_path):
    best = tmp_path / "best.safetensors"
    preview(page, service, save(best, b"epoch 1"))
    save(best, b"epoch 2")
    evaluate(page)
    expect(page.locator("#error-file")).to_contain_text("has changed", timeout=20_000)
    choose(page, best)
    evaluate(page)
    assert created(page, served)["file"]["sha256"] == hashlib.sha256(b"epoch 2").hexdigest()


def test_two_files_must_be_a_graph_and_its_weights(served, page, tmp_path):
    for names in (("a.pt", "b.safetensors"), ("a.onnx", "b.onnx"), ("a.onnx", "b.pth"), ("a.bin", "b.bin")):
        choose(page, *(save(tmp_path / name, b"weights") for name in names))
        evaluate(page)
        expect(page.locator("#error-file")).to_contain_text("Choose one checkpoint", timeout=20_000)
    choose(page, save(tmp_path / "net.data", b"small"), save(tmp_path / "NET.ONNX", b"the larger one"))
    evaluate(page)
    assert created(page, served)["file"]["name"] == "NET.ONNX"


def test_an_example_goes_to_no_other_track_than_the_form_shows(page):
    page.get_by_label("Or try an example").select_option("digits-resnet")
    page.locator("[name=track]").select_option("cifar10")
    evaluate(page)
    expect(page.locator("#error-track")).to_contain_text("is for Digits", timeout=20_000)


def test_the_form_takes_no_changes_during_an_upload_but_can_stop_it(served, page, tmp_path):
    page.route(f"**{API}", lambda _: None)  # no upload ever ends
    choose(page, save(tmp_path / "secret.pt", b"secret"))
    evaluate(page)
    expect(page.get_by_label("Public")).to_be_disabled(timeout=20_000)
    expect(page.get_by_label("Checkpoint")).to_be_disabled()
    page.get_by_role("button", name="Stop the upload").click()
    page.get_by_label("Public").uncheck()
    page.unroute(f"**{API}")
    evaluate(page)
    assert not created(page, served)["details"]["public"]
    assert served.http.get(API, params={"name": "secret.pt"}).json()["total"] == 1


def test_an_older_tab_changes_only_what_was_changed_in_it(served, service, page):
    submission = submit(served.http, b"tabs", share_weights="true", notes="two\nlines")
    settle(service, claim(service))
    served.http.post(f"{API}/{submission}/cancel")  # so that its page stops following it
    address, elsewhere = f"{API}/{submission}", {"public": False, "share_weights": False, "notes": "newer"}
    older = page.context.new_page()
    for tab in (page, older):
        tab.goto(f"/models/{submission}")
    served.http.patch(address, json=elsewhere)

    page.get_by_text("Rename or edit").click()
    page.get_by_label("Name", exact=True).fill("renamed")
    page.get_by_label("Trained with data from outside").check()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("renamed")
    details = served.get(submission)["details"]
    assert details.items() >= (elsewhere | {"name": "renamed", "extra_data": True}).items()

    older.get_by_role("button", name="Extend to quick").click()
    expect(older.locator("#heading")).to_contain_text("quick profile")
    extended = created(older, served)
    served.http.delete(f"{API}/{extended['id']}")
    assert extended["details"] == details


def test_an_owner_finds_a_deleted_entry_in_a_snapshot_and_withdraws_it(served, service, page):
    submission, _ = (submit(served.http, name.encode(), name=name) for name in ("regretted", "kept"))
    simulate(service)
    snapshot = served.http.post("/api/v1/snapshots", json={"track": "digits", "profile": "smoke"}).json()["id"]
    served.http.delete(f"{API}/{submission}")
    page.goto("/account")
    page.get_by_role("listitem").filter(has_text="regretted").get_by_role("link", name=snapshot).click()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Withdraw: regretted").click()
    expect(page.locator(".ranking")).to_contain_text("Withdrawn by its owner")
    assert "regretted" not in page.content()


def test_a_sign_in_link_still_works_after_a_preview(served, open_page):
    assert not httpx.get(served.link).cookies
    page = open_page()
    page.goto(served.link)
    page.get_by_role("button", name="Sign in as admin").click()
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
