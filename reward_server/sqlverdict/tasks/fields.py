"""From one record of any format to a task."""

import json
import logging
import math
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.protocol import Cell
from sqlverdict.tasks.columns import Columns, how_to_map, list_names
from sqlverdict.tasks.hardness import spider_hardness
from sqlverdict.tasks.records import Rows, Task
from sqlverdict.tasks.text import as_text, fields_of

log = logging.getLogger(__name__)

# A spreadsheet writes its booleans in its own language.
_TRUE = ("true", "1", "1.0", "yes", "y", "t", "wahr", "vrai", "verdadero", "vero", "waar", "是")
_FALSE = ("false", "0", "0.0", "no", "n", "f", "falsch", "faux", "falso", "onwaar", "否")
_TRUTH = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False) | {"": None}


def make_task(
    source: str, record: object, columns: Columns, folder: Path | None, *, need_question: bool
) -> Task:
    if not isinstance(record, dict):
        raise InputError(f"{source}: expected an object with db_id, question and gold_sql")
    fields, others = columns.pick(source, record), fields_of(record)

    def text(name: str) -> str | None:
        value = fields.get(name)
        if not (value is None or isinstance(value, str) or type(value) is int):
            raise InputError(f"{source}: `{name}` is not text but {as_text(value)[:60]}")
        return None if value is None else str(value).strip() or None

    question, instruction = text("question"), None
    present = columns.fields_among(record)
    is_alpaca = not question and not present.isdisjoint({"instruction", "input"})
    if is_alpaca:
        instruction = text("instruction") or ""
        question = "\n".join(filter(None, (instruction, text("input"))))
        if _parsed(others.get("history")):
            raise InputError(f"{source}: it has a `history`, but a task is one turn; remove it")
    if need_question and not question:
        raise InputError(
            f"{source}: `question` is missing or empty; {_has(record)}; "
            f"fill it in, or {how_to_map('question')}"
        )
    if "gold_sql" in present and not is_alpaca:
        fields.pop("output", None)  # beside a gold, it may be a model's answer or a result
    golds, gold_rows = _gold(source, fields, record)
    return Task(
        db_id=text("db_id") or "",
        question=question or "",
        golds=golds,
        gold_rows=gold_rows,
        ordered=_ordered(source, fields.get("ordered")),
        evidence=text("evidence"),
        difficulty=text("difficulty") or spider_hardness(_parsed(others.get("sql"))),
        # Elsewhere, a column of this name is as likely to say which system wrote the query.
        system=text("system") if is_alpaca or "system" in columns.mapped else None,
        instruction=instruction,
        source=source,
        record=record,
        folder=folder,
    )


def warn_of_doubts(tasks: Sequence[Task]) -> None:
    """What can be read, but may not be what was meant."""
    completed = {task.instruction for task in tasks if task.question != task.instruction}
    doubts = {
        "`input` is empty, though other rows give one with this instruction; is the question "
        "missing?": [t for t in tasks if t.question == t.instruction and t.question in completed],
        "the gold has accents as separate characters, which match only text that is stored so; "
        "retype them unless the database has them too": [
            t for t in tasks if not unicodedata.is_normalized("NFC", as_text(t.gold_field()))
        ],
    }
    for doubt, found in doubts.items():
        if found:
            more = f" (and {len(found) - 1:,} more)" if len(found) > 1 else ""
            log.warning("%s%s: %s", found[0].source, more, doubt)


def _gold(
    source: str, fields: dict[str, Any], record: Mapping[str, Any]
) -> tuple[tuple[str, ...], Rows | None]:
    gold = _parsed(fields.get("gold_sql"))
    if not gold and fields.get("gold_rows", "") != "":
        return (), _rows(source, _parsed(fields["gold_rows"]))
    if not gold and "output" in fields:
        gold = _parsed(fields["output"])
        gold = _query_in(gold) if isinstance(gold, str) else gold
    if isinstance(gold, str) and gold.lstrip().startswith(("['", '["')):
        raise InputError(
            f'{source}: the list of queries is not JSON; write ["SELECT 1", "SELECT 2"]'
        )
    golds: list[Any] = gold if isinstance(gold, list) else [gold]
    if not golds or not all(isinstance(sql, str) for sql in golds):
        raise InputError(
            f"{source}: expected a query or a list of queries in `gold_sql`, `query`, `sql` or "
            f"`output`, or rows in `gold_rows`; {_has(record)}; "
            f"fill it in, or {how_to_map('gold_sql')}"
        )
    return tuple(golds), None


def _query_in(reply: str) -> str:
    """An Alpaca `output` is a model's reply, so the query may be in a fence, after reasoning."""
    if reply.lstrip().lower().startswith(("select", "with")) and "```" not in reply:
        return reply
    from sqlverdict.verify.extract import extract_sql

    return extract_sql(reply) or reply


def _parsed(value: object) -> object:
    """A table's cell holds a list or an object as JSON text. No query begins with a bracket."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return json.loads(value, strict=False)
        except (ValueError, RecursionError):
            return value
    return value


def _rows(source: str, rows: object) -> Rows:
    if isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows):
        names = rows[0].keys()
        if all(row.keys() == names for row in rows):
            rows = [[row[name] for name in names] for row in rows]
    if not isinstance(rows, list) or not all(isinstance(row, list) and row for row in rows):
        raise InputError(
            f"{source}: `gold_rows` is {as_text(rows)[:60]}; expected a JSON list of rows, "
            'such as [["Ada", 3], ["Bo", null]], or [[42]] for one value'
        )
    if len(set(map(len, rows))) > 1:
        raise InputError(f"{source}: the rows of `gold_rows` differ in length; make them equal")
    return tuple(tuple(_cell(source, value) for value in row) for row in rows)


def _cell(source: str, value: object) -> Cell:
    if isinstance(value, bool):
        return int(value)  # as SQLite returns it
    if isinstance(value, Decimal):
        value = int(value) if value == value.to_integral_value() else float(value)
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    raise InputError(
        f"{source}: `gold_rows` holds {str(value)[:60]}, which is not text, a finite number or "
        "null; write it as the query would return it"
    )


def _ordered(source: str, value: object) -> bool | None:
    word = "" if value is None else str(value).strip().lower()
    if word not in _TRUTH:
        raise InputError(f"{source}: `ordered` is {value!r}; write true or false, or leave it out")
    return _TRUTH[word]


def _has(record: Mapping[str, Any]) -> str:
    return f"the record has {list_names(record)}"
