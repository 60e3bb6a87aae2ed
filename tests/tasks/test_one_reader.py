"""A record is the same task, with the same verdicts, however it reaches us."""

import json
import subprocess
import sys

import httpx
import pytest

from sqlverdict import Client, InputError
from sqlverdict.adapters.swift import SqlVerdict
from sqlverdict.adapters.verl import compute_score
from sqlverdict.tasks.files import read_tasks, with_database, write_records
from sqlverdict.tasks.labels import read_label
from sqlverdict.tasks.records import Task, read_record
from sqlverdict_train.rewards import SqlReward
from tests.server.test_frameworks import body

UP, DOWN, OTHER = "SELECT 1 UNION SELECT 2", "VALUES (2), (1)", "SELECT 3"
CANDIDATES = (UP, DOWN, OTHER)
FAULT = -1
DB = {"db_id": "library"}
ROWS = [[1], [2]]

# Each task, with what the candidates earn on it.
QUERY = Task("library", "", (UP,)), [1, 1, 0]
IN_ORDER = Task("library", "", (UP,), ordered=True), [1, 0, 0]
EITHER = Task("library", "", (UP, OTHER)), [1, 1, 1]
GIVEN_ROWS = Task("library", "", (), gold_rows=((1,), (2,))), [1, 1, 0]
SCRIPT, OWN = "CREATE TABLE own (n); INSERT INTO own VALUES (1), (2)", "SELECT n FROM own"
ON_SCRIPT = Task("", "", (OWN,)).with_script(SCRIPT), [1, 1, 0]
NAMED_SCRIPT = Task("library", "", (OWN,), db_sql=SCRIPT), [1, 1, 0]

RECORDS = {
    "plain": (DB | {"gold_sql": UP}, QUERY),
    "fenced": (DB | {"gold_sql": f"```sql\n{UP}\n```"}, QUERY),
    "gt_sql over the question": (DB | {"query": "Which?", "gt_sql": UP}, QUERY),
    "gt_sql over sql": (DB | {"sql": OTHER, "gt_sql": UP}, QUERY),
    "spider": (DB | {"sql": {"select": []}, "query": UP}, QUERY),
    "tree beside query": (DB | {"SQL": UP, "sql": {"select": []}}, QUERY),
    "spelling": ({"Database": " library ", "Gold SQL": UP}, QUERY),
    "no database": ({"gold_sql": UP}, QUERY),
    "gaps": ({"db_id": "", "gold_sql": " ", "sql": UP, "gold_rows": None, "ordered": ""}, QUERY),
    "label": (DB | {"label": UP}, QUERY),
    "nested": ({"db_id": "gone", "verifier_metadata": DB | {"sql": UP}}, QUERY),
    "nested beside a schema": ({"database": {"t": ["x"]}, "label": DB | {"sql": UP}}, QUERY),
    "nested in text": ({"solution": json.dumps(json.dumps(DB | {"gt_sql": UP}))}, QUERY),
    "verl": ({"reward_model": {"ground_truth": UP}, "extra_info": DB}, QUERY),
    "verl with a task": ({"reward_model": {"ground_truth": DB | {"sql": UP}}}, QUERY),
    "skyrl": (DB | {"reward_spec": {"method": "rule", "ground_truth": UP}}, QUERY),
    "script": ({"db_sql": SCRIPT, "gold_sql": OWN}, ON_SCRIPT),
    "script over a name": (DB | {"db_sql": SCRIPT, "gold_sql": OWN}, NAMED_SCRIPT),
    "script in a label": ({"label": {"db_sql": SCRIPT, "sql": OWN}}, ON_SCRIPT),
    "script in extras": ({"sql": OWN, "extra_info": {"db_sql": SCRIPT}}, ON_SCRIPT),
    "gretel": ({"sql_context": SCRIPT, "sql": OWN}, ON_SCRIPT),
    "script of any name": ({"Tabellen": f"```sql\n{SCRIPT}\n```", "sql": OWN}, ON_SCRIPT),
    "name over a schema": (DB | {"schema": SCRIPT, "sql": UP}, QUERY),
    "reply": (DB | {"output": f"So:\n```sql\n{UP}\n```", "label": "easy"}, QUERY),
    "label over reply": (DB | {"output": OTHER, "ground_truth": UP}, QUERY),
    "nested label over reply": (DB | {"output": OTHER, "label": {"sql": UP}}, QUERY),
    "query over rows": (DB | {"gold_sql": UP, "gold_rows": [[3]]}, QUERY),
    "other name over rows": (DB | {"query": UP, "gold_rows": [[3]]}, QUERY),
    "list": (DB | {"gold_sql": [UP, f"```sql\n{OTHER}\n```"]}, EITHER),
    "list in text": (DB | {"gold_sql": json.dumps([UP, OTHER])}, EITHER),
    **{
        f"ordered {word!r}": (DB | {"gold_sql": UP, "ordered": word}, IN_ORDER)
        for word in (True, "true", "WAHR", 1.0)
    },
    "ordered outside": ({"ordered": "yes", "label": DB | {"sql": UP}}, IN_ORDER),
    "rows in text": (DB | {"gold_sql": [], "gold_rows": json.dumps(ROWS)}, GIVEN_ROWS),
    "no queries in text": (DB | {"gold_sql": "[]", "gold_rows": ROWS}, GIVEN_ROWS),
    "rows as objects": (DB | {"gold_rows": [{"n": 1}, {"n": 2}]}, GIVEN_ROWS),
    "rows over a question": (DB | {"query": "Select the first two", "gold_rows": ROWS}, GIVEN_ROWS),
    "rows over gt_sql": (DB | {"gt_sql": OTHER, "gold_rows": ROWS}, GIVEN_ROWS),
    "rows and no gold_sql": (DB | {"gold_sql": None, "sql": OTHER, "gold_rows": ROWS}, GIVEN_ROWS),
    "empty gold": (DB | {"gold_sql": ""}, (Task("library", "", ("",)), [FAULT] * 3)),
    "number for a name": ({"db_id": 7, "gold_sql": UP}, (Task("7", "", (UP,)), [FAULT] * 3)),
}


@pytest.fixture(scope="module")
def doors(library_server, tmp_path_factory):
    """For each way in, a function from a record and a candidate to the reward."""
    url, folder = library_server.url, tmp_path_factory.mktemp("doors")

    def file(name):
        def pay(record, sql):
            write_records(folder / name, [record])
            (task,) = with_database(read_tasks(folder / name, need_questions=False), ["library"])
            return client.reward([task.item(sql=sql)]).rewards[0]

        return pay

    def route(path, key):
        def pay(record, sql):
            reply = http.post(f"{path}?task_fault_reward={FAULT}", json=body(path, sql, record))
            if reply.status_code == 422:
                raise InputError(reply.json()["message"])
            return reply.raise_for_status().json()[key] if key else reply.json()

        return pay

    def batch(reward):
        return lambda record, sql: reward([sql], **{name: [record[name]] for name in record})[0]

    def verl(record, sql):
        return compute_score("", sql, record, url=url, task_fault_reward=FAULT)["score"]

    with Client(url) as client, httpx.Client(base_url=url, timeout=60) as http:
        yield {
            "JSON Lines": file("tasks.jsonl"),
            "Parquet": file("tasks.parquet"),
            "/openrlhf": route("/openrlhf", "rewards"),
            "/slime": route("/slime", None),
            "/verify": route("/verify", "reward"),
            "verl": verl,
            "ms-swift": batch(SqlVerdict(url=url)),
            "SqlReward": batch(SqlReward(client)),
        }


def rewards_at(doors, record, candidates=CANDIDATES):
    paid = {name: [pay(record, sql) for sql in candidates] for name, pay in doors.items()}
    return {name: [FAULT if one is None else one for one in paid[name]] for name in paid}


@pytest.mark.parametrize("name", RECORDS)
def test_every_door_reads_the_same_task(doors, name, tmp_path):
    record, (task, rewards) = RECORDS[name]
    write_records(tmp_path / "tasks.json", [record])
    assert read_tasks(tmp_path / "tasks.json", None, "library", need_questions=False) == [task]
    assert with_database([read_record("here", record)], ["library"]) == [task]
    assert rewards_at(doors, record) == dict.fromkeys(doors, rewards)


def test_a_task_with_rows_survives_a_table(tmp_path):
    write_records(tmp_path / "tasks.csv", [DB | {"gold_sql": [], "gold_rows": ROWS}])
    assert read_tasks(tmp_path / "tasks.csv", need_questions=False) == [GIVEN_ROWS[0]]


def test_an_infinity_in_rows(doors):
    record = DB | {"gold_rows": "[[Infinity]]"}
    assert rewards_at(doors, record, ["SELECT 9e999", OTHER]) == {door: [1, 0] for door in doors}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"sql": UP, "SQL": OTHER}, "'sql' and 'SQL' differ, and each could be the gold_sql; "),
        ({"gold_sql": str([UP])}, "the list of queries is not JSON; write"),
        ({"label": str(DB)}, "write it with json.dumps"),
        ({"gold_sql": UP, "ordered": "maybe"}, "`ordered` is 'maybe'; write true or false"),
        ({"gold_sql": UP, "db_id": ["library"]}, "`db_id` is not text"),
        ({"gold_rows": "[(1, 2)]"}, "holds text that is not JSON; expected a JSON list of rows"),
        ({"gold_rows": [1, 2]}, r"`gold_rows` is \[1, 2\]; expected a JSON list of rows"),
        ({"gold_sql": None, "output": UP}, "expected a query"),
        ({"gold_sql": 3}, "expected a query"),
    ],
)
def test_every_door_refuses_the_same_records(doors, fields, words):
    for pay in doors.values():
        with pytest.raises(InputError, match=words):
            pay(DB | fields, UP)


@pytest.mark.parametrize("rows", [[[1], [2, 3]], [[[1]]], [[]]])
def test_faulty_rows_stop_a_file_but_never_a_batch(doors, rows):
    files = {name: doors[name] for name in ("JSON Lines", "Parquet")}
    for pay in files.values():
        with pytest.raises(InputError, match="`gold_rows`"):
            pay(DB | {"gold_rows": rows}, UP)
    others = {name: pay for name, pay in doors.items() if name not in files}
    assert rewards_at(others, DB | {"gold_rows": rows}, [UP]) == {door: [FAULT] for door in others}


def test_a_large_label_is_read_as_a_small_one_is(doors):
    record = DB | {"gold_sql": f"```sql\n{UP}\n```", "notes": "x" * 2**18}
    assert doors["/slime"](record, UP) == 1
    with pytest.raises(InputError, match="`ordered` is 'maybe'"):
        doors["/slime"](record | {"ordered": "maybe"}, UP)


def test_a_reward_does_not_look_at_the_prompts_fields():
    theirs = {"question": [{"role": "user"}], "Question": "?", "evidence": 2.5, "history": [1]}
    assert read_label(DB | {"gold_sql": UP} | theirs, "here") == DB | {"gold_sql": UP}


def test_reading_a_label_loads_no_parser_and_no_file_library():
    code = (
        "import sys; from sqlverdict.tasks.labels import read_label; "
        "read_label('```sql\\nSELECT 1\\n```', ''); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    heavy = {"sqlglot", "pyarrow", "datasets", "pandas", "numpy", "apsw", "sqlverdict.server"}
    assert loaded & {*heavy, "sqlverdict.tasks.records"} == {"sqlverdict.tasks.records"}
