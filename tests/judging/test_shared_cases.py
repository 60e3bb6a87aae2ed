"""The shared cases and Spider's labels, over HTTP."""

import json
from collections import Counter

import pytest

from sqlverdict import Client
from sqlverdict.tasks.files import read_tasks
from sqlverdict.tasks.predictions import read_predictions
from tests.databases import build, contents, item, statuses
from tests.servers import running_server


@pytest.fixture(scope="module")
def scratch(tmp_path_factory, shared):
    """The server's database, working and temporary folder, all in one."""
    folder = tmp_path_factory.mktemp("league")
    build(folder / "league.sqlite", (shared / "cases" / "league.sql").read_text())
    return folder


@pytest.fixture(scope="module")
def server(scratch, shared):
    temporary = {"TMPDIR": str(scratch), "SQLITE_TMPDIR": str(scratch)}
    spider = shared / "data" / "spider" / "database"
    with running_server("--db", scratch, "--db", spider, env=temporary, cwd=scratch) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture(scope="module")
def dev(shared):
    return read_tasks(shared / "data" / "spider" / "dev.json")


@pytest.mark.parametrize("name", ["verdicts", "completions"])
def test_expected_statuses(client, shared_cases, name):
    expected, got = {}, {}
    for case in shared_cases(name):
        label, modes = case.pop("name"), case.pop("expect")
        for mode, status in modes.items():
            expected[label, mode] = status
            (got[label, mode],) = statuses(
                client.reward([case | {"db_id": "league"}], compare=mode)
            )
    assert len(expected) > 20
    assert got == expected


@pytest.mark.slow
def test_bad_sql_is_contained(client, server, scratch, shared_cases):
    before = contents(scratch)
    cases = shared_cases("bad_sql")
    items = []
    for at, case in enumerate(cases):
        # The space makes a control differ from its gold, so that it is really run.
        gold = case["sql"] + " " if case["expect"] == ["ok"] else "SELECT name FROM player"
        # LIKE and row order would show a PRAGMA that got through.
        follower = f"SELECT name FROM player WHERE name LIKE '%' AND 'a' LIKE 'A' /* {at} */"
        items += [
            item(gold, case["sql"], "league"),
            item("SELECT name FROM player ORDER BY id", follower, "league"),
        ]
    got = statuses(client.reward(items))
    wrong = {
        case["name"]: status
        for case, status in zip(cases, got[::2], strict=True)
        if status not in (["match"] if case["expect"] == ["ok"] else case["expect"])
    }
    assert wrong == {}
    assert set(got[1::2]) == {"match"}
    assert contents(scratch) == before
    # A temporary file is unlinked at once, so only the count of written bytes would show it.
    assert max(worker.io_counters().write_bytes for worker in server.workers()) < 1 << 20


def test_every_spider_dev_gold_matches_itself(client, dev):
    for suffix in ("", " "):
        response = client.reward([task.item(sql=task.golds[0] + suffix) for task in dev])
        assert Counter(statuses(response)) == {"match": 972, "unknown_db": 62}
        assert Counter(response.rewards) == {1.0: 972, None: 62}


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["bird", "spider"])
def test_agrees_with_every_label(client, shared, dev, mode):
    spider = shared / "data" / "spider"
    labels = json.loads((spider / "labels.json").read_text())
    assert len(labels) == 16
    for system, by_mode in labels.items():
        candidates = read_predictions(
            spider / "predictions" / f"{system}.txt", dev, cut_at_tab=True
        )
        items = [task.item(**candidate) for task, candidate in zip(dev, candidates, strict=True)]
        rewards = client.reward(items, compare=mode).rewards
        assert "".join({1: "1", 0: "0", None: "-"}[r] for r in rewards) == by_mode[mode], system


@pytest.mark.slow
def test_agrees_with_the_published_test_suites(shared, dev):
    spider = shared / "data" / "spider"
    suites = {folder.name for folder in (spider / "test_suite").iterdir()}
    got, expected = {}, {}
    with running_server("--db", spider / "test_suite") as server, Client(server.url) as client:
        for system, by_mode in json.loads((spider / "labels.json").read_text()).items():
            path = spider / "predictions" / f"{system}.txt"
            candidates = read_predictions(path, dev, cut_at_tab=True)
            chosen = [at for at, task in enumerate(dev) if task.db_id in suites]
            items = [dev[at].item(**candidates[at]) for at in chosen]
            rewards = client.reward(items, compare="spider", keep_distinct=True).rewards
            for at, reward in zip(chosen, rewards, strict=True):
                got[system, at] = str(int(reward))
                expected[system, at] = by_mode["equivalent"][at]
    assert len(got) > 1000
    assert got == expected


def test_replies_are_paid_as_labelled(sample_server, shared_cases):
    cases = shared_cases("replies")
    items = [
        {"db_id": "shop", "gold_sql": case["gold_sql"], "completion": case["completion"]}
        for case in cases
    ]
    with Client(sample_server) as client:
        rewards = client.reward(items).rewards
    assert len(cases) > 20
    assert [c["name"] for c, got in zip(cases, rewards, strict=True) if got != c["paid"]] == []
