"""Held-out tasks that are like a training task, and tasks of which none can be scored."""

import json
import shutil

import apsw
import pytest

from sqlverdict.errors import InputError, TaskFaultError
from sqlverdict.server.local import local_server
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.hooks.runtime.runner import HookRunner
from sqlverdict_train.reports.run_report import RunReport
from sqlverdict_train.run_folder.claim import claim_folder
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.overlap import describe_overlap, find_overlap
from sqlverdict_train.run_folder.storage import read_jsonl, write_jsonl


def sql(question, *golds, db_id="shop"):
    return {"kind": "sql", "db_id": db_id, "question": question, "gold_sql": list(golds)}


def problem(question, answer):
    return {"kind": "gsm8k", "db_id": "", "question": question, "answer": answer}


def overlap_of(path, sets):
    keys = ["data.sft=a", "data.validation=b", "data.extra_tests.more=c"]
    with claim_folder(folder := RunFolder(path), load_recipe("smoke", keys)):
        for name in ("train", "train.sft", "validation", "test", "more"):
            write_jsonl(folder.tasks(name), sets.get(name, []))
    return find_overlap(folder)


def test_what_is_shared_and_what_only_looks_so(tmp_path):
    sets = {
        "train": [
            sql("How many orders?", "SELECT count(*) FROM orders"),
            sql("Only rows"),
            problem("Twice 2?", "2*2=<<2*2=4>>4\n#### 4"),
            problem("One more than 3?", "#### 4"),
        ],
        "train.sft": [sql("Names?", "SELECT 0", "SELECT a, b FROM t")],
        "test": [
            sql(" how  MANY\norders ", "SELECT count(id) FROM orders"),
            sql("Count them.", "select COUNT ( * )\n from orders ;"),
            sql("How many orders?", "SELECT count(*) FROM orders", db_id="other"),
            sql("How many orders today?", "SELECT count(*) FROM orders_today"),
            sql("Other rows"),
        ],
        "more": [sql("Names", "SELECT 1", "SELECT a ,b FROM t")],
        "validation": [
            problem("twice 2", "4"),
            problem("Double 2?", "2*2=4\n#### 4"),
            problem("Half of 8?", "#### 4"),
        ],
    }
    found = {
        (task.set, task.line): {part: (twin.set, twin.line) for part, twin in task.shares.items()}
        for task in overlap_of(tmp_path, sets)
    }
    assert found == {
        ("test", 1): {"question": ("train", 1)},
        ("test", 2): {"gold": ("train", 1)},
        ("more", 1): {"question": ("train.sft", 1), "gold": ("train.sft", 1)},
        ("validation", 1): {"question": ("train", 3)},
        ("validation", 2): {"gold": ("train", 3)},
    }


def test_the_warning_is_short_however_many_there_are(tmp_path):
    tasks = [sql(f"{number} \x1b" + "long " * 100, "SELECT 1") for number in range(300)]
    [text] = describe_overlap(overlap_of(tmp_path, {"train": tasks[-1:], "test": tasks}))
    first, named, *_, last = text.splitlines()
    assert first.startswith("300 of the 300 held-out tasks of test share a question (1) or a gold")
    assert named.startswith("  shop: 299 long")
    assert (last, len(text) < 1500) == ("  and 295 more", True)


def test_a_run_names_them_before_it_trains_and_in_its_report(trained):
    folder, result = trained
    counted = "4 of the 5 held-out tasks of test share a question (4) or a gold (4)"
    for text in (result.stderr, folder.log.read_text()):
        assert text.index(counted) < text.index("shop: How many orders?") < text.index("sft: step")
    assert counted in folder.report.read_text().partition('id="overlap"')[2]
    assert RunReport(folder).as_json()["overlap"] == {"test": 4}
    assert [row["line"] for row in read_jsonl(folder.overlap)] == [1, 2, 3, 4]


@pytest.mark.slow
def test_a_mistyped_database_stops_the_run_at_its_start(train_here, tmp_path):
    task = {"db_id": "shopp", "question": "One?", "gold_sql": "SELECT count(*) FROM orders"}
    (path := tmp_path / "tasks.jsonl").write_text(json.dumps(task))
    with pytest.raises(InputError, match=r"none can be scored.*close names: shop.*their db_id"):
        train_here(RunFolder(tmp_path / "run"), f"data.train={path}")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:SqlReward")
def test_a_run_stops_once_no_task_can_be_scored_and_resumes(train_here, tmp_path, monkeypatch):
    def set_tables(*names):
        with apsw.Connection(str(draft := tmp_path / "draft")) as database:
            for name in names:
                database.execute(f"CREATE TABLE {name}(id); INSERT INTO {name} VALUES (1), (2)")
        shutil.move(draft, tmp_path / "shop.sqlite")

    def begin_step(runner, *arguments, **keywords):
        if (tables := planned.pop(runner.run.trainer.state.global_step + 1, None)) is not None:
            set_tables(*tables)
        usual(runner, *arguments, **keywords)

    everything, usual = ("customers", "products", "orders", "order_items"), HookRunner.on_step_begin
    monkeypatch.setattr(HookRunner, "on_step_begin", begin_step)
    set_tables(*everything)
    folder = RunFolder(tmp_path / "run")
    keys = ["stages=grpo", "grpo.max_steps=6", "grpo.save_steps=1", "length.sql=true"]
    with local_server([tmp_path / "shop.sqlite"], workers=1) as url:
        # Each step takes one task. While any task is left, a batch of faults is no reason to stop.
        planned = {2: ["orders"], 5: ["other"]}
        for _ in range(2):  # In GRPO, then as it is resumed.
            with pytest.raises(TaskFaultError, match=r"no task of train can be scored.*no such"):
                train_here(folder, *keys, server=url)
            rows = read_jsonl(folder.metrics)
            assert (len(rows), sum(row["sql/gold_error"] for row in rows) >= 2) == (4, True)

        set_tables(*everything)
        monkeypatch.setattr(HookRunner, "on_train_end", lambda *_, **__: set_tables("other"))
        with pytest.raises(TaskFaultError, match="no task of test can be scored"):
            train_here(folder, *keys, server=url)
        set_tables(*everything)
        assert train_here(folder, *keys, server=url)["scores"]["test"]["grpo"]["scored"] == 5
