"""A new installation's board, with no data and no worker."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from lcabench.benchmark.pretrained import references
from tests.serving import Served


@pytest.fixture(scope="module")
def served(tmp_path_factory, browser):
    with closing(Served(tmp_path_factory.mktemp("references"), {"references": True, "examples": False})) as served:
        yield served.start("--workers", "0")


def test_the_front_page_ranks_the_references(served, open_page):
    page, shipped = open_page(), references.available()
    page.goto("/")
    expect(page.get_by_role("heading", level=1)).to_have_text("CIFAR-10 leaderboard")
    assert page.locator(".ranking .tag", has_text="reduced-scale reference").count() == len(shipped)
    expect(page.locator("#clean-robust .scatterlayer .point")).to_have_count(len(shipped))
    page.get_by_role("link", name=shipped["resnet18"].title, exact=True).click()
    assert "lcabench train resnet18 --scale small" in page.locator("#origin").inner_text()
    expect(page.locator("#bandits-queries-1 .js-line")).to_have_count(1)


def test_an_administrator_imports_from_the_browser(served, open_page, exported):
    page = open_page()
    page.goto(served.link)
    page.get_by_role("button", name="Sign in as admin").click()
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    page.goto("/admin")
    page.get_by_label("The export").set_input_files(exported)
    page.get_by_role("button", name="Import").click()
    expect(page.locator("#origin")).to_contain_text("measured elsewhere")
