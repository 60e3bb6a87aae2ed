import json

from sqlverdict.tasks.audit import audit_tasks
from sqlverdict.tasks.files import read_tasks
from sqlverdict.tasks.records import Task
from sqlverdict.verdict import Finding
from tests.servers import run_cli

TABLE = """Unsere Fragen
Frage;Lösung;Zeilen;Notiz
Eins?;SELECT 1;;=1+1
Zwei?;;[[2, "b"]];
Nichts?;;[];
"""
COLUMNS = [f"--column={pair}" for pair in ("question=Frage", "sql=Lösung", "gold_rows=Zeilen")]


def test_score_and_audit_a_table_of_queries_and_rows(tmp_path, library_server):
    tasks, predictions, out = (tmp_path / name for name in ("t.csv", "p.txt", "out.jsonl"))
    tasks.write_text(TABLE, encoding="utf-16")
    predictions.write_text("SELECT 9\tlibrary\nSELECT 2, 'b'\nSELECT 1 WHERE 0\n")
    options = *COLUMNS, "--server", library_server.url, "--out"
    done = run_cli("score", tasks, predictions, *options, out)
    assert "line 1: above the header" in done.stderr
    items = [json.loads(line) for line in out.read_text().splitlines()]
    assert [item["status"] for item in items] == ["mismatch", "match", "match"]
    assert (items[1]["db_id"], items[1]["gold_rows"]) == ("library", [[2, "b"]])

    done = run_cli("audit", tasks, *options, tmp_path / "usable.tsv")
    assert done.stdout.startswith("2 of 3 tasks are usable.")
    assert done.stdout.endswith("    Nichts?\n    []\n")
    columns = {"question": "Frage", "gold_sql": "Lösung", "gold_rows": "Zeilen"}
    assert [task.record for task in read_tasks(tmp_path / "usable.tsv", columns)] == [
        task.record for task in read_tasks(tasks, columns)[:2]
    ]


def test_bad_usage(tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    for arguments, words in [
        ([tmp_path / "t.csv", "--column", "Frage"], "expected FIELD=NAME"),
        ([tmp_path / "t.csv:train", "--out", tmp_path / "t.csv"], "is one of the inputs"),
        ([tmp_path, "--out", tmp_path / "t.csv"], "is part of the data set"),
    ]:
        done = run_cli("audit", *arguments)
        assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_duplicates_are_compared_whichever_gold_they_have(verifier):
    def conflict(*golds):
        tasks = [
            Task("library", "A?", (gold,))
            if isinstance(gold, str)
            else Task("library", "A?", (), gold_rows=((gold,),))
            for gold in golds
        ]
        return Finding.CONFLICTING_GOLD in audit_tasks(tasks, verifier).counts()

    for one, same, other in [(1, 1.0, 2), (1, "SELECT 1", "SELECT 2"), ("SELECT 1", 1, 2)]:
        assert (conflict(one, same), conflict(one, other)) == (False, True)
