from playwright.sync_api import expect

from tests.contract import committed
from tests.support.browser import WAIT_MS, chromium


def test_the_service_serves_the_committed_document(user):
    assert user.get("/openapi.json") == committed()


def test_the_docs_page_calls_a_route_and_needs_nothing_but_the_service(user):
    with chromium() as browser:
        page, urls = browser.new_page(), []
        page.set_default_timeout(WAIT_MS)
        page.on("request", lambda request: urls.append(request.url))
        page.goto(f"{user.url}/docs")

        operation = page.locator("#operations-health-check_alive")
        operation.get_by_text("/healthz").click()
        operation.get_by_role("button", name="Try it out").click()
        operation.get_by_role("button", name="Execute").click()

        expect(operation.locator(".live-responses-table")).to_contain_text('"status": "ok"')
        expect(page.locator(".errors-wrapper")).to_have_count(0)
    assert [url for url in urls if not url.startswith((f"{user.url}/", "data:"))] == []
