"""Prediction files as other programs write them."""

import json

import pytest

from sqlverdict import InputError
from sqlverdict.tasks.files import write_records
from sqlverdict.tasks.predictions import read_samples
from sqlverdict.tasks.records import Task

GOLD = [f"SELECT gold{n} FROM t" for n in range(3)]
SQL = [f"SELECT a, 'b{n}' FROM t" for n in range(3)]
REPLY = [f"Here it is:\n```sql\n{sql}\n```" for sql in SQL]
OTHER = "SELECT other FROM t"
RECORDS = [
    {"question_id": 70 + n, "db_id": "db", "question": f"Q{n}?", "SQL": GOLD[n]} for n in range(3)
]
TASKS = [Task("db", f"Q{n}?", (GOLD[n],), record=RECORDS[n]) for n in range(3)]


@pytest.fixture
def read(tmp_path):
    def read(row, name="p.jsonl", order=range(3), **options):
        if isinstance(row, str):
            (tmp_path / name).write_text(row)
        else:
            write_records(tmp_path / name, map(row, order) if callable(row) else row)
        return read_samples(tmp_path / name, TASKS, **options)

    return read


def queries(samples):
    return [[one.query() for one in some] for some in samples]


def chat(*replies):
    return [
        {"role": "user", "content": "Q"},
        *({"role": "assistant", "content": r} for r in replies),
    ]


def response(*texts, ending="stop"):
    choices = [{"message": chat(text)[1], "finish_reason": ending} for text in texts]
    return {"id": "chatcmpl-x", "choices": choices}


def batch(key, body, status=200):
    answer = {"status_code": status, "body": body}
    return {"id": f"batch_req_{key}", "custom_id": str(key), "response": answer, "error": None}


ONE_ANSWER = {
    "LLaMA-Factory": lambda n: {"prompt": "?", "predict": REPLY[n], "label": GOLD[n]},
    "ms-swift": lambda n: {"response": REPLY[n], "labels": GOLD[n], "messages": chat(REPLY[n])},
    "a prompt with examples": lambda n: {"response": SQL[n], "messages": chat(OTHER) + chat()},
    "verl's dump": lambda n: {"input": "?", "output": REPLY[n], "gts": GOLD[n], "score": 0},
    "a copied task": lambda n: RECORDS[n] | {"generated_sql": SQL[n]},
    "a copied Spider task": lambda n: {"query": GOLD[n], "sql": {"from": {"a": 1}}, "pred": SQL[n]},
    "a parse tree": lambda n: {"sql": {"from": {"a": 1}}, "response": SQL[n]},
    "sql beside the gold": lambda n: {"query": GOLD[n], "sql": SQL[n]},
    "sql beside its reply": lambda n: {"sql": SQL[n], "response": REPLY[n]},
    "the chosen candidate": lambda n: {"candidates": [OTHER, SQL[n]], "sql": SQL[n]},
    "sql beside the question": lambda n: {"query": f"Select row {n}, please.", "sql": SQL[n]},
    "items": lambda n: {"sql": SQL[n]} if n else {"sql": None, "completion": REPLY[n]},
    "a fenced query": lambda n: {"Predicted SQL": REPLY[n]},
    "a closing fence": lambda n: {"sql": f"{SQL[n]}\n```"},
    "messages": lambda n: {"messages": chat(OTHER, REPLY[n])},
    "ShareGPT": lambda n: {"conversations": [{"from": "gpt", "value": REPLY[n]}]},
    "a chat completion": lambda n: response(REPLY[n]),
    "a nested one": lambda n: {"question_id": 70 + n, "response": response(REPLY[n])},
    "a text completion": lambda n: {"id": "cmpl-1", "choices": [{"text": SQL[n]}]},
    "a response with its query": lambda n: response("?") | {"prediction": SQL[n]},
    "a logged status": lambda n: {"id": 70.0 + n, "sql": SQL[n], "status_code": 200},
    "Ollama": lambda n: {"message": chat(REPLY[n])[1], "done": True},
    "the Responses API": lambda n: batch(
        n, {"object": "response", "output": [{"type": "reasoning"}, chat([{"text": SQL[n]}])[1]]}
    ),
    "Anthropic's batch": lambda n: {
        "custom_id": f"q{n}",
        "result": {"type": "succeeded", "message": chat([{"type": "text", "text": SQL[n]}])[1]},
    },
    "Ollama's generate": lambda n: {"response": REPLY[n], "done": True, "context": [1, 2]},
    "content blocks": lambda n: {
        "response": [{"type": "thinking", "thinking": OTHER}, {"type": "text", "text": SQL[n]}]
    },
    "a reply in two parts": lambda n: {
        "response": [{"type": "text", "text": text} for text in ("Well. ", REPLY[n])]
    },
    "a logged verdict": lambda n: {"pred": SQL[n], "status": "match", "reward": 1, "detail": None},
    "a result beside the completion": lambda n: {"completion": SQL[n], "predicted": "42"},
    "a flag beside the query": lambda n: {"sql": SQL[n], "predicted": True},
    "an id beside a custom_id": lambda n: {"custom_id": 2 - n, "id": 70 + n, "sql": SQL[n]},
    "ours": lambda n: {
        **{"index": n, "id": 70 + n, "gold_sql": GOLD[n], "sql": OTHER, "completion": REPLY[n]},
        **{"status": "match", "reward": 1, "detail": None},
    },
}


@pytest.mark.parametrize("kind", ONE_ANSWER)
def test_other_programs_files(read, kind, caplog):
    assert queries(read(ONE_ANSWER[kind])) == [[sql] for sql in SQL]
    assert not caplog.text


@pytest.mark.parametrize("name", ["p.json", "p.csv", "p.tsv", "p.parquet"])
@pytest.mark.parametrize("kind", ["ms-swift", "a copied task", "a nested one", "ours"])
def test_every_file_format(read, kind, name):
    assert queries(read(ONE_ANSWER[kind], name)) == [[sql] for sql in SQL]


@pytest.mark.parametrize("name", ["p.jsonl", "p.csv", "p.parquet"])
@pytest.mark.parametrize(
    "rows",
    [
        [{"prompt": chat(), "responses": [REPLY[n], OTHER]} for n in range(3)],
        [{"predictions": [SQL[n], OTHER]} for n in range(3)],
        [{"completions": [chat(REPLY[n]), chat(OTHER)]} for n in range(3)],
        [{"candidates": [{"sql": SQL[n]}, {"completion": OTHER}]} for n in range(3)],
        [{"id": 70 + n % 3, "sql": (SQL + [OTHER] * 3)[n]} for n in range(6)],
        [{"question": f"q{n % 3}", "sql": (SQL + [OTHER] * 3)[n]} for n in (2, 1, 0, 3, 4, 5)],
        [batch(f"request-{n}", response(REPLY[n], OTHER)) for n in (2, 0, 1)],
        [batch(f"t-{n % 3}-{n // 3}", response((SQL + [OTHER] * 3)[n])) for n in range(6)],
    ],
    ids=lambda _: "",
)
def test_samples(read, rows, name):
    assert queries(read(rows, name)) == [[sql, OTHER] for sql in SQL]


@pytest.mark.parametrize(
    "whole",
    [
        {n: f"```SQLite\n{SQL[n]}\n```\t----- bird -----\tdb" for n in range(3)},
        [[f"Q{n}?", f"{SQL[n]}\t----- bird -----\tdb"] for n in range(3)],
        [[sql, "db"] for sql in SQL],
        {"predictions": SQL},
        {70 + n: {"response": REPLY[n]} for n in (2, 0, 1)},
    ],
    ids=lambda _: "",
)
def test_one_json_value(read, whole):
    assert queries(read(json.dumps(whole))) == [[sql] for sql in SQL]


def test_tables_of_one_column_and_tables_from_a_chat(read):
    assert queries(read("\n".join(["prediction", *SQL]), "p.tsv")) == [[sql] for sql in SQL]
    table = "".join(f'"{reply}"\n' for reply in REPLY)
    assert queries(read(f"```csv\nresponse\n{table}```", "p.csv")) == [[sql] for sql in SQL]


def test_a_reply_in_our_own_table_is_never_a_list(read):
    reply = json.dumps(SQL)
    found = read(lambda n: ONE_ANSWER["ours"](n) | {"completion": reply}, "p.csv")
    assert [one.text for one in found[0]] == [reply]


def test_tasks_that_were_never_asked_are_said_aloud(read, caplog):
    unasked = {"status": "unknown_db", "completion": None, "sql": None}
    read(lambda n: ONE_ANSWER["ours"](n) | ({} if n else unasked))
    assert "no answer to 1 tasks that were at fault" in caplog.text


def test_a_fence_in_a_literal_is_part_of_the_query(read):
    sql = "SELECT '```', '<answer>' FROM t"
    assert read(lambda _: {"sql": sql})[0][0].candidate == {"sql": sql}


@pytest.mark.parametrize("form", ["{0}", "request-{0}", "request-{1}", "db2_{2:04}", "task_{2}"])
def test_a_batch_in_any_order(read, form):
    found = read(lambda n: batch(form.format(n, n + 1, n + 70), response(SQL[n])), order=(1, 2, 0))
    assert queries(found) == [[sql] for sql in SQL]


def test_how_an_answer_ended(read):
    endings = ["stop", "length", None]
    for row in (
        lambda n: response(SQL[n], ending=endings[n]),
        lambda n: {"response": SQL[n], "finish_reason": endings[n]},
    ):
        assert [some[0].cut_off for some in read(row)] == [False, True, None]


@pytest.mark.parametrize(
    "failed",
    [
        batch(1, {"error": {"message": "busy"}}, 500),
        batch(1, None, 429),
        batch(1, response("SELECT", ending="abort")),
        {"custom_id": "1", "response": None, "error": {"code": "batch_expired"}},
        {"custom_id": "1", "result": {"type": "expired"}},
    ],
    ids=lambda _: "",
)
def test_a_failed_request_is_no_wrong_answer(read, failed):
    good = [batch(n, response(SQL[n])) for n in range(3)]
    with pytest.raises(InputError, match=r"1 of its requests failed.*send 1 again"):
        read([good[0], failed, good[2]])
    assert queries(read([failed, *good])) == [[sql] for sql in SQL]
    with pytest.raises(InputError, match="failed requests in another file"):
        read(good[:2])


def test_a_prompt_that_was_too_long_is_the_models_failure(read):
    refusal = {"error": {"message": "Too long.", "code": "context_length_exceeded"}}
    found = read(lambda n: batch(n, response(SQL[n])) if n else batch(n, refusal, 400))
    assert [some[0].too_long for some in found] == ["Too long.", None, None]


@pytest.mark.parametrize(
    ("gold", "answer"),
    [
        ("SQL", "response"),
        ("output", "predict"),
        ("query", "output"),
        ("sql", "responses"),
        ("completion", "generated_text"),
        ("SQL", "llm_said"),
        ("SQL", "solution"),
        ("SQL", "response_with_schema"),
    ],
)
def test_a_copied_gold_is_never_scored(read, gold, answer):
    def row(n):
        return {gold: GOLD[n], answer: REPLY[n] if n else GOLD[n]}

    with pytest.raises(InputError, match=f"'{gold}' .which repeats the gold.*-column {answer}$"):
        read(row)
    assert queries(read(row, column=answer.upper())) == [[GOLD[0]], [SQL[1]], [SQL[2]]]


@pytest.mark.parametrize("answer", ["prediction", "completion", "generated_sql"])
def test_a_null_answer_never_falls_back_on_the_gold(read, answer):
    for said in ([None, *SQL[1:]], [None] * 3):
        rows = [{"SQL": GOLD[n], answer: said[n]} for n in range(3)]
        assert queries(read(rows)) == [[sql or ""] for sql in said]
    rows = [{"SQL": GOLD[n]} | ({answer: SQL[n]} if n else {}) for n in range(3)]
    assert queries(read(rows))[0] == [""]


def test_a_lone_column_that_repeats_the_gold_is_said_aloud(read, caplog):
    assert queries(read(lambda n: {"query": GOLD[n], "said": "No idea."}))[0] == [GOLD[0]]
    assert "'query' repeats the gold word for word" in caplog.text


def read_many(path, row, count, record=lambda _: {}):
    tasks = [Task("db", "", (f"SELECT g{n}",), record=record(n)) for n in range(count)]
    write_records(path / "p.jsonl", map(row, range(count)))
    return [some[0].query() for some in read_samples(path / "p.jsonl", tasks)]


def test_a_data_set_that_keeps_its_gold_in_response(tmp_path):
    def gold(n):
        return {"response": f"SELECT g{n}"}

    def row(n):
        return gold(n) | {"prediction": OTHER}

    assert read_many(tmp_path, row, 20) == [OTHER] * 20
    assert read_many(tmp_path, row, 2, gold) == [OTHER] * 2
    with pytest.raises(InputError, match="could each be"):  # two answers may be right by merit
        read_many(tmp_path, row, 2)


@pytest.mark.parametrize(
    ("first", "other", "count"), [("SELECT g{}", "response", 600), (OTHER, "generated_sql", 10)]
)
def test_columns_that_differ_in_one_row(tmp_path, first, other, count):
    def row(n):
        return {"SQL": first.format(n), other: "SELECT 1" if n == 1 else first.format(n)}

    with pytest.raises(InputError, match="could each be"):
        read_many(tmp_path, row, count)


def test_a_completion_wins_over_what_another_program_extracted(tmp_path):
    def row(n):
        return {"generated_sql": SQL[0] if n else "", "completion": REPLY[0]}

    assert read_many(tmp_path, row, 10) == [SQL[0]] * 10


def test_a_file_that_holds_both_the_tasks_and_the_answers(tmp_path):
    def row(n):
        return {"gold_sql": f"SELECT g{n}", "sql": SQL[n]}

    assert read_many(tmp_path, row, 3, row) == SQL


def test_keys_of_shuffled_tasks(tmp_path):
    def record(n):
        return {"id": (n + 1) % 3, "custom_id": "abc"[n]}

    assert read_many(tmp_path, lambda n: {"idx": (n + 1) % 3, "sql": SQL[n]}, 3, record) == SQL
    found = read_many(tmp_path, lambda n: batch("cba"[n], response(SQL[n])), 3, record)
    assert found == SQL[::-1]


def test_a_null_in_place_of_samples_is_as_many_empty_answers(read):
    found = read(lambda n: {"samples": [SQL[n], OTHER] if n else None})
    assert queries(found) == [["", ""], [SQL[1], OTHER], [SQL[2], OTHER]]


def test_a_query_that_lists_known_names_is_no_header(read):
    lines = ["WITH x AS (SELECT a, id, question, b FROM t) SELECT * FROM x", *SQL[1:]]
    assert queries(read("\n".join(lines), "p.txt")) == [[sql] for sql in lines]


def test_anthropics_stop_reasons(read):
    reasons = ["end_turn", "max_tokens", "model_context_window_exceeded"]
    found = read(lambda n: chat(SQL[n])[1] | {"type": "message", "stop_reason": reasons[n]})
    assert [some[0].cut_off for some in found] == [False, True, True]


def test_a_nested_column(read):
    found = read(lambda n: {"run": {"first": OTHER, "last": SQL[n]}}, column="run.last")
    assert queries(found) == [[sql] for sql in SQL]


@pytest.mark.parametrize(
    ("row", "name", "words"),
    [
        (RECORDS, "p.jsonl", "is the task file again"),
        (lambda n: response(SQL[n]) | {"SQL": GOLD[n]}, "p.jsonl", "could each be"),
        (lambda n: {"SQL": GOLD[n], "response": None}, "p.jsonl", "could each be"),
        (lambda n: {"SQL": GOLD[n], "response": "I cannot."}, "p.jsonl", "could each be"),
        (lambda n: {"SQL": SQL[n], "prediction": None}, "p.jsonl", "which is empty"),
        (lambda n: {"pred": SQL[n], "generated_sql": OTHER}, "p.jsonl", "could each be"),
        (lambda n: {"sql": SQL[n], "response": OTHER}, "p.jsonl", "could each be"),
        (lambda n: {"sql": SQL[n], "generated_sql": OTHER}, "p.jsonl", "could each be"),
        (lambda n: {"output": SQL[n], "generated_sql": OTHER}, "p.jsonl", "could each be"),
        (lambda n: {"SQL": GOLD[n], "run": {"said": SQL[n]}}, "p.jsonl", "-column run.said"),
        (lambda _: {"object": "response", "output": 3}, "p.jsonl", "no list in `output`"),
        (
            [{"type": "error", "error": {"message": "Overloaded"}, "request_id": "r"}] * 3,
            "p.jsonl",
            "requests failed.*Overloaded",
        ),
        (lambda n: {"gold_sql": GOLD[n], "said": SQL[n]}, "p.jsonl", "--prediction-column said"),
        (lambda n: {"messages": chat()}, "p.jsonl", "expected SQL text"),
        (lambda n: {"predict": SQL[n], "label": GOLD[2 - n]}, "p.jsonl", "gold of another task"),
        (
            lambda n: {"id": n, "question": f"Q{2 - n}", "sql": OTHER},
            "p.csv",
            "question of another",
        ),
        ([{"id": n % 3, "sql": OTHER} for n in range(4)], "p.jsonl", "number them in a `sample`"),
        ([{"error": {"message": "down"}}, *[response(OTHER)] * 2], "p.jsonl", "requests failed"),
        (lambda n: {"samples": str([OTHER, OTHER])}, "p.csv", "not JSON"),
        ("".join(f'"{sql}"\n' for sql in SQL), "p.csv", "no header"),
    ],
    ids=lambda _: "",
)
def test_what_is_in_doubt_is_refused(read, row, name, words):
    with pytest.raises(InputError, match=words):
        read(row, name)
