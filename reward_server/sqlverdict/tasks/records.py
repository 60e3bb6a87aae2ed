"""A task, whatever file it came from."""

import logging
import math
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.protocol import Cell
from sqlverdict.protocol.items import Cell, as_cell
from sqlverdict.tasks.columns import Columns, how_to_map, what_it_has
from sqlverdict.tasks.formats.benchmarks import spider_hardness
from sqlverdict.tasks.formats.text import as_text, fields_of, parsed_cell

Rows = tuple[tuple[Cell, ...], ...]

log = logging.getLogger(__name__)

# A spreadsheet writes its booleans in its own language.
_TRUE = "true 1 1.0 yes y t wahr vrai verdadero verdadeiro vero waar prawda истина 是"
_FALSE = "false 0 0.0 no n f falsch faux falso onwaar fałsz ложь 否"
_TRUTH = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False) | {"": None}
# What Alpaca's own generator writes for an empty `input`.
_NO_INPUT = re.compile(r"<no ?input>", re.IGNORECASE)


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
            f"{source}: `question` is missing or empty; {what_it_has(record)}; "
            f"fill it in, or {how_to_map('question')}"
        )
    if "gold_sql" in present and not is_alpaca:
        fields.pop("output", None)  # beside a gold, it may be a model's answer or a result
    golds, gold_rows = read_gold(source, fields, record)
    return Task(
        db_id=text("db_id") or "",
        question=question or "",
        golds=golds,
        gold_rows=gold_rows,
        ordered=_ordered(source, fields.get("ordered")),
        evidence=text("evidence"),
        difficulty=text("difficulty") or spider_hardness(parsed_cell(others.get("sql"))),
        # Elsewhere, a column of this name is as likely to say which system wrote the query.
        system=text("system") if is_alpaca or "system" in columns.mapped else None,
        instruction=instruction,
        source=source,
        record=record,
        folder=folder,
    )


def _ordered(source: str, value: object) -> bool | None:
    word = "" if value is None else str(value).strip().lower()
    if word not in _TRUTH:
        raise InputError(f"{source}: `ordered` is {value!r}; write true or false, or leave it out")
    return _TRUTH[word]


def read_gold(
    source: str, fields: Mapping[str, Any], record: Mapping[str, Any]
) -> tuple[tuple[str, ...], Rows | None]:
    """`fields` are the record's values, as `Columns.pick` gives them."""
    gold = parsed_cell(fields.get("gold_sql"))
    if not gold and fields.get("gold_rows", "") != "":
        return (), _rows(source, parsed_cell(fields["gold_rows"]))
    is_reply = not gold and "output" in fields
    if is_reply:
        gold = parsed_cell(fields["output"])
        gold = as_text(gold) if isinstance(gold, dict) else gold  # a reply of {"sql": ...}
    if isinstance(gold, str) and gold.lstrip().startswith(("['", '["')):
        raise InputError(
            f'{source}: the list of queries is not JSON; write ["SELECT 1", "SELECT 2"]'
        )
    golds: list[Any] = gold if isinstance(gold, list) else [gold]
    if not golds or not all(isinstance(sql, str) for sql in golds):
        raise InputError(
            f"{source}: expected a query or a list of queries in `gold_sql`, `query`, `sql` or "
            f"`output`, or rows in `gold_rows`; {what_it_has(record)}; "
            f"fill it in, or {how_to_map('gold_sql')}"
        )
    return tuple(
        _query_in(s) if is_reply or s.lstrip().startswith("```") else s for s in golds
    ), None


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
    """As `/reward` reads it, in a form that JSON can hold."""
    with suppress(ValueError):
        cell = as_cell(value)
        if isinstance(cell, float) and math.isinf(cell):
            return "Inf" if cell > 0 else "-Inf"
        if not isinstance(cell, list):
            return cell
    raise InputError(
        f"{source}: `gold_rows` holds {str(value)[:60]}, which is not text, a number or null; "
        "write it as the query would return it"
    )
