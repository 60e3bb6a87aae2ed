"""Rows in the layouts of published data sets. The rows themselves are made up."""

import json
import logging

import pytest

from sqlverdict import InputError, Verifier
from sqlverdict.episodes.own_transcripts import own_turns
from sqlverdict.tasks.audit import audit_tasks
from sqlverdict.tasks.files import read_tasks, with_database, write_records, write_tasks
from sqlverdict.tasks.prompts import PromptBuilder, PromptSettings

ASKED = "How many customers live in Oslo?"
GOLD = "SELECT count(*) FROM customers WHERE city = 'Oslo'"
# The sample has this table and these columns too, so a task that lands there would run.
SCHEMA = "CREATE TABLE customers (name VARCHAR, city VARCHAR)"
ROWS = f"{SCHEMA}; INSERT INTO customers VALUES ('Ada', 'Oslo'), ('Bo', 'Rome');"
WHOLE = f"{SCHEMA}\n\n-- Using valid SQLite, answer the question.\n\n-- {ASKED}"
LABEL = {"style": "rule", "ground_truth": GOLD}


def chat(*turns, keys=("role", "content")):
    return [dict(zip(keys, turn, strict=True)) for turn in turns]


ON_SHOP = {
    "verl": {
        "prompt": chat(("user", ASKED)),
        "reward_model": LABEL,
        "extra_info": {"index": 0, "db_id": "shop"},
    },
    "skyrl": {
        "prompt": chat(("system", "Use <sql>."), ("user", f"{{db_details}}:{SCHEMA};\n {ASKED}")),
        "db_id": "shop",
        "reward_spec": LABEL,
    },
    "messages": {"messages": chat(("user", ASKED), ("assistant", f"So:\n```sql\n{GOLD}\n```"))},
    "parts": {"messages": chat(("user", [{"type": "text", "text": ASKED}]), ("assistant", GOLD))},
    "sharegpt": {"conversations": chat(("human", ASKED), ("gpt", GOLD), keys=("from", "value"))},
    "trl": {"prompt": chat(("user", ASKED)), "completion": chat(("assistant", GOLD))},
    "plain": {"prompt": ASKED, "completion": GOLD},
    "episode": {
        "messages": chat(
            ("user", ASKED),
            ("assistant", "<sql>SELECT city FROM customers</sql>"),
            ("user", "<observation>Oslo</observation>"),
            ("assistant", f"<solution>{GOLD}</solution>"),
        )
    },
}
ON_THEIR_OWN = {
    "gretel": {"sql_prompt": ASKED, "sql_context": ROWS, "sql": GOLD, "sql_explanation": "It..."},
    "sql-create-context": {"answer": GOLD, "question": ASKED, "context": SCHEMA},
    "NSText2SQL": {"instruction": WHOLE, "output": GOLD, "source": "x"},
    "Clinton": {"instruction": ASKED, "input": SCHEMA, "response": GOLD, "text": WHOLE + GOLD},
    "duckdb": {"prompt": ASKED, "query": GOLD, "schema": SCHEMA},
    "statements": {"question": ASKED, "sql": GOLD, "ddls": [SCHEMA, "CREATE TABLE u (a)"]},
    "prose": {"question": ASKED, "sql": GOLD, "notes": f"It's this (of 2):\n{ROWS} That's all."},
    "in the question": {"question": WHOLE, "sql": GOLD},
    "in the system": {
        "messages": chat(("system", f"SCHEMA:\n{SCHEMA}"), ("user", ASKED), ("assistant", GOLD))
    },
}


@pytest.fixture(scope="module")
def shop():
    with Verifier(workers=1) as verifier:
        yield verifier


@pytest.fixture
def read(tmp_path, shop):
    def read(*rows, columns=None, on=shop):
        write_records(tmp_path / "tasks.jsonl", rows)
        tasks = read_tasks(tmp_path / "tasks.jsonl", columns)
        return with_database(tasks, on.databases(), on.schema)

    return read


def text_of(task, scorer, **settings):
    messages = PromptBuilder(scorer.schema, PromptSettings(**settings)).for_task(task)
    return "\n".join(message["content"] for message in messages)


@pytest.mark.parametrize("name", [*ON_SHOP, *ON_THEIR_OWN])
def test_a_row_is_a_task_with_its_schema_once_and_reads_back(read, shop, tmp_path, name):
    (task,) = read((ON_SHOP | ON_THEIR_OWN)[name])
    assert task.golds == (GOLD,)
    assert bool(task.db_sql) == (name in ON_THEIR_OWN)
    prompt = text_of(task, shop, question_values=3)
    assert prompt.count(ASKED) == prompt.replace(" (", "(").count("customers(") == 1
    assert GOLD not in prompt
    for suffix in ("jsonl", "json", "csv", "tsv", "parquet"):
        write_tasks(file := tmp_path / f"out.{suffix}", [task])
        assert with_database(read_tasks(file), ["shop"], shop.schema) == [task]


@pytest.mark.parametrize("name", ON_THEIR_OWN)
def test_a_row_is_judged_on_its_own_schema(read, shop, verifier, name):
    for scorer in (shop, verifier):
        (task,) = read(ON_THEIR_OWN[name], on=scorer)
        assert audit_tasks([task], scorer).usable() == [task]
        candidates = GOLD.replace("*", "city"), "SELECT 0", "SELECT count(*) FROM orders"
        results = scorer.reward([task.item(sql=sql) for sql in candidates]).results
        assert [one.status for one in results] == ["match", "mismatch", "error"]


def test_naming_columns_does_not_lose_the_schema(read):
    row = {"Frage": ASKED, "Abfrage": GOLD, "context": SCHEMA}
    columns = {"question": "Frage", "gold_sql": "Abfrage"}
    for more in ({}, {"evidence": "context"}, {"db_sql": "context"}):
        assert read(row, columns=columns | more)[0].db_sql == SCHEMA
    (task,) = read(ON_SHOP["verl"], columns={"question": "prompt"})
    assert task.question == ASKED


def test_a_row_without_a_schema_among_such_rows_is_at_fault(read, shop):
    row = ON_THEIR_OWN["gretel"]
    tasks = read(row, row | {"sql_context": None}, row | {"sql_context": "CREATE VIEW v AS nope"})
    found = audit_tasks(tasks, shop).findings
    assert [list(one) for one in found] == [[], ["gold_error"], ["gold_error"]]


def test_a_row_that_writes_is_at_fault_and_stops_no_file(read, shop):
    rows = [ON_THEIR_OWN["sql-create-context"] | {"answer": "CREATE TABLE other (a)"}]
    rows += [ON_THEIR_OWN["gretel"] | {"sql": sql} for sql in (SCHEMA, f"{GOLD}; SELECT 2")]
    tasks = read(*rows)
    assert [task.db_sql for task in tasks] == [SCHEMA, ROWS, ROWS]
    assert audit_tasks(tasks, shop).runnable() == []


def test_prompts_that_show_the_served_database_are_judged_on_it(read, shop, verifier):
    for scorer in (shop, verifier):
        (db_id,) = scorer.databases()
        shown = ";\n".join(table.sql for table in scorer.schema(db_id).tables[:2])
        (task,) = read({"instruction": shown, "input": ASKED, "output": GOLD}, on=scorer)
        assert task.database == db_id


def test_a_schema_that_is_not_used_gets_a_warning(read, caplog):
    row = {"question": ASKED, "sql": GOLD}
    with caplog.at_level(logging.WARNING):
        assert read(row | {"db_id": "shop", "schema": SCHEMA})[0].database == "shop"
        read(row | {"schema": "customers: name, city"})
    assert "--column db_sql=" in caplog.messages[0]
    assert "'schema' has no CREATE TABLE" in caplog.messages[1]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"question": ASKED, "sql": GOLD, "a": SCHEMA, "b": ROWS}, "each hold a schema"),
        ({"question": ASKED, "answer": "42", "context": SCHEMA}, "expected a query"),
        ({"messages": chat(("user", ASKED))}, "expected a query"),
        ({"messages": chat(*[("user", ASKED), ("assistant", GOLD)] * 2)}, "asks again"),
        ({"messages": str(chat(("user", ASKED))), "sql": GOLD}, "single quotes"),
        ({"messages": chat(("narrator", ASKED)), "sql": GOLD}, "message 1: expected chat"),
    ],
)
def test_what_is_ambiguous_is_refused(read, row, cause):
    with pytest.raises(InputError, match=cause):
        read(row)


def test_only_a_probe_makes_a_chat_a_transcript(read):
    turns = ("system", "Answer in <sql>."), ("user", ASKED), ("assistant", f"<sql>{GOLD}</sql>")
    single, episode = read({"messages": chat(*turns)}, ON_SHOP["episode"])
    assert (single.golds, own_turns(single)) == ((GOLD,), None)
    assert len(own_turns(episode)) == 2


def test_gold_files_with_ids(tmp_path):
    file = tmp_path / "gold.sql"
    file.write_text("q-1\tSELECT\t1\tshop\nSELECT\t2\tshop\n7\tselect 3\tshop\n")
    tasks = read_tasks(file, need_questions=False)
    assert [(task.record.get("id"), *task.golds) for task in tasks] == [
        ("q-1", "SELECT\t1"),
        (None, "SELECT\t2"),
        ("7", "select 3"),
    ]
    file.write_text("q1\tSELECT name FROM customers\n")
    with pytest.raises(InputError, match="the query comes last"):
        read_tasks(file, need_questions=False)


def test_semicolons_part_accepted_queries(read, caplog):
    golds = "SELECT ';'; SELECT 2;", "SELECT ';'; -- why", "DROP TABLE t; SELECT 1"
    tasks = read(*({"question": ASKED, "query": gold} for gold in golds))
    assert [task.golds for task in tasks] == [("SELECT ';'", "SELECT 2"), golds[1:2], golds[2:]]
    assert "a match with any one is accepted" in caplog.text


@pytest.mark.parametrize(
    ("name", "usable"),
    [
        *((f"{name}.parquet", 2) for name in ("verl", "skyrl")),
        *((f"{name}.jsonl", 2) for name in ("messages", "schema-per-row")),
        *((f"{name}.jsonl", 1) for name in ("schema-only", "with-reasoning")),
        ("sharegpt.json", 1),
        ("gold-with-ids.sql", 2),
        ("semicolon-golds.csv", 1),
        ("weak-golds.jsonl", 0),
    ],
)
def test_the_shared_files(shared, shop, name, usable):
    tasks = read_tasks(shared / "cases" / "files" / name, need_questions=False)
    report = audit_tasks(with_database(tasks, ["shop"], shop.schema), shop, variants=8)
    assert len(report.usable()) == usable == len(tasks) * bool(usable)
    assert all(bool(task.db_sql) == name.startswith("schema") for task in report.tasks)


@pytest.mark.parametrize(
    "more",
    [
        {"question": "Create table output (one row) of the customers in Oslo"},
        {"notes": "we should create table backups (weekly) for this"},
        {"context": "Create table of sales for the meeting"},
        {"instruction": "CREATE TABLE customers (...)", "question": None, "input": ASKED},
    ],
)
def test_words_and_sketches_are_no_schema(read, more):
    row = {"question": ASKED, "sql": GOLD}
    assert [task.database for task in read(row | more, row)] == ["shop", "shop"]


@pytest.mark.parametrize("script", [SCHEMA.lower(), "create table customers (name, city);"])
def test_a_schema_in_small_letters_is_one(read, script):
    assert read({"question": f"{script}\n{ASKED}", "sql": GOLD})[0].db_sql


@pytest.fixture(scope="module")
def firm(tmp_path_factory):
    file = tmp_path_factory.mktemp("firm") / "firm.sql"
    file.write_text(ROWS)
    with Verifier(file, workers=1) as verifier:
        yield verifier


def test_a_column_that_describes_the_served_database_does_not_replace_it(read, shop, firm, caplog):
    row = {"question": ASKED, "sql": GOLD}
    (task,) = read(row | {"schema": SCHEMA}, on=firm)
    assert firm.execute(task.database, GOLD).rows == [[1]]
    whole = ";\n".join(table.sql for table in shop.schema("shop").tables)
    assert read(row | {"schema": whole})[0].database == "shop"
    assert read(row | {"db_sql": SCHEMA}, on=firm)[0].db_sql == SCHEMA
    assert not caplog.messages
    assert read(row | {"schema": ROWS}, on=firm)[0].db_sql == ROWS
    assert "judged on their own rows" in caplog.text


def test_one_odd_prompt_does_not_take_the_others_off_the_served_database(read, firm):
    def row(schema, gold=GOLD):
        return {"instruction": schema, "input": ASKED, "output": gold}

    stale, example = row(SCHEMA.replace("name", "fax")), row("Like CREATE TABLE pet (age INT)")
    foreign = row("CREATE TABLE pet (age INT)", "SELECT age FROM pet")
    tasks = read(row(SCHEMA), stale, example, foreign, on=firm)
    assert [task.database == "firm" for task in tasks] == [True, True, True, False]
    # Among rows with their own schemas, one may have the served tables by chance.
    assert all(task.db_sql for task in read(row(SCHEMA), foreign, foreign, on=firm))


def test_columns_that_only_resemble_a_published_set_s(tmp_path):
    row = {"instruction": "How many?", "output": "SELECT 1", "sql_complexity": 2.5}
    row |= {"metadata": {"database": "postgres"}, "reward_model": {"ground_truth": "42"}}
    (path := tmp_path / "tasks.json").write_text(json.dumps([row]))
    (task,) = read_tasks(path)
    assert (task.db_id, task.golds, task.difficulty) == ("", ("SELECT 1",), "2.5")
