"""Real Chromium, for the tests of the dashboard. A test file gives the fixture `gateway`."""

import shutil

import pytest

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

__all__ = ["browser", "expect", "page", "tab"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with playwright.sync_playwright() as driver:
        expect.set_options(timeout=20_000)
        yield driver.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


def is_fault(message):
    return message.type == "error" and "Failed to load resource" not in message.text  # a 401 or 404 is not


@pytest.fixture
def page(tab, gateway):
    """Any script error, any break of the content policy and any request to another host fails the test."""
    faults = []
    listeners = {
        "pageerror": lambda fault: faults.append(fault),
        "console": lambda message: is_fault(message) and faults.append(message.text),
        "request": lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def visit(place, site=gateway):
        tab.goto("about:blank")
        tab.goto(f"{site.url}/#/{place}")
        tab.wait_for_selector("main[aria-busy=false]")

    tab.visit = visit
    tab.set_viewport_size({"width": 1280, "height": 800})
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults
