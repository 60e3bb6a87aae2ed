"""The `Task`, and the one reader that makes it from a record.

A record is a row of a task file, another framework's label or a row of a TRL batch. All of them go
through `reward_fields`. `read_record` gives those as a `Task`, and `make_task` adds its prompt's.
"""

import json
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from numbers import Integral
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.protocol.items import Database, Script, database_field
from sqlverdict.protocol.options import as_truth, is_gap
from sqlverdict.tasks.chats import Chat, read_chat
from sqlverdict.tasks.columns import GOLD_FIELDS, Columns, as_lists, list_names, plain_name
from sqlverdict.tasks.formats import defog
from sqlverdict.tasks.formats.benchmarks import spider_hardness
from sqlverdict.tasks.formats.text import as_text, fields_of, parsed_cell
from sqlverdict.tasks.gold_cells import (
    Rows,
    alternatives,
    check_rows,
    holds_statement,
    read_cell,
    read_queries,
    read_rows,
)
from sqlverdict.tasks.gold_cells import is_query as is_query  # released under this module
from sqlverdict.tasks.own_schemas import as_script, own_script, statements_in

_USUAL_COLUMNS = Columns(cure=lambda _: "rename one")
_DEEPEST_LABEL = 5
# Where verl and its kin keep what has no column of its own.
_EXTRAS = ("extra_info", "metadata")
_OF_A_TASK = ("db_id", "db_sql", "ordered")
# In a framework's sample these may be the very answer that is to be judged, so only files use them.
_REPLIES = ("answer", "response", "completion", "output_seq", "messages", "conversations")
# What Alpaca's own generator writes for an empty `input`.
_NO_INPUT = re.compile(r"<no ?input>", re.IGNORECASE)


@dataclass(frozen=True)
class Task:
    #: Beside `db_sql` it is only a name for reports.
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
    #: An Alpaca row's `instruction` or a chat's question, which `question` starts with. It may
    #: be a whole prompt.
    instruction: str | None = None
    #: Where its file lies. BIRD's column descriptions are looked for there.
    folder: Path | None = field(default=None, compare=False, repr=False)
    #: The steps that lead to the query. SFT teaches them before it, and no prompt shows them.
    reasoning: str | None = None
    #: A script that makes the task's own database.
    db_sql: str | None = None
    #: The statements in the prompt of a task that names no database, for `with_database`.
    shown_sql: str | None = field(default=None, compare=False, repr=False)

    @property
    def database(self) -> Database:
        """As `schema`, `execute` and `Episode` take it."""
        return Script(self.db_sql) if self.db_sql else self.db_id

    def with_script(self, script: str) -> "Task":
        return replace(self, db_id=self.db_id or str(Script(script)), db_sql=script)

    def gold(self) -> dict[str, Any]:
        """An `/audit` item for this task."""
        database = database_field(self.database)
        if self.gold_rows is not None:
            return database | {"gold_rows": [list(row) for row in self.gold_rows]}
        return database | {"gold_sql": list(self.golds)}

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
    fields = _task_fields(source, record, columns)
    gold, rows = fields.get("gold_sql", ()), fields.get("gold_rows")
    if rows is not None:
        rows = tuple(tuple(read_cell(source, value) for value in row) for row in rows)
    golds = (gold,) if isinstance(gold, str) else tuple(gold)
    db_id, ordered = fields.get("db_id", ""), fields.get("ordered")
    task = Task(db_id, "", golds, ordered, source=source, record=record, gold_rows=rows)
    return task.with_script(fields["db_sql"]) if "db_sql" in fields else task


def reward_fields(
    source: str, record: Mapping[str, Any], columns: Columns = _USUAL_COLUMNS
) -> dict[str, Any]:
    """The gold, and the database and `ordered` if given, as an `Item` has them.

    A record with no gold of its own may hold a label, whose fields win over the record's.
    `source` is the record's place, for messages. Frameworks pay for this on every sample.
    """
    task = _task_fields(source, record, columns)
    if "db_sql" in task:
        task.pop("db_id", None)
    return task


def database_in(source: str, record: Mapping[str, Any], columns: Columns) -> Database:
    """Even of a record whose gold has a name that is not known here. Empty if it has none."""
    with suppress(NoGoldError):
        return read_record(source, record, columns).database
    return read_record(source, {**record, "gold_sql": ""}, columns).database


def _task_fields(source: str, record: Mapping[str, Any], columns: Columns) -> dict[str, Any]:
    task: dict[str, Any] = {}
    fields, cure, levels = record, columns.cure, []
    for _ in range(_DEEPEST_LABEL):
        found = columns.find(fields)
        levels.append((fields, columns))
        for name in _OF_A_TASK:
            if name in found:
                task[name] = columns.value(source, fields, name, found[name])
        kind = _gold_kind(fields, found, columns)
        gold = kind and columns.value(source, fields, kind, found[kind])
        if kind != "label":
            break
        fields, columns = as_record(source, gold), _USUAL_COLUMNS
    # Only now, since a label may have replaced a field that means something else in the record.
    is_bare = len(record) == len(levels) == 1  # a query and nothing else
    if not (is_bare or "db_id" in task or "db_sql" in task):
        task = _database_elsewhere(source, levels) | task
    if "db_sql" in task:
        task["db_sql"] = as_script(task["db_sql"]) or _text(source, "db_sql", task["db_sql"])
    if "db_id" in task:
        task["db_id"] = _text(source, "db_id", task["db_id"])
    if "ordered" in task:
        task["ordered"] = _ordered(source, task["ordered"])
    if kind == "gold_rows":
        return task | {"gold_rows": read_rows(source, found[kind][0], gold)}
    queries = read_queries(source, gold, kind == "output") if kind else _blank(fields, columns)
    if queries is not None and kind != "label":
        return task | {"gold_sql": queries}
    raise NoGoldError(
        f"{source}: expected a query or a list of queries in `gold_sql`, `query`, `sql` or "
        f"`output`, or rows in `gold_rows`; the record has {list_names(record)}; "
        f"fill it in, or {cure('gold_sql')}",
        tuple(name for name, value in fields.items() if not is_gap(value)),
    )


def _database_elsewhere(
    source: str, levels: list[tuple[Mapping[str, Any], Columns]]
) -> dict[str, Any]:
    """Among the extras of the record or its labels, or else in a column that is a schema."""
    extras = [(one, _USUAL_COLUMNS) for fields, _ in levels for one in _extras(fields)]
    for fields, columns in reversed(extras):
        found = columns.find(fields)
        if "db_id" in found and plain_name(found["db_id"][0]) != "dbid":
            del found["db_id"]  # Among extras, `database` may name an engine.
        if "db_id" in found or "db_sql" in found:
            return {n: columns.value(source, fields, n, found[n]) for n in _OF_A_TASK if n in found}
    for fields, columns in (*reversed(levels), *extras):
        if script := own_script(source, fields, columns):
            return {"db_sql": script}
    return {}


def _extras(record: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    given = (parsed_cell(record[name]) for name in _EXTRAS if name in record)
    return [extra for extra in given if isinstance(extra, Mapping)]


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
    if isinstance(fields.get("difficulty"), float):
        fields["difficulty"] = str(fields["difficulty"])

    def text(name: str) -> str | None:
        return _text(source, name, fields.get(name))

    question, instruction, chat = "", None, Chat()
    if _is_chat(fields.get("question")):  # a column of chats that was given as the question's
        fields["prompt"] = fields.pop("question")
    else:
        question = text("question") or ""
    present = columns.fields_among(record)
    is_alpaca = _is_alpaca(present, fields)
    if is_alpaca and "prompt" in fields:
        is_alpaca = "instruction" in fields or "input" in fields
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
    elif not question and "prompt" in fields:
        # Where only the gold is needed, a prompt of another form must not stand in the way.
        with suppress(*[InputError] * (not need_question)):
            chat = read_chat(f"{source}: the prompt", fields["prompt"])
            question = instruction = chat.question
    if need_question and not question:
        raise InputError(
            f"{source}: `question` is missing or empty; the record has {list_names(record)}; "
            f"fill it in, or {columns.cure('question')}"
        )
    task = _with_gold(source, record, columns)
    check_rows(source, task.gold_rows or ())
    # Elsewhere, a column of this name is as likely to say which system wrote the query.
    has_system = is_alpaca or chat.question or "system" in columns.mapped
    system = chat.system or (text("system") if has_system else None)
    if not task.db_id:
        if shown := statements_in(f"{system or ''}\n\n{question}"):
            task, instruction = replace(task, shown_sql=shown), instruction or question
        elif script := own_script(source, record, columns, in_prose=True):
            task = task.with_script(script)
    # In the sets that carry their own schemas, two queries are two halves of one answer.
    if len(task.golds) == 1 and not (task.db_sql or task.shown_sql):
        golds = (defog.with_each_choice(source, gold) for gold in alternatives(task.golds[0]))
        task = replace(task, golds=tuple(chain.from_iterable(golds)))
    return replace(
        task,
        question=question,
        evidence=as_prose(fields.get("evidence"))
        or text("evidence")
        or as_prose(defog.instructions_of(others)),
        reasoning=as_prose(fields.get("reasoning")),
        difficulty=text("difficulty") or spider_hardness(parsed_cell(others.get("sql"))),
        system=system,
        instruction=instruction,
        folder=folder,
    )


def _with_gold(source: str, record: dict[str, Any], columns: Columns) -> Task:
    """A record with no column for its gold may have a reply that holds one."""
    try:
        return read_record(source, record, columns)
    except NoGoldError:
        if (
            columns.fields_among(record) & (GOLD_FIELDS - {"label"})
            or columns.mapped.keys() & GOLD_FIELDS
        ):
            raise
        fields = fields_of(record)
        for name in (name for name in _REPLIES if not is_gap(fields.get(name))):
            reply = fields[name]
            if _is_chat(reply):
                reply = read_chat(f"{source}: `{name}`", reply).reply
            # A set may also have rows that write. Those are tasks at fault, and no bad file.
            if not is_gap(reply) and holds_statement(reply):
                task = read_record(source, record | {"output": reply}, columns)
                return replace(task, record=record)
        raise


def _is_chat(value: object) -> bool:
    messages = as_lists(parsed_cell(value))
    return isinstance(messages, list) and any(isinstance(one, Mapping) for one in messages)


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
    is_reward = "label" in found and plain_name(found["label"][0]) in ("rewardmodel", "rewardspec")
    if "output" in found and is_reward and is_query(record[found["output"][0]]):
        return "output"
    if "output" in found and not is_query(label) and not _holds_gold(label):
        present = columns.fields_among(record)
        # Beside a column for the gold, `output` may be a model's answer or a result.
        if "gold_sql" not in present or _is_alpaca(present, found):
            return "output"
    return "label" if isinstance(label, str | list | Mapping) else ""


def _holds_gold(label: object) -> bool:
    fields = parsed_cell(label)
    return isinstance(fields, Mapping) and not GOLD_FIELDS.isdisjoint(_USUAL_COLUMNS.find(fields))


def _blank(record: Mapping[str, Any], columns: Columns) -> str | None:
    """An empty query is one task's fault, which the audit reports, and stops no other task."""
    blank = (name for name, value in record.items() if isinstance(value, str) and is_gap(value))
    return None if columns.fields_among(blank).isdisjoint({"gold_sql", "output"}) else ""
