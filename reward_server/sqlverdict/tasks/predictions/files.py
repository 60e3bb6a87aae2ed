"""The kinds of prediction file: lines, BIRD's object, other programs' rows, and our own."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.tasks.columns import plain_name
from sqlverdict.tasks.formats.rows import is_named_as_table, read_rows
from sqlverdict.tasks.formats.text import parsed_cell
from sqlverdict.tasks.predictions.answers import (
    AnswerReader,
    FailedRequestError,
    Prediction,
    from_text,
    is_response,
)
from sqlverdict.tasks.predictions.columns import (
    FLAG,
    MANY_GOLDS,
    Claim,
    answers_in,
    choose_columns,
    claim_of,
    is_filled,
    named_column,
    names_in,
    plain_query,
)
from sqlverdict.tasks.predictions.pairing import PAIRING_NAMES, Entry, pair, plain_fields
from sqlverdict.tasks.records import Task
from sqlverdict.verdict import TASK_FAULTS

log = logging.getLogger(__name__)

_TABLE_ROW = re.compile(r'^(?:"|\d+[,;\t])', re.MULTILINE)
# How pandas writes a list or an object into a cell.
_PYTHON_VALUE = re.compile(r"""\s*(?:\[\s*\{?\s*['"]|\{\s*').*[\]}]\s*""", re.DOTALL)
_OF_A_RESPONSE = ("response", "result", "body", "choices", "output", "message")
#: These mark our own per-item files.
_VERDICT = frozenset({"status", "reward", "detail"})


def read_samples(
    path: Path, tasks: Sequence[Task], *, cut_at_tab: bool = False, column: str | None = None
) -> list[list[Prediction]]:
    """For each task, its one or more answers. `column` says where a row holds them.

    With `cut_at_tab`, a query on a line ends at its first tab, as in the published evaluators.
    """

    def is_known(name: str) -> bool:
        is_named = plain_name(name) in (*PAIRING_NAMES, plain_name(column or "id"))
        return is_named or claim_of(name) < Claim.UNKNOWN

    content = read_rows(path, is_known)
    if isinstance(content, str):
        if column:
            raise InputError(f"{FLAG}: {path} has no header with the column {column!r}")
        entries = _from_lines(path, content, tasks, cut_at_tab=cut_at_tab)
    else:
        records = content.records
        if content.has_cells:
            records = [(source, _parsed(source, row, column)) for source, row in records]
            entries = _from_values(path, [(*record, None) for record in records], tasks, column)
        else:
            entries = _from_values(path, _members(path, records, tasks, column), tasks, column)
    samples = pair(path, entries, tasks)
    sizes = {len(some) for some in samples if some[1:] or some[0].text}
    if len(sizes) > 1:
        log.warning("%s: tasks have from %d to %d samples", path, min(sizes), max(sizes))
    # A null in place of a list would leave no k above 1 for pass@k.
    fewest = min(sizes, default=1)
    return [some if len(some) >= fewest or some[0].too_long else some * fewest for some in samples]


def read_predictions(
    path: Path, tasks: Sequence[Task], *, cut_at_tab: bool = False, column: str | None = None
) -> list[dict[str, Any]]:
    """For each task, the `sql` or the `completion` of its `/reward` item."""
    samples = read_samples(path, tasks, cut_at_tab=cut_at_tab, column=column)
    if any(len(some) > 1 for some in samples):
        raise InputError(f"{path} has several samples for a task; read it with read_samples")
    return [some[0].candidate for some in samples]


def _from_lines(path: Path, text: str, tasks: Sequence[Task], *, cut_at_tab: bool) -> list[Entry]:
    if is_named_as_table(path) and _TABLE_ROW.search(text):
        raise InputError(
            f"{path} is a table with no header that is known; head its columns, as in "
            f"question_id,prediction, or name the answers' column with {FLAG} NAME"
        )
    lines = list(enumerate(text.removesuffix("\n").split("\n"), start=1)) if text else []
    filled = [(number, line) for number, line in lines if line.strip()]
    if len(filled) == len(tasks):
        lines = filled
    # Otherwise a blank line is a model's empty answer, and keeps its place.
    while len(lines) > len(tasks) and not lines[-1][1].strip():
        lines.pop()
    databases, entries = {task.db_id for task in tasks}, []
    for number, line in lines:
        source, prediction = f"{path}, line {number}", from_text(line, databases)
        sql, tab, _ = prediction.candidate.get("sql", "").partition("\t")
        if cut_at_tab and tab:
            log.warning(
                "%s: the query is cut at a tab, as published evaluators do; use JSONL to keep it "
                "whole",
                source,
            )
            prediction = prediction._replace(candidate={"sql": sql})
        entries.append(Entry(source, [prediction]))
    _doubt_golds(path, entries, tasks)
    return entries


def _doubt_golds(path: Path, entries: list[Entry], tasks: Sequence[Task]) -> None:
    is_source = any(task.source.startswith(f"{path},") for task in tasks[:1])
    answers = (plain_query(entry.predictions[0].text) for entry in entries)
    if (
        (is_source or len(tasks) >= MANY_GOLDS)
        and len(entries) == len(tasks)
        and all(sql in map(plain_query, t.golds) for sql, t in zip(answers, tasks, strict=True))
    ):
        log.warning("%s repeats the gold word for word; is it the gold file?", path)


def _is_ours(names: Collection[str]) -> bool:
    """Another program may log a verdict beside an answer column of its own."""
    others = set(names) - {"completion", "sql"}
    return _VERDICT.issubset(names) and all(claim_of(name) is Claim.UNKNOWN for name in others)


def _parsed(source: str, row: dict[str, Any], column: str | None) -> dict[str, Any]:
    """A cell's JSON is a list or an API's response. Any other may be what the model wrote."""
    if _is_ours(row):
        return row
    parsed = dict(row)
    for name, cell in row.items():
        value, is_named = parsed_cell(cell), (column or "").partition(".")[0] == name
        if isinstance(value, list) or is_response(value) or (is_named and column != name):
            parsed[name] = value
        elif (
            isinstance(value, str)
            and _PYTHON_VALUE.fullmatch(value)
            and (is_named or (not column and claim_of(name) < Claim.GOLD_OR_ANSWER))
        ):
            raise InputError(
                f"{source}: {name!r:.60} holds a list or an object that is not JSON; write it with "
                "json.dumps, or save the file as JSON Lines or Parquet"
            )
    return parsed


def _members(
    path: Path, records: list[tuple[str, Any]], tasks: Sequence[Task], column: str | None
) -> list[tuple[str, Any, str | None]]:
    """Each value with its place and its key. One object may hold the whole file."""
    whole = records[0][1] if len(records) == 1 else None
    if not isinstance(whole, dict) or is_response(whole):
        return [(*record, None) for record in records]
    lists = [(name, value) for name, value in whole.items() if isinstance(value, list)]
    is_row = not PAIRING_NAMES.isdisjoint(map(plain_name, whole))
    if len(lists) == 1 and len(tasks) > 1 and not is_row and len(whole) != len(tasks):
        ((name, values),) = lists
        return [(f"{path}, {name} {at}", value, None) for at, value in enumerate(values, start=1)]
    if is_row or any(name == column or claim_of(name) < Claim.UNKNOWN for name in whole):
        return [(*records[0], None)]
    return [(f"{path}, key {key!r}", value, key.strip()) for key, value in whole.items()]


def _from_values(
    path: Path,
    values: list[tuple[str, Any, str | None]],
    tasks: Sequence[Task],
    column: str | None,
) -> list[Entry]:
    databases = {task.db_id for task in tasks}
    rows = [(source, value) for source, value, _ in values if isinstance(value, dict)]
    if column and not rows:
        raise InputError(f"{FLAG}: {path} has no columns; leave the option out")
    is_ours = _is_ours(names_in(rows))
    plain = [row for row in rows if not is_response(row[1]) or _has_own_answer(row[1])]
    if column:
        names = [named_column(path, rows, column)]
    elif is_ours:
        names = [name for name in ("completion", "sql") if name in names_in(rows)] or ["sql"]
    else:
        names = choose_columns(path, plain, tasks) if plain else []
    entries = []
    for source, value, key in values:
        entry = Entry(source, [], _fields(value, key, is_ours=is_ours))
        if is_ours and entry.key("kind") not in (None, "sql") and not entry.key("sql"):
            continue  # a run's set may hold other kinds of task
        try:
            entry.predictions = _answers((source, value), names, databases)
        except FailedRequestError as error:
            entry.failure = str(error)
        if is_ours and entry.key("status") == "too_long":
            entry.predictions = [
                Prediction({"completion": ""}, too_long=entry.key("detail") or "?")
            ]
        entries.append(entry)
    unsaid = [e for e in entries if e.key("error") and e.predictions and not e.predictions[0].text]
    if unsaid := [entry for entry in unsaid if not entry.predictions[0].too_long]:
        log.warning(
            "%s (and %d more): an `error` and no answer count as wrong; after an outage, ask again",
            *(unsaid[0].source, len(unsaid) - 1),
        )
    if not is_ours:
        return entries
    faulty = [entry for entry in entries if entry.key("status") in TASK_FAULTS]
    if unasked := sum(not entry.predictions[0].text for entry in faulty):
        log.warning(
            "%s has no answer to %d tasks that were at fault; if they run now, they count as wrong",
            *(path, unasked),
        )
    return _by_position_if_needed(entries)


def _has_own_answer(response: dict[str, Any]) -> bool:
    """A program may add the query that it took from a response, or the gold."""
    return any(claim_of(name) <= Claim.COMPLETION or plain_name(name) == "sql" for name in response)


def _fields(value: object, key: str | None, *, is_ours: bool) -> Mapping[str, Any]:
    fields = plain_fields(value) if isinstance(value, dict) else {}
    if is_response(value) and not str(fields.get("id")).isdecimal():
        fields.pop("id", None)  # the API's own
    if is_ours and isinstance(fields.get("goldsql"), list):
        fields["goldsql"] = next(iter(fields["goldsql"]), "")
    return fields if key is None else fields | {"questionid": key}


def _answers(
    row: tuple[str, Any], names: list[str], databases: Collection[str]
) -> list[Prediction]:
    source, value = row
    if not isinstance(value, dict):
        # BIRD's files have null or 0 for "no answer".
        return AnswerReader(f"{source}: the answer", databases, is_sql=True).read(value or "")
    name = next((name for name in names if is_filled(value, name)), None)
    if is_response(value) and name in (None, *_OF_A_RESPONSE):
        return AnswerReader(f"{source}: the response", databases, is_sql=False).read(value)
    return answers_in(row, name or names[0], databases)


def _by_position_if_needed(entries: list[Entry]) -> list[Entry]:
    """Tasks may share an `id`, and in our own files `index` tells them apart."""
    places = {(entry.key("id"), entry.key("index")) for entry in entries}
    if len(places) > len({own for own, _ in places}):
        for entry in entries:
            entry.fields = {name: value for name, value in entry.fields.items() if name != "id"}
    return entries
