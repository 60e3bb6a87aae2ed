"""From one record of any format to a task."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from sqlverdict.errors import InputError
from sqlverdict.tasks.columns import Columns, how_to_map, what_it_has
from sqlverdict.tasks.golds import read_gold
from sqlverdict.tasks.hardness import spider_hardness
from sqlverdict.tasks.records import Task
from sqlverdict.tasks.text import as_text, fields_of, parsed_cell

log = logging.getLogger(__name__)

# A spreadsheet writes its booleans in its own language.
_TRUE = "true 1 1.0 yes y t wahr vrai verdadero verdadeiro vero waar prawda истина 是"
_FALSE = "false 0 0.0 no n f falsch faux falso onwaar fałsz ложь 否"
_TRUTH = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False) | {"": None}
# What Alpaca's own generator writes for an empty `input`.
_NO_INPUT = re.compile(r"<no ?input>", re.IGNORECASE)
# A first line that goes on to a second cell with a query in it.
_WHOLE_ROW = re.compile(r"[^\n]*[,;\t|]select [^\n]*\n", re.IGNORECASE)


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


def warn_of_doubts(tasks: Sequence[Task], columns: Columns) -> None:
    """What can be read, but may not be what was meant."""
    completed = {task.instruction for task in tasks if task.question != task.instruction}
    doubts = {
        "`input` is empty, though other rows give one with this instruction; is the question "
        "missing?": [t for t in tasks if t.question == t.instruction and t.question in completed],
        "the gold has accents as separate characters, which match only text that is stored so; "
        "retype them unless the database has them too": [
            t for t in tasks if not unicodedata.is_normalized("NFC", as_text(t.gold_field()))
        ],
        "the question holds what looks like a whole row; if a quote opens it by mistake, the next "
        "row is lost in it": [t for t in tasks if _WHOLE_ROW.match(t.question)],
        "`question` is used and `instruction` is not; to have it the other way, use --column "
        "instruction=instruction (data.columns in a recipe)": [
            t
            for t in tasks
            if t.instruction is None and columns.pick(t.source, t.record).get("instruction")
        ],
    }
    for doubt, found in doubts.items():
        if found:
            more = f" (and {len(found) - 1:,} more)" if len(found) > 1 else ""
            log.warning("%s%s: %s", found[0].source, more, doubt)


def _ordered(source: str, value: object) -> bool | None:
    word = "" if value is None else str(value).strip().lower()
    if word not in _TRUTH:
        raise InputError(f"{source}: `ordered` is {value!r}; write true or false, or leave it out")
    return _TRUTH[word]
