import json

import pytest

from sqlverdict import InputError
from sqlverdict.cli.compare import compare
from sqlverdict.tasks.files import write_records
from tests.servers import run_cli


def items(marks, start=0, without=(), **more):
    """`+` is a match, `-` a mismatch, `g` a gold's fault and `l` a prompt that is too long."""
    statuses = {"+": "match", "-": "mismatch", "g": "gold_error", "l": "too_long"}
    records = [
        {
            **{"index": n - start, "id": 100 + n, "db_id": "db", "question": f"=Q{n}?"},
            **{"gold_sql": f"SELECT {n}", "status": statuses[mark], "sql": f"SELECT '{mark}'"},
            **{"compare": "fair", **more},
        }
        for n, mark in enumerate(marks, start)
    ]
    return [{key: one[key] for key in one if key not in without} for one in records]


@pytest.fixture
def run(tmp_path, capsys):
    def run(a, b, name="b.jsonl", *, as_json=True, **options):
        write_records(tmp_path / "a.jsonl", a)
        write_records(tmp_path / name, b)
        compare(tmp_path / "a.jsonl", tmp_path / name, as_json=as_json, **options)
        printed = capsys.readouterr().out
        return json.loads(printed) if as_json else printed

    return run


A, B = "++------g", "+-++++++g"


@pytest.mark.parametrize("name", ["b.jsonl", "b.json", "b.csv", "b.tsv", "b.parquet"])
@pytest.mark.parametrize("without", [(), ("id",), ("id", "index"), ("question", "gold_sql")])
def test_tasks_are_paired_whatever_their_order(run, name, without):
    found = run(items(A), items(B, without=without)[::-1], name)
    assert [found[key] for key in ("paired", "fixed", "broken", "left_out")] == [8, 6, 1, 1]
    assert (found["p_value"], found["difference"], found["warnings"]) == (0.125, 5 / 8, [])
    assert (found["a"]["accuracy"], found["b"]["accuracy_all"]) == (2 / 8, 7 / 9)
    assert found["examples"]["broken"][0]["question"] == "=Q1?"


def test_the_words_say_what_the_test_means(run, tmp_path):
    printed = run(items(A), items(B), as_json=False, examples=1, out=tmp_path / "changes.jsonl")
    assert "B fixed 6 and broke 1 of 8 tasks: +62.5 points" in printed
    assert "at least this large 12.5% of the time. So these tasks do not show" in printed
    assert "broken: task 101 (db) =Q1?\n  A: SELECT '+'\n  B: SELECT '-'" in printed
    assert len((tmp_path / "changes.jsonl").read_text().splitlines()) == 7
    assert "and A is better" in run(items("+" * 6), items("l" * 6), as_json=False)


def test_tasks_in_one_file_only_are_counted(run):
    found = run(items("+++-"), items("+++", start=2))
    assert [found[key] for key in ("paired", "only_a", "only_b", "fixed")] == [2, 2, 1, 1]
    assert found["warnings"][0].startswith("2 tasks are only in A and 1 only in B")


def test_ids_that_are_only_positions_do_not_pair(run):
    a, b = ([one | {"id": one["index"]} for one in some] for some in (items("+-+"), items("++", 1)))
    assert [run(a, b)[key] for key in ("paired", "fixed", "broken")] == [2, 1, 0]


def test_an_older_runs_file(run):
    old = [
        one | {"kind": "sql", "gold_sql": [one["gold_sql"]], "variants_checked": None}
        for one in items(B, without=("id", "index", "compare"))
    ]
    found = run(items(A), old)
    assert (found["fixed"], found["warnings"]) == (6, [])


def test_samples_after_a_spreadsheet(run):
    b = [*items("+-", sample=0, voted="TRUE"), *items("-+", sample=1, voted="FALSE")]
    found = run(items("--"), b, "b.csv")
    assert (found["b"]["accuracy"], found["b"]["vote_accuracy"], found["fixed"]) == (0.5, 0.5, 2)
    assert [one["b_status"] for one in found["examples"]["fixed"]] == ["match", "match"]


@pytest.mark.parametrize(
    ("b", "words"),
    [
        (items(B, compare="bird"), "--compare: fair against bird"),
        (items(B, variants=8), "--variants: 0 against 8"),
        (items(B, keep_distinct=True), "--keep-distinct"),
        (items(B, without=["compare"], variants_checked=8), "--variants: none against some"),
        (items(B, without=["id"], gold_sql="SELECT 0"), "8 tasks have another gold"),
    ],
    ids=lambda _: "",
)
def test_other_rules_are_said_aloud(run, b, words):
    (warning,) = run(items(A), b)["warnings"]
    assert words in warning


@pytest.mark.parametrize(
    ("b", "words"),
    [
        (items(B, question="Another?"), "the id 100 names different tasks"),
        (items(B, start=20), "no task in common"),
        (items("g"), "no task could be scored in both"),
        (items(B, without=["status"]), "line 1: no `status`"),
        (items(B, status="ok"), "'ok' is no verdict's status"),
        (items(B) * 2, "line 10 has the same `index`"),
        (items(B, sample="first"), "write a whole number"),
        ([], "holds no verdicts"),
    ],
    ids=lambda _: "",
)
def test_what_cannot_be_compared(run, b, words):
    with pytest.raises(InputError, match=words):
        run(items(A), b)


@pytest.mark.slow
def test_samples_are_scored_voted_on_submitted_and_compared(library_server, tmp_path):
    tasks, predictions, first, second, submission = (
        tmp_path / name for name in ("t.jsonl", "p.jsonl", "a.csv", "b.jsonl", "s.json")
    )
    right, wrong = "SELECT max(year) FROM book", "SELECT min(year) FROM book"
    write_records(tasks, [{"id": f"q{n}", "question": f"Q{n}", "gold_sql": right} for n in (1, 2)])
    samples = [[wrong, right, f"```sql\n{right}\n```"], [wrong, wrong, "I canno"]]
    endings = ["stop", "stop", "length"]
    write_records(predictions, [{"responses": s, "finish_reason": endings} for s in samples])
    server = "--server", library_server.url, "--json"
    done = run_cli("score", tasks, predictions, *server, "--out", first, "--submission", submission)
    score = json.loads(done.stdout)
    assert [score[key] for key in ("total", "accuracy", "vote_accuracy")] == [2, 1 / 3, 0.5]
    assert (score["pass_at_k"]["3"], score["failures"]["cut_off"]["count"]) == (0.5, 1)
    assert json.loads(run_cli("score", tasks, first, *server).stdout) == score
    run_cli("score", tasks, submission, *server, "--compare=bird", "--out", second)
    done = run_cli("compare", first, second, "--json")
    assert [json.loads(done.stdout)[key] for key in ("paired", "fixed", "broken")] == [2, 1, 0]
    assert "--compare: fair against bird" in done.stderr
