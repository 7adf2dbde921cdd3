import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=240_000)  # waits span whole evaluations, on a machine that runs other tests too


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])


@pytest.fixture
def open_page(browser, served):
    """Opens pages, and afterwards insists on no console error and no request to another host."""
    troubles, contexts = [], []

    def open_page(expected_status=None, **options):
        contexts.append(browser.new_context(base_url=served.url, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", troubles.append)
        page.on(
            "console", lambda line: line.type != "error" or str(expected_status) in line.text or troubles.append(line)
        )
        own = (served.url, "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(own) or troubles.append(request.url))
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not troubles
