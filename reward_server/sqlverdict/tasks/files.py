"""Task files: our JSON Lines, Spider's and BIRD's JSON, and their `gold.sql` files."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.tasks.hardness import spider_hardness
from sqlverdict.tasks.records import Task
from sqlverdict.tasks.text import fields_of, json_records, looks_like_json, read_text

# In this order: Spider's `sql` is a parse tree that stands beside its `query`.
_GOLD_NAMES = ("gold_sql", "query", "sql")
_TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False, "": None}


def read_tasks(path: Path, *, need_questions: bool = True) -> list[Task]:
    """Every task of the file. A record that cannot be read is an error, never skipped."""
    text = read_text(path)
    records = json_records(path, text) if looks_like_json(path, text) else _gold_lines(path, text)
    tasks = [_task(source, record, need_questions) for source, record in records]
    if not tasks:
        raise InputError(f"{path} holds no tasks")
    return tasks


def write_tasks(path: Path, tasks: Iterable[Task]) -> None:
    """Their records as they were read: an array for a `.json` file, else JSON Lines."""
    write_records(path, [task.record for task in tasks])


def write_records(path: Path, records: Iterable[object]) -> None:
    lines = [json.dumps(record, ensure_ascii=False) for record in records]
    if path.suffix.lower() == ".json":
        text = "[\n" + ",\n".join(lines) + "\n]\n"
    else:
        text = "".join(f"{line}\n" for line in lines)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A lone surrogate comes out as the JSON escape that it came in as.
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}; choose another") from None


def _gold_lines(path: Path, text: str) -> Iterator[tuple[str, dict[str, str]]]:
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        sql, tab, db_id = line.strip().rpartition("\t")
        if not tab or path.suffix.lower() in (".csv", ".tsv"):
            raise InputError(
                f"{path}, line {number}: not a task; expected JSON, JSON Lines, "
                "or a gold file with a query, a tab and a database name on each line"
            )
        yield f"{path}, line {number}", {"db_id": db_id.strip(), "gold_sql": sql}


def _task(source: str, record: object, need_question: bool) -> Task:
    if not isinstance(record, dict):
        raise InputError(f"{source}: expected an object with db_id, question and gold_sql")
    fields = fields_of(record)

    def text(name: str, *, required: bool) -> str | None:
        value = fields.get(name)
        if type(value) is int:
            return str(value)
        if isinstance(value, str) and value.strip():
            return value.strip()
        if not required and (value is None or isinstance(value, str)):
            return None
        raise InputError(f"{source}: `{name}` is missing or is not text; {_has(record)}")

    return Task(
        db_id=text("db_id", required=True) or "",
        golds=_golds(source, fields, record),
        question=text("question", required=need_question) or "",
        ordered=_ordered(source, fields.get("ordered")),
        evidence=text("evidence", required=False),
        difficulty=text("difficulty", required=False) or spider_hardness(fields.get("sql")),
        source=source,
        record=record,
    )


def _golds(source: str, fields: dict[str, Any], record: dict[str, Any]) -> tuple[str, ...]:
    gold = next((fields[name] for name in _GOLD_NAMES if name in fields), None)
    golds: list[Any] = gold if isinstance(gold, list) else [gold]
    if not golds or not all(isinstance(sql, str) for sql in golds):
        raise InputError(
            f"{source}: expected a query or a list of queries in `gold_sql`, `query` or `SQL`; "
            f"{_has(record)}"
        )
    return tuple(golds)


def _ordered(source: str, value: object) -> bool | None:
    word = "" if value is None else str(value).strip().lower()
    if word not in _TRUTH:
        raise InputError(f"{source}: `ordered` is {value!r}; write true or false, or leave it out")
    return _TRUTH[word]


def _has(record: dict[str, Any]) -> str:
    return f"the record has {', '.join(list(record)[:12]) or 'no fields'}"
