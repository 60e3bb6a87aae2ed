"""What the page keeps, and what it does while the server is away."""

import signal

import pytest

from tests.databases import holding
from tests.playground import playground
from tests.servers import free_port, running_server

KEY = "s3cret"
FORM = ("database", "gold", "candidate", "mode", "variants", "ordered")
COUNT = "SELECT count(*) FROM t"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    holding(folder / "one.sqlite", 1)
    return holding(folder / "two.sqlite", 2).parent


@pytest.fixture(scope="module")
def server(folder):
    with running_server("--db", folder, "--workers=1") as server:
        yield server


@pytest.fixture(scope="module")
def shared_tab(browser, server):
    with playground(browser, server.url) as tab:
        yield tab


@pytest.fixture
def tab(shared_tab):
    shared_tab.forget()
    assert shared_tab.open() == "match"
    return shared_tab


def pick(tab, database):
    tab.page.select_option("#database", database)
    tab.page.locator("#schema details").wait_for()
    return tab.status()


@pytest.mark.slow
def test_typed_text_survives_a_reload_and_an_example(tab):
    pick(tab, "two")
    tab.page.get_by_label("Model completion").check()
    tab.page.select_option("#ordered", "true")
    assert tab.judge("SELECT x FROM t", "It is:\nSELECT 2", "bird", variants=0) == "match"
    tab.page.keyboard.type(" + 1")  # never judged
    first = ["two", "SELECT x FROM t", "It is:\nSELECT 2 + 1", "bird", "0", "true"]
    assert tab.open() == "mismatch"
    assert tab.fields(*FORM) == first

    # Changing an example makes a second draft, on another database.
    assert tab.example("Off by one") == "mismatch"
    pick(tab, "one")
    assert tab.judge(COUNT, "SELECT 1") == "match"
    assert tab.example("A DROP") == "rejected"
    assert tab.open() == "rejected"
    assert tab.example("Your queries 2") == "match"
    assert tab.fields("database", "gold", "candidate") == ["one", COUNT, "SELECT 1"]
    tab.page.once("dialog", lambda dialog: dialog.accept())
    tab.page.click("#discard")
    assert tab.example("Your queries") == "mismatch"
    assert tab.fields(*FORM) == first


def test_picking_a_database_or_an_example_leaves_the_variants(tab):
    assert tab.fields("variants") == ["16"]
    tab.page.fill("#variants", "3")
    tab.page.select_option("#mode", "loose")
    assert pick(tab, "two") == "match"
    assert tab.fields("variants", "mode") == ["3", "loose"]
    tab.example("Off by one")
    assert tab.fields("variants") == ["3"]


def test_storage_that_is_damaged_or_full_breaks_nothing(tab):
    tab.page.evaluate('sessionStorage[sessionStorage.key(0)] = \'{"form": 1, "drafts": [null]}\'')
    assert tab.open() == "match"
    tab.page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full'); }; }")
    assert tab.judge(COUNT, COUNT, variants=0) == "match"
    assert "a reload would lose them" in tab.text("#story")


@pytest.mark.parametrize(
    "text",
    [
        f"```sql\n{COUNT}\n```",
        f"<think>Count them.</think>{COUNT}",
        f"Here is the query:\n{COUNT};\nIt counts the rows.",
        f"{COUNT};\n\nThis query counts the rows.",
        f'[{{"role": "assistant", "content": "{COUNT}"}}]',
    ],
)
def test_a_completion_pasted_as_sql_gets_a_hint(tab, text):
    assert tab.judge(COUNT, text, variants=0) in ("error", "rejected")
    tab.page.get_by_role("button", name="Judge it as a completion").click()
    assert tab.status() == "match"
    assert tab.page.get_by_label("Model completion").is_checked()
    assert (tab.fields("candidate"), tab.text("#suggestion")) == ([text], "")


def test_a_broken_query_gets_no_such_hint(tab):
    for text in ["SELECT x FRM t", f"-- all\n{COUNT} WHERE;", "DROP TABLE t", f"{COUNT}; {COUNT}"]:
        with tab.page.expect_request_finished(
            lambda one: '"completion":"' in (one.post_data or "")
        ):
            assert tab.judge(COUNT, text, variants=0) in ("error", "rejected")
        tab.status()
        assert tab.text("#suggestion") == "", text


@pytest.mark.slow
def test_a_frozen_server_shows_the_time_the_cure_and_a_way_out(tab, server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        tab.ask(COUNT, "SELECT 5", variants=0)
        tab.page.get_by_text("restart sqlverdict serve").wait_for()
        assert int(tab.text("#progress .hint").removesuffix(" s")) > 1
        tab.page.get_by_role("button", name="Cancel").click()
        assert tab.text("#progress") == "Cancelled.Try again"
        tab.page.get_by_role("button", name="Try again").click()
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert tab.status() == "mismatch"
    assert tab.text("#progress") == ""


@pytest.mark.slow
def test_errors_clear_when_the_server_is_back_and_the_key_is_never_stored(browser, folder):
    arguments = ("--db", folder, "--workers=1", f"--port={(port := free_port())}")
    env = {"SQLVERDICT_API_KEY": KEY}
    with playground(browser, f"http://127.0.0.1:{port}", refusals=True) as tab:
        with running_server(*arguments, env=env):
            tab.page.goto(tab.url)
            tab.page.fill("#key", KEY)
            tab.page.keyboard.press("Enter")
            tab.status()
            assert tab.judge("SELECT x FROM t", "SELECT 2", variants=0) == "mismatch"
        tab.page.select_option("#database", "two")
        tab.page.get_by_text("No schema").wait_for()
        tab.page.get_by_text("No verdict").wait_for()
        with running_server(*arguments, env=env):
            tab.page.locator("body:has(#schema details):not(:has(.problem))").wait_for()
            assert tab.status() == "match"
            stored = tab.page.evaluate("JSON.stringify([sessionStorage, localStorage, location])")
            assert "SELECT 2" in stored
            assert KEY not in stored + str(tab.page.context.cookies())
