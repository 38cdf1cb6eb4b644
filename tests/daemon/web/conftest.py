import pytest
from playwright.sync_api import expect, sync_playwright

from bench.servers import DEFAULT_TIMEOUT_SECONDS


@pytest.fixture(scope="module")
def browser(chromium):
    expect.set_options(timeout=1000 * DEFAULT_TIMEOUT_SECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails the test on any script error or Content-Security-Policy violation."""
    page = browser.new_page(timezone_id="UTC")
    page.set_default_timeout(1000 * DEFAULT_TIMEOUT_SECONDS)
    errors, messages = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: messages.append(message.text))
    yield page
    page.close()
    assert errors == []
    assert [text for text in messages if not text.startswith("Failed to load resource")] == []
