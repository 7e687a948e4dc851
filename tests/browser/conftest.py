"""A real server on a loopback port, and Chromium to drive it."""

import os
import shutil

import pytest

from tests.browser.serving import serve


def unavailable(reason):
    """A laptop may lack a browser. CI may not: a skipped test there would pass for ever."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def browser():
    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if executable is None:
        unavailable("Chromium is not on PATH")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        unavailable("playwright is not installed")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable)
        yield chromium
        chromium.close()


@pytest.fixture(scope="session")
def app_url(browser):
    with serve() as server:
        yield server.url


@pytest.fixture
def new_page(browser):
    """Makes blank pages, each a visitor of its own. A request that would leave the machine is stopped, and fails."""
    contexts, outside = [], []

    def refuse(route):
        outside.append(route.request.url)
        route.abort()

    def make(width=1366, height=768, **options):
        contexts.append(browser.new_context(viewport={"width": width, "height": height}, **options))
        contexts[-1].set_default_timeout(60_000)
        contexts[-1].route(lambda url: url.startswith("http") and not url.startswith("http://127.0.0.1:"), refuse)
        return contexts[-1].new_page()

    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    yield make
    for context in contexts:
        context.close()
    assert not outside


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    return expect
