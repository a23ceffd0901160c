"""The dashboard in real Chromium. A test fails on any console error that it does not claim."""

import pytest

from tests.support.browser import WAIT_MS, chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def errors():
    found = []
    yield found
    assert found == []


@pytest.fixture
def page(browser, errors, service):
    context, urls = browser.new_context(has_touch=True), []
    context.set_default_timeout(WAIT_MS)
    context.on("console", lambda message: message.type == "error" and errors.append(message.text))
    context.on("weberror", lambda event: errors.append(event.error))
    context.on("dialog", errors.append)
    context.on("request", lambda request: urls.append((request.url, request.headers.get("authorization"))))
    page = context.new_page()
    page.clock.install()
    yield page
    page.unroute_all(behavior="ignoreErrors")
    context.close()
    tokens = {header.removeprefix("Bearer ") for _, header in urls if header}
    for url, _ in urls:
        assert url.removeprefix("blob:").startswith(service.url)
        assert not any(token in url for token in tokens)
