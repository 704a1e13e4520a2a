import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

LAUNCH_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]

expect.set_options(timeout=60_000)


# Not session-scoped, because Playwright occupies this thread's event loop while it runs.
@pytest.fixture(scope="module")
def browser():
    executable = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if not executable:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=LAUNCH_FLAGS)


@pytest.fixture
def page_factory(browser):
    """Opens a URL in a new context. `page.errors` records console output, and `page.requests` requests."""
    contexts = []

    def open_page(url, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.errors, page.requests = [], []
        page.on("pageerror", lambda error: page.errors.append(error))
        page.on("console", lambda message: page.errors.append(message.text))
        page.on("request", lambda request: request.is_navigation_request() or page.requests.append(request))
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
