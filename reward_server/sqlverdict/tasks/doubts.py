"""Warnings of what a task file says, and may not mean."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from sqlverdict.protocol.options import is_gap
from sqlverdict.tasks.columns import (
    GOLD_FIELDS,
    Columns,
    as_lists,
    how_to_map,
    is_empty_list,
    plain_name,
)
from sqlverdict.tasks.formats import defog
from sqlverdict.tasks.formats.text import as_text
from sqlverdict.tasks.own_schemas import SCHEMA_NAMES, schema_columns
from sqlverdict.tasks.records import NoGoldError, Task, as_prose, is_query, read_record

log = logging.getLogger(__name__)

# A first line that goes on to a second cell with a query in it.
_WHOLE_ROW = re.compile(r"[^\n]*[,;\t|]select [^\n]*\n", re.IGNORECASE)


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
        f"the label is taken for the gold, but is no query; {how_to_map('gold_sql')}": [
            t
            for t in tasks
            if t.golds
            and columns.fields_among(t.record) & GOLD_FIELDS == {"label"}
            and not is_query(t.golds)
        ],
        "the question holds what looks like a whole row; if a quote opens it by mistake, the next "
        "row is lost in it": [t for t in tasks if _WHOLE_ROW.match(t.question)],
        "`question` is used and `instruction` is not; to have it the other way, use --column "
        "instruction=instruction (data.columns in a recipe)": [
            t
            for t in tasks
            if t.instruction is None and columns.pick(t.source, t.record).get("instruction")
        ],
        "the gold is several queries with semicolons between them, and a match with any one is "
        'accepted; to say so, write a list such as ["SELECT 1", "SELECT 2"]': [
            t
            for t in tasks
            if len(t.golds) > 1 and defog.CATEGORY not in t.record and _was_split(t, columns)
        ],
    }
    doubts |= _unread_prose(tasks, columns) | _unused_schemas(tasks, columns)
    for doubt, found in doubts.items():
        if found:
            more = f" (and {len(found) - 1:,} more)" if len(found) > 1 else ""
            log.warning("%s%s: %s", found[0].source, more, doubt)


def _unread_prose(tasks: Sequence[Task], columns: Columns) -> dict[str, list[Task]]:
    """Hints and reasoning that a record has and its task has not."""
    doubts: dict[str, list[Task]] = {}
    fields_of = cache(lambda name: columns.fields_among([name]) & {"evidence", "reasoning"})
    for task in tasks:
        for name, value in task.record.items():
            for field in fields_of(name):
                read, prose = getattr(task, field), as_prose(as_lists(value))
                if (
                    is_gap(value)
                    or is_empty_list(value)
                    or (read and read == (prose or str(value)))
                ):
                    continue
                why = f"another column is the {field}" if prose else "it is not text"
                doubt = f"{name!r:.60} is not read, as {why}; {how_to_map(field)}"
                doubts.setdefault(doubt, []).append(task)
    return doubts


def _unused_schemas(tasks: Sequence[Task], columns: Columns) -> dict[str, list[Task]]:
    """Tasks that will be judged on a served database, though they seem to bring their own."""
    doubts: dict[str, list[Task]] = {}
    for task in (task for task in tasks if not (task.db_sql or task.shown_sql)):
        if task.db_id:
            found = [
                f"it is judged on the database that it names, and not on its {name!r:.60}; to "
                f"build one from that, {how_to_map('db_sql')}"
                for name in schema_columns(task.record, columns, in_prose=False)
            ]
        else:
            found = [
                f"{name!r:.60} has no CREATE TABLE, so no database can be built from it; give "
                "the task's database with --db (data.databases in a recipe)"
                for name, value in task.record.items()
                if plain_name(name) in SCHEMA_NAMES and not is_gap(value)
                if not columns.fields_among([name])
            ]
        for doubt in found:
            doubts.setdefault(doubt, []).append(task)
    return doubts


def _was_split(task: Task, columns: Columns) -> bool:
    with suppress(NoGoldError):
        return len(read_record(task.source, task.record, columns).golds) == 1
    return True  # a reply holds no list
