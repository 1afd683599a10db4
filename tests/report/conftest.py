"""Browser fixtures for the report tests."""

import shutil

import pytest


# Module scope, because no other test can start an event loop while Playwright is running.
@pytest.fixture(scope="module")
def browser():
    if not (chromium_path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("requires chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path)


@pytest.fixture
def open_page(browser, tmp_path):
    """Yield a function that opens HTML offline in a viewport of a given width.

    The page must fit the viewport, request no other URL, and log no message or error.
    """
    path, request_urls, messages = tmp_path / "report.html", [], []

    def open_html(html, viewport_width):
        path.write_bytes(html.encode())
        page = browser.new_page(offline=True, viewport={"width": viewport_width, "height": 800})
        page.on("request", lambda request: request_urls.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.on("pageerror", messages.append)
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport_width
        return page

    yield open_html
    assert (request_urls, messages) == ([path.as_uri()], [])
