"""Answers in the files that BIRD's and Spider's own evaluators read.

Both pair answers with tasks by their order, and run whatever they are given, with no sandbox.
"""

import json
import logging
import re
from collections.abc import Iterable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any

from sqlverdict.answer import QueryError
from sqlverdict.errors import InputError
from sqlverdict.evaluation.records import outcomes
from sqlverdict.sql.extraction.extract import extract_sql
from sqlverdict.sql.statement import QUOTED, single_query, without_comments
from sqlverdict.tasks.files import write_file
from sqlverdict.verdict import TASK_FAULTS, Status

log = logging.getLogger(__name__)

#: It fails on any database. An empty query would return no rows, as some golds do.
NO_ANSWER = "SELECT no_answer"
_BIRD_SEPARATOR = "\t----- bird -----\t"
_BREAK = re.compile(r"[\t\n\r]")
_QUOTED_OR_SPACE = re.compile(rf"((?>'[^']*+')++|{QUOTED})|[ \t\n\r\f]+")


class SubmissionFormat(StrEnum):
    BIRD = "bird"
    SPIDER = "spider"


def write_submission(
    path: Path,
    records: Iterable[Mapping[str, Any]],
    format: SubmissionFormat | str | None = None,  # noqa: A002
) -> None:
    """One query for each task: with samples, the vote's winner. By default `.json` is BIRD's."""
    answers = [
        next((one for one in task.samples if one.get("voted")), task.samples[0])
        for task in outcomes(sorted(records, key=lambda one: one["index"]))
    ]
    if gaps := [at for at, one in enumerate(answers) if one["index"] != at]:
        raise InputError(f"{path} is not written: task {gaps[0]} has no answer yet; answer all")
    queries = list(map(_query, answers))
    if missing := queries.count(NO_ANSWER):
        log.warning("%s: %d answers that are not one query stand as %r", path, missing, NO_ANSWER)
    by_suffix = SubmissionFormat.BIRD if path.suffix.lower() == ".json" else SubmissionFormat.SPIDER
    if SubmissionFormat(format or by_suffix) is SubmissionFormat.BIRD:
        text = _bird_text(answers, queries)
    else:
        text = "".join(f"{on_one_line(sql)}\n" for sql in queries)
    write_file(path, text.encode())


def _query(record: Mapping[str, Any]) -> str:
    sql = record.get("sql")
    if sql is None and record["status"] in TASK_FAULTS:  # a test set has no gold to judge by
        sql = extract_sql(record.get("completion"))
    try:
        return NO_ANSWER if record["status"] == Status.REJECTED else single_query(sql or "").strip()
    except QueryError:
        return NO_ANSWER


def _bird_text(answers: list[Mapping[str, Any]], queries: list[str]) -> str:
    keys = [str(at) for at in range(len(answers))]
    # The evaluator ignores keys, but `score` would take these positions for the tasks' ids.
    if set(ids := [str(one.get("id")) for one in answers]) == set(keys):
        keys = ids
    entries = {
        key: f"{on_one_line(sql) if _BIRD_SEPARATOR in sql else sql}{_BIRD_SEPARATOR}{one['db_id']}"
        for key, sql, one in zip(keys, queries, answers, strict=True)
    }
    # In ASCII, since the evaluator opens it in the locale's encoding.
    return json.dumps(entries, indent=4) + "\n"


def on_one_line(sql: str) -> str:
    """The same query with no tab, line break or comment."""
    return _QUOTED_OR_SPACE.sub(_unbroken, without_comments(sql)).strip()


def _unbroken(found: re.Match[str]) -> str:
    quoted = found[1] or " "
    if not _BREAK.search(quoted):
        return quoted
    if quoted.startswith("'"):
        spelt = _BREAK.sub(lambda mark: f"' || char({ord(mark[0])}) || '", quoted)
        return f"({spelt})"
    log.warning("the name %.60r cannot stand on one line, and is written with spaces", quoted)
    return _BREAK.sub(" ", quoted)
