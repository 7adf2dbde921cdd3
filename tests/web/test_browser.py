"""The main job from end to end, on a first start with no dataset but the digits."""

import json
import subprocess
from contextlib import closing
from xml.etree import ElementTree

import pytest
from axe_playwright_python.sync_playwright import Axe
from PIL import Image
from playwright.sync_api import expect

from lcabench.benchmark.pretrained.examples import EXAMPLES
from tests.serving import API, RESNET, Served

AWKWARD = "<b>mine</b> =1+1 50%_a&b 模型 %{x}"
BOARD = "/?track=digits&profile=smoke"


@pytest.fixture(scope="module")
def served(tmp_path_factory, browser):
    with closing(Served(tmp_path_factory.mktemp("browser"))) as served:
        served.start()
        queued = {each["name"] for each in served.http.get(API).json()["submissions"]}
        assert queued == {"Small ResNet", "Small LCANet"}
        served.run("user", "set", "ci", "--admin").check_returncode()
        yield served.cancel_examples()


def sign_in(page, served):
    page.goto("/upload")
    page.get_by_label("API token").fill(served.environment["LCABENCH_TOKEN"])
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    return page


def drawn(page):
    expect(page.locator(".plot:not([data-drawn])")).to_have_count(0)


@pytest.fixture(scope="module")
def lcanet(served):
    fields = [f"file=@{EXAMPLES['digits-lcanet'].path}", "track=digits", "profile=smoke", "name=through curl"]
    command = ["curl", "-sf", "-H", f"Authorization: {served.http.headers['Authorization']}", served.url + API]
    submission = json.loads(subprocess.check_output([*command, *(f"-F{field}" for field in fields)]))["id"]
    assert served.finished(submission)["status"] == "done"
    return submission


def test_a_model_from_the_form_and_one_from_curl_are_ranked_compared_and_exported(served, open_page, lcanet):
    page = open_page()
    page.goto(served.link)
    page.get_by_role("button", name="Sign in as admin").click()
    page.get_by_role("link", name="Submit a model").click()
    page.get_by_label("Track", exact=False).first.select_option("digits")
    page.get_by_label("Profile").select_option("smoke")
    page.get_by_label("Checkpoint").set_input_files(RESNET)
    page.get_by_label("Name", exact=True).fill(AWKWARD)
    expect(page.locator("#preview")).to_contain_text("ResNet-6")
    expect(page.locator("#preview")).to_contain_text("Time on one worker")
    page.get_by_role("button", name="Evaluate").click()

    expect(page.get_by_role("progressbar", name="Progress")).to_be_visible()
    page.evaluate("window.neverReloaded = true")
    expect(page.locator("#status")).to_have_text("done")
    expect(page.get_by_role("heading", name="What the model saw")).to_be_visible()
    assert page.evaluate("window.neverReloaded")

    page.goto(BOARD)
    assert sorted(page.locator(".ranking .model > a").all_inner_texts()) == sorted([AWKWARD, "through curl"])
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert AWKWARD in download.value.path().read_text(encoding="utf-8")
    for box in page.get_by_role("checkbox").all():
        box.focus()
        page.keyboard.press("Space")
    page.get_by_role("button", name="Compare selected").press("Enter")

    expect(page.get_by_role("heading", name="Paired differences")).to_be_visible()
    drawn(page)
    curves = page.locator(".plot:not([id^=heatmap])")
    assert [plot.locator(".js-line").count() for plot in curves.all()] == [2] * 11
    colours = curves.evaluate_all(
        "plots => plots.map(p => String(p.querySelector('.canvas').data.map(t => t.line?.color).filter(Boolean)))"
    )
    assert len(set(colours)) == 1
    with page.expect_download() as download:
        curves.first.get_by_role("button", name="as SVG").click()
    assert AWKWARD in "".join(ElementTree.parse(download.value.path()).getroot().itertext())
    with page.expect_download() as download:
        curves.first.get_by_role("button", name="as PNG").click()
    assert Image.open(download.value.path()).size == (2280, 1320)

    again = open_page(expected_status=401)
    again.goto(served.link)
    expect(again.get_by_role("alert")).to_contain_text("has been used")


def test_errors_appear_beside_their_fields_and_nothing_typed_is_lost(served, open_page):
    page = sign_in(open_page(expected_status=422), served)
    page.goto("/upload")
    page.get_by_label("Training notes").fill("kept")
    page.get_by_role("button", name="Evaluate").click()
    expect(page.locator("#error-file")).to_contain_text("Choose a checkpoint")

    page.locator("[name=track]").select_option("digits")
    transfer = page.evaluate_handle(
        "() => { const t = new DataTransfer(); t.items.add(new File(['<html></html>'], 'a.pt')); return t; }"
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": transfer})
    expect(page.locator("#preview")).to_contain_text("web page")

    page.get_by_label("Settings (optional)").fill("mean=dark")
    page.get_by_role("button", name="Evaluate").click()
    expect(page.locator("#error-set")).to_contain_text("not 'dark'")
    expect(page.get_by_label("Training notes")).to_have_value("kept")
    assert page.get_by_label("Checkpoint").evaluate("input => input.files[0].name") == "a.pt"


def test_an_owner_manages_an_entry_from_its_page(served, open_page, lcanet):
    page = sign_in(open_page(), served)
    page.goto("/upload")
    page.get_by_label("Or try an example").select_option("digits-lcanet")
    page.get_by_label("Profile").select_option("smoke")
    page.get_by_label("Public").uncheck()
    page.get_by_role("button", name="Evaluate").click()
    expect(page.locator("#status")).to_have_text("done")
    expect(page.get_by_role("img", name="The dictionary")).to_be_visible()

    page.get_by_role("button", name="Extend to full").click()
    expect(page.locator("#heading")).to_contain_text("full profile")
    for button, region, text in [("Cancel", "#status", "cancelled"), ("Retry", "#status", "running")]:
        page.get_by_role("button", name=button).click()
        expect(page.locator(region)).to_have_text(text)
    page.get_by_role("button", name="Publish").click()
    expect(page.locator("#heading")).not_to_contain_text("private")
    page.get_by_text("Rename or edit").click()
    page.get_by_label("Name", exact=True).fill("renamed")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("renamed")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Submissions")
    expect(page.locator("main")).not_to_contain_text("renamed")

    assert page.request.delete(f"{API}/{lcanet}").status == 403  # the cookie, without the page's token
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("link", name="Sign in")).to_be_visible()


def test_an_invited_user_makes_a_token_and_is_then_disabled(served, open_page):
    admin, guest = sign_in(open_page(), served), open_page()
    admin.goto("/admin")
    admin.get_by_label("Whom it is for").fill("a guest")
    admin.get_by_role("button", name="Create an invitation").click()
    expect(admin.locator("#invitations")).to_contain_text("a guest")

    guest.goto(admin.locator(".revealed code").inner_text())
    guest.get_by_label("Your name").fill("guest")
    guest.keyboard.press("Enter")
    guest.get_by_label("Name of a new token").fill("laptop")
    guest.get_by_role("button", name="Create a token").click()
    expect(guest.locator("#tokens")).to_contain_text("laptop")
    bearer = {"Authorization": f"Bearer {guest.locator('.revealed code').inner_text()}"}
    assert served.http.get("/api/v1/account", headers=bearer).json()["name"] == "guest"

    admin.reload()
    admin.once("dialog", lambda dialog: dialog.accept())
    admin.get_by_role("button", name="Disable: guest").click()
    expect(admin.get_by_role("button", name="Enable: guest")).to_be_visible()
    guest.reload()
    expect(guest.get_by_role("heading", level=1)).to_have_text("Sign in")


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
@pytest.mark.slow
def test_every_page_is_accessible_and_fits(served, open_page, lcanet, width, scheme):
    page = open_page(viewport={"width": width, "height": 800}, color_scheme=scheme, bypass_csp=True)  # to inject axe
    invitation = served.http.post("/api/v1/invitations", json={"note": AWKWARD}).json()["link"]
    results = (BOARD, f"/models/{lcanet}", f"/compare?id={lcanet}", "/models")
    for path in (invitation, "/sign-in", *results, "/upload", "/protocol", "/status", "/account", "/admin"):
        page.goto(path)
        drawn(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        violations = Axe().run(page).response["violations"]
        assert not [
            (each["id"], each["nodes"][0]["html"]) for each in violations if each["impact"] in ("serious", "critical")
        ]
        if path == "/sign-in":
            sign_in(page, served)


def test_the_api_docs_need_no_other_host(open_page):
    page = open_page()
    page.goto("/docs")
    expect(page.get_by_text("/api/v1/leaderboard.tex")).to_be_visible()
