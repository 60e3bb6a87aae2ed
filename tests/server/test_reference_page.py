"""/docs in a real browser, which may ask nothing of any other host."""

import pytest

from tests.playground import playground
from tests.servers import running_server

pytestmark = pytest.mark.slow
SCREEN = {"viewport": {"width": 1000, "height": 600}}


def try_reward(page):
    page.locator(".opblock-summary-path[data-path='/reward']").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute", exact=True).click()
    reply = page.locator(".live-responses-table .response")
    assert reply.locator(".response-col_status").inner_text() == "200"
    assert '"status": "match"' in reply.inner_text()


def test_behind_a_path_prefix(browser, sample_server):
    with playground(browser, f"{sample_server}/tools/sql", **SCREEN) as tab:

        def proxy(route):
            route.fulfill(response=route.fetch(url=route.request.url.replace("/tools/sql/", "/")))

        tab.page.route("**/tools/sql/**", proxy)
        tab.page.goto(f"{tab.url}docs")
        try_reward(tab.page)
        assert f"{tab.url}reward" in tab.requests


def test_with_a_key(browser):
    with (
        running_server("--workers=1", "--api-key=k") as server,
        playground(browser, server.url, **SCREEN) as tab,
    ):
        tab.page.goto(f"{tab.url}docs/")
        tab.page.get_by_role("button", name="Authorize", exact=True).click()
        tab.page.locator(".auth-container input").fill("k")
        tab.page.locator(".auth-btn-wrapper .authorize").click()
        tab.page.locator(".auth-btn-wrapper .btn-done").click()
        try_reward(tab.page)
