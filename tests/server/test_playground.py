"""The page as a whole: opening, examples, keyboard, key, failures and the curl call."""

import json
import os
import subprocess

import httpx
import pytest

from tests.databases import build
from tests.playground import playground
from tests.servers import program, running_server

KEY = "s3cret-'key'"
MARKUP = "<img src=x onerror=alert(1)>"
ODD_ID = f"b #1? 100% {MARKUP}"
ODD = f"""
CREATE TABLE unfilled (x);
CREATE TABLE "order ""{MARKUP}" ("select" TEXT, "{MARKUP} 名" "<b>type</b>");
INSERT INTO "order ""{MARKUP}" VALUES ('{MARKUP}', 1), ('</td><b>bold</b>', 2);
"""


@pytest.fixture(scope="module")
def shop_tab(browser, sample_server):
    with playground(browser, sample_server) as tab:
        yield tab


@pytest.fixture
def shop(shop_tab):
    shop_tab.forget()
    assert shop_tab.open() == "match"
    return shop_tab


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    """Only a user's databases, the first of them unreadable, behind a key."""
    folder = tmp_path_factory.mktemp("own")
    (folder / "a-broken.sqlite").write_text("not a database" * 100)
    build(folder / f"{ODD_ID}.sqlite", ODD)
    build(folder / "no-tables.sqlite", "CREATE TABLE t (x); DROP TABLE t")
    with running_server("--db", folder, "--workers=1", env={"SQLVERDICT_API_KEY": KEY}) as server:
        yield server.url


def give_key(opened, key):
    opened.page.locator("#key:focus").wait_for()
    opened.page.keyboard.insert_text(key)
    opened.page.keyboard.press("Enter")


def run_curl(opened, folder, **env):
    program("curl")
    script = folder / "call.sh"
    script.write_text(opened.text("#call pre"))
    output = subprocess.check_output(["sh", script], env=os.environ | env, cwd=folder)
    return json.loads(output)["results"][0]


def test_the_files_need_no_key_and_carry_a_strict_policy(own_server):
    for path, kind in [("/", "text/html"), ("/playground/main.js", "text/javascript")]:
        headers = httpx.get(own_server + path).raise_for_status().headers
        policy = dict(rule.split(" ", 1) for rule in headers["content-security-policy"].split("; "))
        assert headers["content-type"].startswith(kind)
        assert policy["default-src"] == "'none'"
        assert set(policy.values()) == {"'none'", "'self'", "'script'"}
        cached = httpx.get(own_server + path, headers={"If-None-Match": headers["etag"]})
        assert (cached.status_code, cached.headers["cache-control"]) == (304, "no-cache")
    for outside in ("__init__.py", "%2E%2E/__init__.py"):
        assert httpx.get(f"{own_server}/playground/{outside}").status_code == 404


def test_the_examples_show_what_they_promise(shop):
    assert "customer_idINTEGER → customers" in shop.text("#schema")
    assert shop.example("A wrong filter") == "mismatch"
    assert shop.marks() == [[], ["3 + extra"]]
    assert shop.example("A tie") == "match"
    assert "cuts through a tie" in shop.text(".notes")
    shop.page.select_option("#mode", "bird")
    assert shop.status() == "mismatch"
    assert shop.example("A DROP") == "rejected"
    assert shop.example("A completion with thinking") == "match"
    assert shop.text("#results pre") == "SELECT count(coupon) FROM orders"

    assert shop.example("A lucky match") == "coincidence"
    assert shop.marks() == [[], []]
    stocks = shop.page.locator("table[aria-label='Table products'] td:nth-child(6)")
    none, one = map(stocks.all_text_contents().count, "01")
    shown = shop.page.locator("#counterexample .pair td").all_text_contents()
    assert shown == [str(none), str(none + one)]
    assert shop.marks("#counterexample") == [["1 − missing"], ["1 + extra"]]
    deciding = shop.page.locator("tr:has-text('candidate only') td:nth-child(6)")
    assert deciding.all_text_contents() == ["1"] * one != []
    with shop.page.expect_download() as download:
        shop.page.get_by_role("link", name="Download variant").click()
    assert download.value.path().read_bytes().startswith(b"SQLite format 3")


def test_it_works_by_keyboard_and_every_control_has_a_name(shop):
    keys = shop.page.keyboard

    def tab_to(selector):
        for _ in range(40):
            keys.press("Tab")
            if shop.page.evaluate("wanted => document.activeElement.matches(wanted)", selector):
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab_to("#examples :nth-child(2)")
    keys.press("Enter")
    assert shop.status() == "mismatch"
    tab_to("[name=kind]")
    keys.press("ArrowRight")
    tab_to("#candidate")
    keys.press("Control+a")
    keys.type("No idea.")
    assert "Changed" in shop.text("[role=status]")
    tab_to("#judge")
    keys.press("Space")
    assert shop.status() == "no_sql"
    assert "no_sql" in shop.text("[role=status]")
    tab_to("#results .scroll")
    tab_to("#call button")
    shop.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    keys.press("Enter")
    shop.page.get_by_text("Copied.").wait_for()
    assert shop.page.evaluate("navigator.clipboard.readText()") == shop.text("#call pre")
    unnamed = "all => all.filter(one => !one.labels.length).map(one => one.outerHTML)"
    assert shop.page.eval_on_selector_all("input, select, textarea", unnamed) == []


def test_an_unchecked_match_does_not_look_like_a_checked_one(shop):
    gold = "SELECT count(*) FROM sqlite_master"
    for variants, tone in [(0, "good"), (4, "warn")]:
        assert shop.judge(gold, f"{gold} WHERE 1", variants=variants) == "match"
        assert ("Unchecked" in shop.text(f".verdict.{tone}")) == bool(variants)
    assert "not checked on variants" in shop.text(".verdict .detail")


def test_the_page_reads_codes_and_no_messages(browser, tmp_path):
    def reworded(route):
        reply = route.fetch().json()
        reply["results"][0]["detail"] = "in other words"
        route.fulfill(json=reply)

    table = "CREATE TABLE t (x INT); INSERT INTO t VALUES (1), (2), ({});"
    for name, last in [("suite/suite", 3), ("suite/other", 4), ("single", 3)]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        build(tmp_path / f"{name}.sqlite", table.format(last))
    with (
        running_server("--db", tmp_path, "--workers=1") as server,
        playground(browser, server.url) as own,
    ):
        own.page.route("**/reward", reworded)
        assert own.open() == "match"
        # The words of the server's own message, inside the values that it shows.
        words = "' and the candidate returned '"
        gold, lucky = (f"SELECT {words}, count(*) FROM t{tail}" for tail in ("", " WHERE x < 4"))
        assert own.judge(gold, lucky, variants=16) == "coincidence"
        assert [len(side) for side in own.marks("#counterexample")] == [2, 2]
        assert "explain" not in own.text("#call pre")

        ascending = "SELECT x FROM t WHERE x < 3 ORDER BY x"
        assert own.judge(ascending, f"{ascending} DESC", variants=0) == "mismatch"
        assert own.marks() == [[], ["1 ↕ belongs at row 2", "2 ↕ belongs at row 1"]]
        assert own.judge("SELECT 1, 2", "SELECT 2, 1", "bird") == "mismatch"
        assert own.marks() == [[], ["2 ↔ gold's column 2", "1 ↔ gold's column 1"]]
        assert own.judge("SELECT 1, 1.5", "SELECT 1.0, 1.5", "spider") == "mismatch"
        assert own.marks() == [["!1"], ["!1.0"]]
        own.page.select_option("#database", "suite")
        own.status()
        assert own.judge("SELECT max(x) FROM t", "SELECT count(*) FROM t") == "mismatch"
        assert own.text("#results h2") == "Results on other.sqlite of the test suite"
        assert own.marks() == [["1 − missing"], ["1 + extra"]]


def test_the_curl_call_sends_the_same_text(shop, tmp_path):
    text = "it''s \"$HOME\" `id` $(id) \\n !! 李白 😀\n\t\u00a0\u2028\x7f %s"
    gold = f"SELECT '{text}'"
    for candidate, status in [(f"{gold} AS x", "match"), (f"{gold} || 'é'", "mismatch")]:
        assert shop.judge(gold, candidate, variants=0) == status
        result = run_curl(shop, tmp_path)
        assert (result["status"], result["sql"]) == (status, candidate)

    shop.page.get_by_label("Model completion").check()
    long_thought = f"<think>{'Let me think. ' * 10_000}</think>{gold}"
    messages = json.dumps([{"role": "assistant", "content": long_thought}])
    assert shop.judge(gold, messages) == "match"
    assert '"completion": [{' in shop.text("#call pre")
    assert run_curl(shop, tmp_path)["status"] == "match"


def test_a_key_and_a_users_own_odd_databases(browser, own_server, tmp_path):
    with playground(browser, own_server, refusals=True) as own:
        own.page.goto(own.url)
        give_key(own, "wrong")
        own.page.get_by_text("The server refused that key").wait_for()
        give_key(own, "密码")
        own.page.get_by_text("That cannot be the key").wait_for()
        own.page.keyboard.press("Control+a")
        give_key(own, KEY)

        assert own.status() == "match"
        assert own.page.input_value("#database") == ODD_ID
        assert own.text("#results h2") == f"Results on {ODD_ID}"
        cells = own.page.locator("#results table").first.locator("th, td").all_text_contents()
        assert cells[:6] == ["#", "select", f"{MARKUP} 名", "1", MARKUP, "1"]
        assert f'order "{MARKUP}' in own.text("#schema")
        assert own.page.locator("main img, td b, #schema b").count() == 0
        assert "s3cret" not in own.page.content()
        assert run_curl(own, tmp_path, SQLVERDICT_API_KEY=KEY)["status"] == "match"
        assert own.example("Off by one") == "mismatch"
        assert own.example("A DROP") == "rejected"

        own.page.select_option("#database", "no-tables")
        assert own.status() == "match"
        assert own.judge("SELECT 1", f"SELECT [{MARKUP}]") == "error"
        assert MARKUP in own.text(".verdict")
        own.page.select_option("#database", "a-broken")
        assert own.status() == "gold_error"
        assert "null" in own.text(".reward")
        assert "HTTP 409" in own.text("#schema")
        own.page.select_option("#database", ODD_ID)
        assert own.status() == "error"
        assert own.page.input_value("#gold") == "SELECT 1"


def test_failures_are_never_verdicts(browser, sample_server):
    failures = {
        "HTTP 503: the queue is full": {"status": 503, "json": {"detail": "the queue is full"}},
        "HTTP 502.": {"status": 502, "body": "<h1>Bad gateway</h1>"},
        "not from sqlverdict": {"status": 200, "body": "<h1>Please sign in</h1>"},
    }
    with playground(browser, sample_server, refusals=True) as shop:
        page = shop.page
        retry = page.get_by_role("button", name="Try again")
        # The page would otherwise try again by itself.
        page.route("**/readyz", lambda route: route.abort())
        page.route("**/databases", lambda route: route.abort(), times=1)
        page.goto(shop.url)
        page.get_by_text("The playground cannot start").wait_for()
        retry.click()
        assert shop.status() == "match"

        for message, reply in failures.items():
            page.route("**/reward", lambda route, _, reply=reply: route.fulfill(**reply), times=1)
            page.click("#judge")
            assert shop.status() is None
            assert message in shop.text("#problem[role=alert]")
            assert shop.text("#results") == ""

        page.route("**/diff", lambda route: route.abort())
        retry.click()
        assert shop.status() == "match"
        assert "could not be fetched" in shop.text("#results")
        page.unroute("**/diff")

        page.context.set_offline(True)
        retry.click()
        assert shop.status() is None
        assert "cannot be reached" in shop.text("#problem")
        page.context.set_offline(False)
        retry.click()
        assert shop.status() == "match"
        assert shop.text("#problem") == ""


@pytest.mark.parametrize("route", ["reward", "diff"])
def test_a_slow_earlier_reply_never_overwrites_a_newer_one(shop, route):
    # The reply is held after it has arrived, where aborting the request no longer stops it.
    hold = """route => {
        const real = fetch;
        const gate = new Promise(open => window.release = open);
        window.fetch = async (url, options) => {
            if (url !== route || !options.body.includes("early")) return real(url, options);
            const reply = await real(url, options), bytes = await reply.arrayBuffer();
            document.body.dataset.held = "yes";
            await gate;
            return { ok: true, arrayBuffer: async () => bytes };
        };
    }"""
    shop.page.evaluate(hold, route)
    shop.ask("SELECT 1", "SELECT 'early'", variants=0)
    shop.page.locator("body[data-held]").wait_for()
    assert shop.judge("SELECT 'late'", "SELECT 'late'") == "match"
    shop.page.evaluate("() => { release(); return new Promise(done => setTimeout(done)); }")
    assert shop.status() == "match"
    assert "early" not in shop.text("#outcome")


def test_behind_a_path_prefix_on_a_narrow_dark_screen(browser, sample_server):
    screen = {"viewport": {"width": 340, "height": 300}, "color_scheme": "dark"}
    with playground(browser, f"{sample_server}/tools/sql", **screen) as shop:

        def proxy(route):
            route.fulfill(response=route.fetch(url=route.request.url.replace("/tools/sql/", "/")))

        shop.page.route("**/tools/sql/**", proxy)
        assert shop.open() == "match"
        assert shop.example("A lucky match") == "coincidence"
        assert f"'{shop.url}reward'" in shop.text("#call pre")
        assert shop.page.evaluate("document.documentElement.scrollWidth") <= 340
