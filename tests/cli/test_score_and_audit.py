import json
import re
import socket

import pytest

from sqlverdict.tasks.files import read_tasks
from tests.servers import run_cli

TASKS = [
    {"db_id": "library", "question": "One?", "gold_sql": "SELECT 1", "difficulty": "hard"},
    {"db_id": "library", "question": "Two?", "gold_sql": "SELECT 2", "difficulty": "easy"},
    {"db_id": "[red]\x1b[2J", "question": "Lost?", "gold_sql": "SELECT 3"},
]


@pytest.fixture
def files(tmp_path):
    (tmp_path / "tasks.json").write_text(json.dumps(TASKS))
    (tmp_path / "predictions.txt").write_text("SELECT 1.0\nSELECT 9\nSELECT 3\n")
    return tmp_path / "tasks.json", tmp_path / "predictions.txt"


def test_score_prints_tables_and_writes_items(files, library, tmp_path):
    done = run_cli("score", *files, "--db", library, "--out", tmp_path / "items.jsonl")
    rows = [line.split()[:5] for line in done.stdout.splitlines()]
    assert done.stdout.startswith("Execution accuracy (fair): 50.0% (1 of 2 scored; 3 tasks)")
    assert rows.index(["easy", "1", "1", "0", "0.0%"]) < rows.index(
        ["hard", "1", "1", "1", "100.0%"]
    )
    assert [r"[red]\x1b[2J", "1", "0", "0", "-"] in rows
    assert "Not scored, and left out of the accuracy: 1" in done.stdout
    items = [json.loads(line) for line in (tmp_path / "items.jsonl").read_text().splitlines()]
    assert [(one["question"], one["status"], one["reward"]) for one in items] == [
        ("One?", "match", 1.0),
        ("Two?", "mismatch", 0.0),
        ("Lost?", "unknown_db", None),
    ]


def test_score_json_through_a_server(files, library_server):
    summary = json.loads(run_cli("score", *files, "--server", library_server.url, "--json").stdout)
    assert [summary[key] for key in ("total", "scored", "matches", "accuracy")] == [3, 2, 1, 0.5]
    assert summary["statuses"] == {"match": 1, "mismatch": 1, "unknown_db": 1}
    assert summary["by_difficulty"]["hard"]["accuracy"] == 1


@pytest.mark.slow
def test_bad_usage_exits_with_2(files, library):
    tasks, predictions = files
    for arguments, words in [
        (["score", tasks, predictions], "no task could be scored"),
        (["score", predictions, tasks], "line 1: not a task"),
        (["score", tasks, "absent.txt"], "absent.txt cannot be read"),
        (["score", *files, "--compare", "exact"], "'fair', 'loose'"),
        (["score", *files, "--db", library, "--server", "x"], "either --db or --server"),
        (["score", *files, "--out", predictions], "is one of the inputs"),
        (["audit", tasks, "--out", tasks], "is one of the inputs"),
        (["audit", tasks, "--db", library / "absent"], "does not exist"),
    ]:
        done = run_cli(*arguments)
        assert (done.returncode, words in done.stderr) == (2, True), done.stderr


@pytest.mark.slow
def test_score_spider_as_published(shared):
    spider = shared / "data" / "spider"
    labels = json.loads((spider / "labels.json").read_text())["c3"]["spider"]
    files = spider / "dev.json", spider / "predictions" / "c3.txt"
    done = run_cli("score", *files, "--db", spider / "database", "--compare=spider", "--json")
    summary = json.loads(done.stdout)
    assert (summary["total"], summary["scored"], summary["matches"]) == (
        1034,
        972,
        labels.count("1"),
    )


@pytest.mark.slow
def test_score_bird_is_the_same_with_sorted_keys(shared, tmp_path):
    bird = shared / "data" / "bird"
    predictions = json.loads((bird / "predict_dev.json").read_text())
    (tmp_path / "sorted.json").write_text(json.dumps(predictions, sort_keys=True))
    options = "--db", bird / "dev_databases", "--compare=bird", "--json"
    plain, resorted = (
        json.loads(run_cli("score", bird / "dev.json", path, *options).stdout)
        for path in (bird / "predict_dev.json", tmp_path / "sorted.json")
    )
    assert plain == resorted
    assert (plain["scored"], plain["accuracy"] > 0.5) == (129, True)


@pytest.mark.slow
def test_a_fall_back_to_the_samples_is_said_aloud(files, library):
    assert "sample database `shop`. For your own, give --db" in run_cli("audit", files[0]).stderr
    assert "sample" not in run_cli("audit", files[0], "--db", library).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:  # so that it ends at once
        done = run_cli("serve", "--workers=1", "--port", taken.getsockname()[1])
    assert "sample database `shop`. For your own, give --db" in done.stderr


def test_audit_shows_examples(files, library):
    done = run_cli("audit", files[0], "--db", library)
    assert done.stdout.startswith("2 of 3 tasks are usable.")
    assert "tasks.json, item 3" in done.stdout
    assert "\x1b" not in done.stdout


@pytest.mark.slow
def test_audit_shows_and_counts_what_variants_cannot_check(library, tmp_path):
    golds = [{"gold_sql": "SELECT max(year) FROM book"}, {"gold_sql": "SELECT 7"}]
    tasks = tmp_path / "tasks.json"
    tasks.write_text(json.dumps([*golds, {"gold_rows": [[7]]}]))
    done = run_cli("audit", tasks, "--db", library, "--variants", "4")
    assert done.stdout.startswith("3 of 3 tasks are usable.")
    assert re.search(r"unchecked\W+2\W+noted", done.stdout)
    assert "item 3 (library): variants cannot check a match" in done.stdout


@pytest.mark.slow
def test_audit_spider_train(shared, tmp_path):
    spider = shared / "data" / "spider"
    options = "--db", spider / "database", "--json"
    usable = tmp_path / "usable.json"
    report = json.loads(
        run_cli("audit", spider / "train_spider.json", *options, "--out", usable).stdout
    )
    found = report["findings"]
    assert (found["gold_error"], found["unknown_db"], found["empty_result"]) == (3, 96, 254)
    assert (found["numbers_as_text"], found["bare_column"], found["inner_tie"]) == (34, 26, 6)
    assert (report["total"], report["usable"]) == (7000, len(read_tasks(usable)))
    usable.write_text(json.dumps(json.loads(usable.read_text())[::20]))
    again = json.loads(run_cli("audit", usable, *options).stdout)
    assert again["usable"] == again["total"]
