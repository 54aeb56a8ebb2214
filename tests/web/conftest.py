"""Real Chromium against a real `jobcube serve`."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import program
from tests.web.visit import Site

PATIENCE_MS = 60_000
# These keep Chromium from calling home.
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


# Not for the whole session: Playwright keeps an event loop running, which async tests could not share.
@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=FLAGS) as made,
    ):
        yield made


@pytest.fixture
def site(browser, home, tmp_path_factory):
    """No test may end with an error in a script, or with a request that left the server."""
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(PATIENCE_MS)
        made = Site(context, tmp_path_factory.mktemp("server"))
        yield made
    made.server.close()
    assert made.faults == []
