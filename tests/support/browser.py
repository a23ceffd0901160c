"""The machine's own Chromium, which can reach nothing but loopback."""

import re
import shutil
from contextlib import contextmanager, suppress

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from tests.support.waiting import until

WAIT_MS = 60_000
NARROW = {"width": 360, "height": 700}
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed; on Debian, install the package `chromium`")
    expect.set_options(timeout=WAIT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_OFFLINE)


def sign_in(page, user, place=""):
    """By keyboard alone."""
    page.goto(f"{user.url}/{place}")
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.insert_text(user.token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def chart(page, title):
    return page.get_by_role("img", name=f"Chart of {title}", exact=True)


def plotted(page, title, axis="y"):
    """Each trace's values."""
    expect(chart(page, title).locator(".trace").first).to_be_attached()
    return chart(page, title).evaluate(f"plot => plot.data.map(trace => trace.{axis})")


def region(page, title):
    return page.get_by_role("region", name=title, exact=True)


def fact(page, term):
    return page.locator(f"dt:text-is('{term}') + dd")


def assert_fits_a_narrow_window(page):
    page.set_viewport_size(NARROW)
    until(lambda: page.evaluate("document.documentElement.scrollWidth") <= NARROW["width"])


def hurry(page, condition, milliseconds=1500):
    """Move the page's installed clock on, one refresh at a time, until `condition` holds."""
    until(lambda: condition() or page.clock.fast_forward(milliseconds))


def alter(page, pattern, change):
    """Let `change` edit, in place, each document that the API really answers with."""

    def answer(route):
        with suppress(Error):  # the page has given up on this request
            document = route.fetch().json()
            change(document)
            route.fulfill(json=document)

    page.route(re.compile(pattern), answer)
