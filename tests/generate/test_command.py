"""`sqlverdict generate`, as it is typed."""

import json
from collections import Counter

import pytest

from sqlverdict import InputError
from sqlverdict.cli.generate import SplitBy, generate
from sqlverdict.tasks.files import read_tasks
from sqlverdict.tasks.generate import drawing, generate_tasks
from tests.databases import LIBRARY, build
from tests.servers import run_cli


def test_the_file_is_the_same_in_any_process_and_reads_back(run, firm_file, tmp_path):
    records, _ = run(count=40)
    out = tmp_path / "again.csv"
    done = run_cli("generate", "--db", firm_file, "--count", 40, "--out", out, "--json")
    summary = json.loads(done.stdout)
    assert (summary["total"], summary["test"], sum(summary["shapes"].values())) == (40, 8, 40)
    assert [(task.question, task.golds[0], task.difficulty) for task in read_tasks(out)] == [
        (one["question"], one["gold_sql"], one["difficulty"]) for one in records
    ]
    assert len(read_tasks(f"{out}:test")) == 8
    assert not any(one["model_written"] for one in records)


def test_whole_shapes_can_be_held_out(run):
    records, _ = run(count=60, split_by=SplitBy.SHAPE)
    train, test = ({r["shape"] for r in records if r["split"] == s} for s in ("train", "test"))
    assert train.isdisjoint(test)
    assert 9 <= sum(one["split"] == "test" for one in records) <= 12
    records, _ = run(count=60, hold_out=["top"])
    assert {one["shape"] for one in records if one["split"] == "test"} == {"top"}
    with pytest.raises(InputError, match=r"--hold-out tpo: there is no such shape.*top"):
        run(count=60, hold_out=["tpo"])


def test_phrasings_repeat_only_training_golds(run):
    records, _ = run(phrasings=2)
    uses = Counter((one["gold_sql"], one["split"]) for one in records)
    assert Counter((split, n) for (_, split), n in uses.items()) == {
        ("train", 2): 16,
        ("test", 1): 4,
    }


def test_a_small_database_says_how_many_it_gave(run, tmp_path):
    small = build(tmp_path / "db/small.db", "CREATE TABLE t (name); INSERT INTO t VALUES ('a')")
    records, printed = run(db=[small], count=500)
    assert f"gives only {len(records)} of the 500" in printed.err
    assert "few tasks have a join" in printed.err


def test_other_databases_make_up_for_a_small_or_an_empty_one(run, tmp_path):
    build(tmp_path / "db/a.db", "CREATE TABLE t (name); INSERT INTO t VALUES ('a')")
    build(tmp_path / "db/b.db", "CREATE TABLE t (name)")
    build(tmp_path / "db/c.db", LIBRARY)
    records, printed = run(db=[tmp_path / "db"], count=30)
    assert (len(records), {one["db_id"] for one in records}) == (30, {"a", "c"})
    assert "no table of b has a row" in printed.err
    with pytest.raises(InputError, match="give a database with rows"):
        run(db=[tmp_path / "db"], db_id=["b"])


def test_an_excluded_column_is_in_no_task(run):
    assert "salary" in json.dumps(run(count=40)[0])
    assert "salary" not in json.dumps(run(count=40, exclude=["SALARY"])[0])
    with pytest.raises(InputError, match=r"--exclude salry: .* nearest are salary"):
        run(exclude=["salry"])


def test_nothing_is_replaced_unasked(tmp_path, firm_file):
    (out := tmp_path / "mine.csv").write_text("mine")
    with pytest.raises(InputError, match="add --replace"):
        generate(out, [firm_file])
    with pytest.raises(InputError, match="one of the inputs"):
        generate(firm_file, [firm_file], replace=True)
    assert out.read_text() == "mine"


def test_ctrl_c_keeps_what_was_made(run, tmp_path, monkeypatch):
    screen, calls = drawing.faults_of, []

    def interrupted(*arguments):
        if calls:
            raise KeyboardInterrupt
        calls.append(1)
        return screen(*arguments)

    monkeypatch.setattr(drawing, "faults_of", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(count=500)
    assert 0 < len(read_tasks(tmp_path / "tasks.jsonl")) <= 64


def test_the_time_limit(run, firm):
    assert generate_tasks(firm, ["firm"], 50, max_seconds=0).is_out_of_time
    with pytest.raises(InputError, match="--max-seconds"):
        run(max_seconds=0)
