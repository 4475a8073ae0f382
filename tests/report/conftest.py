import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def program(*names):
    """The first of these programs on PATH. Without one the test is skipped, and in CI it fails."""
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no {names[0]} on PATH")
    return path


@pytest.fixture(scope="module")
def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
    root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, chromium_sandbox=not root, args=QUIET, timeout=300_000)


@pytest.fixture
def visit(browser):
    """Open a page offline. The test fails if the page logs an error or asks for any other file."""
    context = browser.new_context(offline=True)
    context.set_default_timeout(60_000)
    faults = []

    def open_page(path):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda asked: asked.url.startswith(("data:", path.as_uri())) or faults.append(asked.url))
        page.goto(path.as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield open_page
    context.close()
    assert not faults
