"""Which column of a prediction file holds the answers. The whole file decides, never one row."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.protocol.options import is_gap
from sqlverdict.sql.extraction.bare_sql import starts_as_sql
from sqlverdict.tasks.columns import list_names, plain_name
from sqlverdict.tasks.formats.text import fields_of
from sqlverdict.tasks.predictions.answers import (
    AnswerReader,
    FailedRequestError,
    Prediction,
    is_unanswered_chat,
    with_endings,
)
from sqlverdict.tasks.records import Task, is_query

log = logging.getLogger(__name__)

FLAG = "--prediction-column"


class Claim(IntEnum):
    """What a column's name says that it holds, from the surest."""

    PREDICTED_SQL = 0
    COMPLETION = 1
    REPLY = 2
    #: Task files keep their gold under these names too.
    GOLD_OR_ANSWER = 3
    UNKNOWN = 4


_BY_A_MODEL = "pred|predict|predicted|prediction|gen|generated|model|llm|candidate|sampled"
_CLAIMS = {
    Claim.PREDICTED_SQL: re.compile(
        rf"preds?|predictions?|predicted|(?:{_BY_A_MODEL})(?:sqls?|query|queries)"
        rf"|sql(?:{_BY_A_MODEL})s?"
    ),
    Claim.COMPLETION: re.compile("completions?"),
    Claim.REPLY: re.compile(
        r"predicts?|samples|candidates|choices|reply|replies|resps|rollouts|generatedtexts?"
        r"|(?:model|llm|raw)?(?:response|generation)s?|(?:model|llm|raw)(?:output|answer)s?"
    ),
    Claim.GOLD_OR_ANSWER: re.compile("sqls?|query|queries|outputs?|messages|conversations?"),
}
#: Names that say that the column is the gold, the prompt or a remark.
_NO_ANSWER = re.compile(
    r"(?!pred|resp|generated|output)"
    r".*(?:gold|groundtruth|reference|expected|label|target|prompt|toks|schema|error).*"
    r"|gts?|gtsql|rewardmodel|rewardspec|question|evidence|instruction|inputs?|system"
)
#: These have always won over `completion` and `sql`, and users' files rely on it.
_PREFERRED = ("prediction", "predictedsql", "predsql", "pred")
_CHATS = ("messages", "conversation", "conversations")
#: Models do write many golds word for word, but not this many.
_COPIED = 0.9
#: Another program's extraction differs from ours now and then.
_EXTRACTED = 0.8
#: Fewer answers than this may all be the gold by merit.
MANY_GOLDS = 20

Row = tuple[str, Mapping[str, Any]]


def claim_of(name: str) -> Claim:
    plain = plain_name(name)
    return next(
        (claim for claim, names in _CLAIMS.items() if names.fullmatch(plain)), Claim.UNKNOWN
    )


def plain_query(sql: str) -> str:
    return "".join(sql.casefold().split()).rstrip(";")


def _names_sql(plain: str) -> bool:
    return claim_of(plain) is Claim.PREDICTED_SQL or bool(re.search("sql|quer", plain))


def answers_in(row: Row, name: str, databases: Collection[str]) -> list[Prediction]:
    source, record = row
    value, plain = _value(record, name), plain_name(name.rpartition(".")[2])
    if plain in _CHATS and is_unanswered_chat(value):
        value = None
    if plain == "choices" and isinstance(value, list):
        value = {"choices": value} if value and isinstance(value[0], dict) else value
    is_list = plain.endswith("s") and plain not in _CHATS
    reader = AnswerReader(f"{source}: {name}", databases, is_sql=_names_sql(plain), is_list=is_list)
    return with_endings(reader.read(value), fields_of(dict(record)))


def _value(record: Mapping[str, Any], name: str) -> object:
    """`a.b` is the field `b` of the object in `a`."""
    outer, dot, inner = name.partition(".")
    if name not in record and dot and isinstance(record.get(outer), dict):
        return _value(record[outer], inner)
    return record.get(name)


def is_filled(record: Mapping[str, Any], name: str) -> bool:
    return not is_gap(_value(record, name))


class _Column:
    def __init__(self, name: str, rows: Sequence[Row], tasks: Sequence[Task]) -> None:
        self.name, self.claim = name, claim_of(name)
        self.is_preferred = plain_name(name) in _PREFERRED
        self.is_copied = name.partition(".")[0] in tasks[0].record
        self._rows, self._tasks = rows, tasks
        self.filled = {at for at, (_, record) in enumerate(rows) if is_filled(record, name)}

    @cached_property
    def queries(self) -> dict[int, list[str]]:
        """Of the filled rows that can be read."""
        databases = {task.db_id for task in self._tasks}
        found = {}
        for at in self.filled:
            with suppress(InputError):
                answers = answers_in(self._rows[at], self.name, databases)
                found[at] = [one.query() for one in answers]
        return found

    @cached_property
    def holds_queries(self) -> bool:
        queries = (sql for some in self.queries.values() for sql in some)
        return any(starts_as_sql(sql) and is_query(sql) for sql in queries)

    @cached_property
    def _gold_share(self) -> float:
        # A task that is judged by its rows may still carry the query that gave them.
        given = (gold for t in self._tasks for gold in t.golds or [t.record.get(self.name)])
        golds = {plain_query(gold) for gold in given if isinstance(gold, str)} - {""}
        same = sum(golds.issuperset(map(plain_query, some)) for some in self.queries.values())
        return same / max(len(self.queries), 1)

    @property
    def repeats_gold(self) -> bool:
        return self._gold_share >= _COPIED

    @property
    def is_gold(self) -> bool:
        """Whatever its name says."""
        return self._gold_share == 1 and (self.is_copied or len(self.queries) >= MANY_GOLDS)

    def agrees_with(self, other: "_Column") -> bool:
        """Such as a query and the reply, or the candidates, that it was taken from."""
        rows = self.queries.keys() | other.queries.keys()
        pairs = [(self._plain(at), other._plain(at)) for at in rows]
        if self.repeats_gold or other.repeats_gold:  # a good model agrees with it in most rows
            return all(ours == theirs for ours, theirs in pairs)
        # Two columns of queries that differ in a few rows are a first try and a repair.
        are_queries = self.holds_sql_by_name and other.holds_sql_by_name and not self.is_preferred
        share = 1 if are_queries else _EXTRACTED
        return sum(set(ours) <= set(theirs) for ours, theirs in pairs) >= share * len(rows)

    @property
    def holds_sql_by_name(self) -> bool:
        return _names_sql(plain_name(self.name))

    def _plain(self, at: int) -> list[str]:
        return list(map(plain_query, self.queries.get(at, [""])))

    @property
    def is_item_field(self) -> bool:
        """As in the items of `POST /reward`, a file may give some rows one and some another."""
        return self.claim <= Claim.COMPLETION or self.name == "sql"

    @property
    def rank(self) -> tuple[bool, bool, int, bool, bool]:
        is_completion = (
            self.claim is Claim.COMPLETION and self.holds_queries and not self.repeats_gold
        )
        # Of a query and the reply that it came from, the query is what its maker meant.
        is_sql = plain_name(self.name) == "sql"
        claim = Claim.REPLY if is_sql else self.claim
        return not self.is_preferred, not is_completion, claim, not is_sql, self.repeats_gold

    def describe(self) -> str:
        remark = " (which repeats the gold)" if self.repeats_gold else ""
        return f"{self.name!r:.60}{remark if self.filled else ' (which is empty)'}"


def names_in(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for _, record in rows for name in record))


def _nested_names(rows: Sequence[Row]) -> list[str]:
    objects = (one for _, record in rows for one in record.items() if isinstance(one[1], dict))
    return list(dict.fromkeys(f"{name}.{inner}" for name, value in objects for inner in value))


def named_column(path: Path, rows: Sequence[Row], wanted: str) -> str:
    names = names_in(rows)
    if wanted in names or any(is_filled(record, wanted) for _, record in rows):
        return wanted
    if len(alike := [name for name in names if plain_name(name) == plain_name(wanted)]) == 1:
        return alike[0]
    raise InputError(f"{FLAG}: {path} has no column {wanted!r}; it has {list_names(names)}")


def choose_columns(path: Path, rows: Sequence[Row], tasks: Sequence[Task]) -> list[str]:
    """Nearly always one. Several are never filled in the same row."""
    columns = [
        _Column(name, rows, tasks)
        for name in (*names_in(rows), *_nested_names(rows[:1]))
        if not _NO_ANSWER.fullmatch(plain_name(name))
    ]
    known = [one for one in columns if one.claim < Claim.UNKNOWN and not _is_other(one, rows)]
    if not known:
        likely = next((one.name for one in columns if one.holds_queries), "NAME")
        raise InputError(
            f"{rows[0][0]}: expected SQL text, or an object with `sql`, `prediction`, `completion` "
            f"or `response`; it has {list_names(names_in(rows))}; name the answers' column with "
            f"{FLAG} {likely:.60}"
        )
    # A column of nulls is a model that said nothing, unless another holds what it said.
    said = [one for one in known if one.holds_queries and not one.repeats_gold]
    best = min(
        [one for one in known if one.filled or not said],
        key=lambda one: (one.claim > Claim.COMPLETION and not one.holds_queries, one.rank),
    )
    chosen = [best]
    for other in known:
        is_apart = other.filled and all(other.filled.isdisjoint(one.filled) for one in chosen)
        if is_apart and best.filled and best.is_item_field and other.is_item_field:
            chosen.append(other)
    rivals = [
        one
        for one in columns
        if one not in chosen
        and (one in known or (one.claim is Claim.UNKNOWN and not one.is_copied))
        and _is_rival(best, one)
    ]
    if rivals:
        *first, last = (one.describe() for one in (best, *rivals[:5]))
        likely = min((best, *rivals), key=lambda one: (one.repeats_gold, one.claim)).name
        raise InputError(
            f"{path}: the columns {', '.join(first)} and {last} could each be the model's answer; "
            f"say which with {FLAG} NAME, such as {FLAG} {likely:.60}"
        )
    if len(chosen) == 1 and best.claim is Claim.GOLD_OR_ANSWER and best.repeats_gold:
        _doubt_gold(path, best, rows, tasks)
    return [one.name for one in chosen]


def _is_other(column: _Column, rows: Sequence[Row]) -> bool:
    """A usual name for something else: Spider's parse tree, a question, a prompt or a count."""
    if column.is_preferred or not column.filled or column.holds_queries:
        return False
    if column.claim <= Claim.COMPLETION:
        return all(isinstance(_value(rows[at][1], column.name), int) for at in column.filled)
    if column.claim is Claim.REPLY and _has_failed(column.name, rows):
        return False
    could_be = column.claim is Claim.REPLY or plain_name(column.name) in ("sql", "output")
    return not (could_be and column.queries)


def _has_failed(name: str, rows: Sequence[Row]) -> bool:
    try:
        answers_in(rows[0], name, ())
    except InputError as error:
        return isinstance(error, FailedRequestError)
    return False


def _is_rival(best: _Column, other: _Column) -> bool:
    may_be_gold = best.claim in (Claim.COMPLETION, Claim.GOLD_OR_ANSWER) and best.repeats_gold
    if other.claim is Claim.UNKNOWN and not may_be_gold:
        return False
    if not other.filled and best.claim is Claim.GOLD_OR_ANSWER and other.claim <= Claim.REPLY:
        return may_be_gold or best.name != "sql" or other.claim is Claim.PREDICTED_SQL
    if not other.holds_queries:
        return may_be_gold and other.claim <= Claim.GOLD_OR_ANSWER
    if not may_be_gold and (best.claim <= Claim.COMPLETION or plain_name(best.name) == "sql"):
        # Trainers keep the gold in `completion`.
        is_named_as_gold = other.claim in (Claim.COMPLETION, Claim.GOLD_OR_ANSWER)
        wins_by_name = best.is_preferred or best.claim is Claim.COMPLETION
        if other.is_gold or (is_named_as_gold and (wins_by_name or other.repeats_gold)):
            return False
    return not best.agrees_with(other)


def _doubt_gold(path: Path, column: _Column, rows: Sequence[Row], tasks: Sequence[Task]) -> None:
    has_questions = any(task.question for task in tasks)
    if has_questions and [record for _, record in rows] == [task.record for task in tasks]:
        raise InputError(
            f"{path} is the task file again, and its {column.name!r} is the gold; give the model's "
            f"answers, or check the gold against itself with {FLAG} {column.name}"
        )
    log.warning(
        "%s: the column %r repeats the gold word for word, so it may not be a model's answer. The "
        "file has %s; %s NAME chooses one",
        *(path, column.name, list_names(names_in(rows)), FLAG),
    )
