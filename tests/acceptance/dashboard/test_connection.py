"""Outages, silence, and signing out."""

from playwright.sync_api import expect

from tests.support.browser import hurry, sign_in
from tests.support.user import shell
from tests.support.waiting import until
from trainshed.client import Client

API = "**/v1/**"


def test_an_error_clears_once_the_api_is_back_whatever_met_it(page, user, errors):
    job = user.cancel(user.submit(shell("true"), resources={"cpus": 4000}))
    sign_in(page, user, f"#/jobs/{job['id']}")
    alert, retry = page.locator(".alert"), page.get_by_role("button", name="Retry")
    expect(page.get_by_text("No files.")).to_be_visible()

    for meet in (retry.click, page.get_by_role("link", name="Jobs", exact=True).click, page.reload):
        # As a proxy answers while the service behind it restarts.
        page.route(API, lambda route: route.fulfill(status=404, body="No such backend"))
        meet()
        expect(alert).to_have_text("The service answered 404.")
        page.unroute(API)
        hurry(page, lambda: not alert.text_content())

    expect(page.get_by_role("link", name=job["id"])).to_be_visible()
    assert {"404" in error for error in errors} == {True}
    errors.clear()


def test_a_poll_that_hangs_is_given_up_and_the_page_goes_on(page, user, errors):
    sign_in(page, user)
    expect(page.get_by_text("You have no jobs yet")).to_be_visible()
    hanging = []
    page.route(API, lambda route: hanging.append(route), times=1)
    hurry(page, lambda: hanging)
    user.cancel(user.submit(shell("true"), name="later", resources={"cpus": 4000}))

    page.clock.fast_forward(20_000)

    until(lambda: page.title() and errors)
    assert "no answer for 20 s" in errors.pop()
    hurry(page, page.get_by_role("link", name="later").is_visible)
    expect(page.locator(".alert")).to_be_empty()


def test_a_log_is_followed_again_from_where_it_stopped(page, user):
    job = user.submit(shell("echo é; exec sleep 300"))
    user.wait_for_log(job, "é\n".encode())
    sign_in(page, user, f"#/jobs/{job['id']}")
    expect(page.get_by_role("log")).to_have_text("é")

    with page.expect_request(lambda request: "offset=3&follow=true" in request.url):
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    expect(page.get_by_role("log")).to_have_text("é")
    user.cancel(job)


def test_signing_out_signs_out_every_tab(page, user):
    other, asleep = page.context.new_page(), page.context.new_page()
    for tab in (page, other, asleep):
        sign_in(tab, user)
    asleep.goto("about:blank")

    page.get_by_role("button", name="Sign out").click()

    asleep.goto(user.url)
    for tab in (page, other, asleep):
        expect(tab.get_by_label("Token")).to_be_visible()
    sign_in(other, user)


def test_the_dashboards_address_keeps_a_proxys_path_and_drops_the_pin():
    with Client(f"https://127.0.0.1:1/ml/#sha256={'a' * 64}", "token") as client:
        assert client.dashboard_url == "https://127.0.0.1:1/ml/dashboard/"
