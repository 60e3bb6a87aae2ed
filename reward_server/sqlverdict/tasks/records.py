"""The `Task`, and the one reader that makes it from a record.

A record is a row of a task file, another framework's label or a row of a TRL batch. All of them go
through `reward_fields`. `read_record` gives those as a `Task`, and `make_task` adds its prompt's.
"""

import json
import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.protocol.items import Cell, as_cell
from sqlverdict.protocol.options import as_truth, is_gap
from sqlverdict.tasks.columns import GOLD_FIELDS, Columns, as_lists, list_names, plain_name
from sqlverdict.tasks.formats.benchmarks import spider_hardness
from sqlverdict.tasks.formats.text import as_text, fields_of, parsed_cell

Rows = tuple[tuple[Cell, ...], ...]

_USUAL_COLUMNS = Columns(cure=lambda _: "rename one")
_DEEPEST_LABEL = 4
# What Alpaca's own generator writes for an empty `input`.
_NO_INPUT = re.compile(r"<no ?input>", re.IGNORECASE)
_ROWS_EXAMPLE = (
    'expected a JSON list of rows, such as [["Ada", 3], ["Bo", null]], or [[42]] for one value'
)


@dataclass(frozen=True)
class Task:
    db_id: str
    question: str
    #: The accepted queries. SFT teaches the first. Empty where the task has `gold_rows`.
    golds: tuple[str, ...]
    ordered: bool | None = None
    #: A hint that belongs in the prompt (BIRD's `evidence`).
    evidence: str | None = None
    difficulty: str | None = None
    #: Where it was read, for messages: `dev.json, item 12`.
    source: str = field(default="", compare=False)
    #: The record as read, so that a task is written out with nothing lost.
    record: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    #: The expected result, in place of a gold query. `()` expects no rows.
    gold_rows: Rows | None = None
    #: The task's own system message.
    system: str | None = None
    #: An Alpaca row's `instruction`, which `question` starts with. It may be a whole prompt.
    instruction: str | None = None
    #: Where its file lies. BIRD's column descriptions are looked for there.
    folder: Path | None = field(default=None, compare=False, repr=False)
    #: The steps that lead to the query. SFT teaches them before it, and no prompt shows them.
    reasoning: str | None = None

    def gold(self) -> dict[str, Any]:
        """An `/audit` item for this task."""
        if self.gold_rows is not None:
            return {"db_id": self.db_id, "gold_rows": [list(row) for row in self.gold_rows]}
        return {"db_id": self.db_id, "gold_sql": list(self.golds)}

    def item(self, **candidate: object) -> dict[str, Any]:
        """A `/reward` item for this task; pass `sql=` or `completion=`."""
        return {**self.gold(), "ordered": self.ordered, **candidate}

    def wording(self) -> str:
        """The question, but for letter case, spacing and its closing mark."""
        return plain_wording(self.question)

    def gold_field(self) -> dict[str, Any]:
        """The gold as a report shows it: `gold_sql` is a list only where there are several."""
        if self.gold_rows is not None:
            return {"gold_rows": self.gold_rows}
        return {"gold_sql": self.golds[0] if len(self.golds) == 1 else self.golds}


def plain_wording(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(" ?.!。")


class NoGoldError(InputError):
    """A record has no answer in any column that is known. `names` are its filled columns."""

    def __init__(self, message: str, names: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.names = names


def read_record(source: str, record: Mapping[str, Any], columns: Columns = _USUAL_COLUMNS) -> Task:
    """A task with no question. `db_id` is `""` where none is named."""
    fields = reward_fields(source, record, columns)
    gold, rows = fields.get("gold_sql", ()), fields.get("gold_rows")
    if rows is not None:
        rows = tuple(tuple(_cell(source, value) for value in row) for row in rows)
    golds = (gold,) if isinstance(gold, str) else tuple(gold)
    db_id, ordered = fields.get("db_id", ""), fields.get("ordered")
    return Task(db_id, "", golds, ordered, source=source, record=record, gold_rows=rows)


def reward_fields(
    source: str, record: Mapping[str, Any], columns: Columns = _USUAL_COLUMNS
) -> dict[str, Any]:
    """The gold, and `db_id` and `ordered` if given, as an `Item` has them. No other field is read.

    A record with no gold of its own may hold a label, whose fields win over the record's.
    `source` is the record's place, for messages. Frameworks pay for this on every sample.
    """
    task: dict[str, Any] = {}
    fields, cure = record, columns.cure
    for _ in range(_DEEPEST_LABEL):
        found = columns.find(fields)
        for name in ("db_id", "ordered"):
            if name in found:
                task[name] = columns.value(source, fields, name, found[name])
        kind = _gold_kind(fields, found, columns)
        gold = kind and columns.value(source, fields, kind, found[kind])
        if kind != "label":
            break
        fields, columns = as_record(source, gold), _USUAL_COLUMNS
    # Only now, since a label may have replaced a field that means something else in the record.
    if "db_id" in task:
        task["db_id"] = _text(source, "db_id", task["db_id"])
    if "ordered" in task:
        task["ordered"] = _ordered(source, task["ordered"])
    if kind == "gold_rows":
        return task | {"gold_rows": _rows(source, found[kind][0], gold)}
    queries = _queries(source, gold, kind == "output") if kind else _blank(fields, columns)
    if queries is not None and kind != "label":
        return task | {"gold_sql": queries}
    raise NoGoldError(
        f"{source}: expected a query or a list of queries in `gold_sql`, `query`, `sql` or "
        f"`output`, or rows in `gold_rows`; the record has {list_names(record)}; "
        f"fill it in, or {cure('gold_sql')}",
        tuple(name for name, value in fields.items() if not is_gap(value)),
    )


def as_record(source: str, label: object) -> Mapping[str, Any]:
    """A label is a record, a query or a list of queries, or any of them as JSON text."""
    # No query starts with one of these. A label may have been encoded twice.
    while isinstance(label, str) and label.lstrip().startswith(("{", "[", '"')):
        try:
            label = json.loads(label, strict=False)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{source}: not valid JSON ({error}); write it with json.dumps"
            ) from None
    if isinstance(label, Mapping):
        return label
    return {} if is_gap(label) else {"gold_sql": label}


def make_task(
    source: str, record: object, columns: Columns, folder: Path | None, *, need_question: bool
) -> Task:
    """A file's record, with its question. Faulty rows are refused, since a file can be mended."""
    if not isinstance(record, dict):
        raise InputError(f"{source}: expected an object with db_id, question and gold_sql")
    fields, others = columns.pick(source, record), fields_of(record)

    def text(name: str) -> str | None:
        return _text(source, name, fields.get(name))

    question, instruction = text("question"), None
    present = columns.fields_among(record)
    is_alpaca = _is_alpaca(present, fields)
    if is_alpaca and not need_question and "gold_sql" in present:
        # Where only the gold is needed, another program's `input` must not stand in the way.
        is_alpaca = not any(
            isinstance(fields.get(n), dict | list) for n in ("instruction", "input")
        )
    if is_alpaca:
        instruction, given = text("instruction") or "", text("input") or ""
        question = f"{instruction}\n{'' if _NO_INPUT.fullmatch(given) else given}".strip()
        if parsed_cell(others.get("history")):
            raise InputError(f"{source}: it has a `history`, but a task is one turn; remove it")
    if need_question and not question:
        raise InputError(
            f"{source}: `question` is missing or empty; the record has {list_names(record)}; "
            f"fill it in, or {columns.cure('question')}"
        )
    task = read_record(source, record, columns)
    _check_rows(source, task.gold_rows or ())
    return replace(
        task,
        question=question or "",
        evidence=as_prose(fields.get("evidence")) or text("evidence"),
        reasoning=as_prose(fields.get("reasoning")),
        difficulty=text("difficulty") or spider_hardness(parsed_cell(others.get("sql"))),
        # Elsewhere, a column of this name is as likely to say which system wrote the query.
        system=text("system") if is_alpaca or "system" in columns.mapped else None,
        instruction=instruction,
        folder=folder,
    )


def as_prose(value: object) -> str | None:
    """Text, or a list of texts as its lines. None for anything else, such as a flag."""
    lines = [value] if isinstance(value, str) else value
    if isinstance(lines, list) and all(isinstance(line, str) for line in lines):
        return "\n".join(lines).strip() or None
    return None


def _is_alpaca(present: set[str], filled: Mapping[str, object]) -> bool:
    return "question" not in filled and not present.isdisjoint({"instruction", "input"})


def _text(source: str, name: str, value: object) -> str | None:
    if isinstance(value, str):
        return value.strip()
    if value is not None and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise InputError(f"{source}: `{name}` is not text but {as_text(value)[:60]}")
    return None if value is None else str(value)


def _ordered(source: str, value: object) -> bool:
    if not isinstance(truth := as_truth(value), bool):
        raise InputError(
            f"{source}: `ordered` is {value!r:.60}; write true or false, or leave it out"
        )
    return truth


def _gold_kind(record: Mapping[str, Any], found: dict[str, list[str]], columns: Columns) -> str:
    """The field that holds the answer, or `""`."""
    if "gold_rows" in found:
        names = found.get("gold_sql", [])
        if "gold_sql" in columns.mapped or any(plain_name(str(n)) == "goldsql" for n in record):
            # The record has a column for the query, and says there whether it has one.
            names = [n for n in names if "gold_sql" in columns.mapped or plain_name(n) == "goldsql"]
        else:
            # Beside rows, `query` may be the question, and `gt_sql` says where they came from.
            names = [n for n in names if plain_name(n) != "gtsql" and is_query(record[n])]
        return "gold_sql" if names else "gold_rows"
    if "gold_sql" in found:
        return "gold_sql"
    label = as_lists(record[found["label"][0]]) if "label" in found else None
    if "output" in found and not is_query(label) and not _holds_gold(label):
        present = columns.fields_among(record)
        # Beside a column for the gold, `output` may be a model's answer or a result.
        if "gold_sql" not in present or _is_alpaca(present, found):
            return "output"
    return "label" if isinstance(label, str | list | Mapping) else ""


def _holds_gold(label: object) -> bool:
    fields = parsed_cell(label)
    return isinstance(fields, Mapping) and not GOLD_FIELDS.isdisjoint(_USUAL_COLUMNS.find(fields))


def is_query(value: object) -> bool:
    """Unlike "Select the oldest singer", or a class's name in `label`."""
    from sqlverdict.sql.extraction.bare_sql import has_english, is_sentence, starts_as_sql

    value = as_lists(parsed_cell(value))
    first = value[0] if isinstance(value, list) and value else value
    text = first.strip() if isinstance(first, str) else ""
    if not starts_as_sql(text):
        return text.startswith("```")
    return text[:4].isupper() or not (is_sentence(text) or has_english(text))


def _blank(record: Mapping[str, Any], columns: Columns) -> str | None:
    """An empty query is one task's fault, which the audit reports, and stops no other task."""
    blank = (name for name, value in record.items() if isinstance(value, str) and is_gap(value))
    return None if columns.fields_among(blank).isdisjoint({"gold_sql", "output"}) else ""


def _queries(source: str, given: object, is_reply: bool) -> str | list[str] | None:
    """None where `given` is of another type."""
    if isinstance(given, str) and given[0].isalpha() and not is_reply:
        return given
    gold = parsed_cell(given)
    if is_reply and isinstance(gold, dict):
        gold = as_text(gold)  # a reply of {"sql": ...}
    if isinstance(gold, str) and gold.lstrip().startswith(("['", '["')):
        raise InputError(
            f'{source}: the list of queries is not JSON; write ["SELECT 1", "SELECT 2"]'
        )
    golds: list[Any] = gold if isinstance(gold, list) else [gold]
    if not golds or not all(isinstance(sql, str) for sql in golds):
        return None
    golds = [_query_in(sql) if is_reply or sql.lstrip().startswith("```") else sql for sql in golds]
    return golds if isinstance(gold, list) else golds[0]


def _query_in(reply: str) -> str:
    """A reply may have reasoning, a fence or a remark round its query. A bare one stays whole."""
    from sqlverdict.sql.extraction.bare_sql import (
        starts_as_sql,
        up_to_end_of_turn,
        without_closing_remark,
    )
    from sqlverdict.sql.extraction.extract import extract_sql

    if starts_as_sql(reply) and "```" not in reply:
        return without_closing_remark(up_to_end_of_turn(reply))
    return extract_sql(reply) or reply


def _rows(source: str, column: str, given: object) -> list[list[Any]]:
    # A typed column holds rows of mixed values only as JSON text.
    rows = parsed_cell(given)
    if isinstance(rows, str):
        raise InputError(f"{source}: {column!r:.60} holds text that is not JSON; {_ROWS_EXAMPLE}")
    if isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows):
        names = rows[0].keys()
        if all(row.keys() == names for row in rows):
            rows = [[row[name] for name in names] for row in rows]
    if isinstance(rows, list):
        rows = [row if isinstance(row, list) else as_lists(row) for row in rows]
        if all(isinstance(row, list) for row in rows):
            return rows
    raise InputError(f"{source}: `gold_rows` is {as_text(rows)[:60]}; {_ROWS_EXAMPLE}")


def _cell(source: str, value: Any) -> Any:
    """As `/reward` reads it, in a form that JSON can hold. A list stays, as the task's fault."""
    try:
        cell = as_cell(value)
    except ValueError:
        raise _bad_cell(source, value) from None
    if isinstance(cell, float) and math.isinf(cell):
        return "Inf" if cell > 0 else "-Inf"
    return value if isinstance(cell, list) else cell


def _check_rows(source: str, rows: Rows) -> None:
    """In a batch that is being paid, each of these is a `gold_error` of that task alone."""
    if not all(rows):
        raise InputError(f"{source}: `gold_rows` is {as_text(rows)[:60]}; {_ROWS_EXAMPLE}")
    if len(set(map(len, rows))) > 1:
        raise InputError(f"{source}: the rows of `gold_rows` differ in length; make them equal")
    for cell in (cell for row in rows for cell in row if not isinstance(cell, Cell)):
        raise _bad_cell(source, cell)


def _bad_cell(source: str, value: object) -> InputError:
    return InputError(
        f"{source}: `gold_rows` holds {str(value)[:60]}, which is not text, a number or null; "
        "write it as the query would return it"
    )
