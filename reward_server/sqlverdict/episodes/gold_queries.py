"""What a gold query suggests for a transcript: probes that find its values, and likely mistakes.

A probe is made from the question's own words, since the model has nothing else to go by.
"""

import random
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from sqlverdict.protocol import DatabaseSchema, Table
from sqlverdict.sql.marks import quoted_exactly
from sqlverdict.sql.statement import POSTGRES
from sqlverdict.tasks.prompts.schema_text import spell_name, spell_table

# Chinese and Japanese put no space between words, so each such character is taken alone.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")
_LEAST_STEM = 4
_MOST_KEYWORDS = 4


class Value(NamedTuple):
    """A text that the gold compares a column with."""

    table: str
    column: str
    text: str
    #: Where its literal stands in the gold.
    span: tuple[int, int]

    @property
    def place(self) -> tuple[str, str]:
        return self.table, self.column


class Lookup(NamedTuple):
    sql: str
    #: What it is meant to show.
    value: str


class GoldQuery:
    """One that cannot be parsed suggests nothing."""

    def __init__(self, sql: str, schema: DatabaseSchema, question: str) -> None:
        self._sql, self._question = sql, question
        self._dialect = schema.dialect
        self._tables = {table.name.lower(): table for table in schema.tables}
        if schema.dialect == POSTGRES:  # where a name may begin with its schema's
            bare = {name.rpartition(".")[2].strip('"'): one for name, one in self._tables.items()}
            self._tables = bare | self._tables
        self._tree: exp.Expr = exp.Select()
        with suppress(SqlglotError, RecursionError):
            self._tree = sqlglot.parse_one(sql, read=schema.dialect)
        self.values = sorted(self._compared(), key=lambda value: value.span)

    def lookups(self, value: Value) -> list[Lookup]:
        """By each of the question's words that the value has, and then the whole column."""
        column = spell_name(value.column, self._dialect)
        listing = f"SELECT DISTINCT {column} FROM {spell_table(value.table, self._dialect)}"
        like = "ILIKE" if self._dialect == POSTGRES else "LIKE"
        words = sorted(
            dict.fromkeys(word for word, _ in self._shared(value)), key=len, reverse=True
        )
        searches = [
            f"{listing} WHERE {column} {like} '%{word}%'" for word in words[:_MOST_KEYWORDS]
        ]
        return [Lookup(sql, value.text) for sql in (*searches, listing)]

    def mistakes(self, draw: random.Random) -> list[str]:
        """The gold with its values spelt as in the question, and also with one wrong name.

        No mistake holds a value that only a lookup could have told the model.
        """
        guesses = {value.span: self._guess(value) for value in self.values}
        if None in guesses.values():
            return []
        spelt = {span: quoted_exactly(guess or "") for span, guess in guesses.items()}
        names = list(self._wrong_names())
        found = [
            self._with(spelt | {span: name}) for span, name in draw.sample(names, len(names))[:2]
        ]
        if any(guesses[value.span] != value.text for value in self.values):
            found.insert(draw.randrange(2), self._with(spelt))
        return found

    def _compared(self) -> Iterator[Value]:
        for test in self._tree.find_all(exp.EQ, exp.NEQ, exp.In):
            others = test.expressions if isinstance(test, exp.In) else [test.expression]
            pairs = [(test.this, other) for other in others]
            for column, literal in (*pairs, *(pair[::-1] for pair in pairs)):
                text, span = self._text_of(literal), _span(literal)
                found = isinstance(column, exp.Column) and self._owner(column)
                # Dates and numbers are written by rule, and are no use to look up.
                if found and span and text and any(map(str.isalpha, text)):
                    yield Value(found[0].name, found[1], text, span)

    def _text_of(self, node: exp.Expr) -> str | None:
        """SQLite takes a word in double quotes for text, if no column has that name."""
        if isinstance(node, exp.Literal) and node.is_string:
            return node.name
        is_quoted = isinstance(node, exp.Column) and not node.table and node.this.args.get("quoted")
        return node.name if is_quoted and not self._owner(node) else None  # type: ignore[arg-type]

    def _owner(self, column: exp.Column) -> tuple[Table, str] | None:
        """The table, and the column's name as the schema has it. The nearest SELECT comes first."""
        select = column.find_ancestor(exp.Select)
        while select:
            for source in select.find_all(exp.Table):
                is_named = column.table.lower() in ("", source.alias_or_name.lower())
                table = self._tables.get(source.name.lower())
                if table and is_named and source.find_ancestor(exp.Select) is select:
                    for one in table.columns:
                        if one.name.lower() == column.name.lower():
                            return table, one.name
            select = select.find_ancestor(exp.Select)
        return None

    def _shared(self, value: Value) -> Iterator[tuple[str, re.Match[str]]]:
        """The question's words that the value has too, whole or up to their endings."""
        own = [word.casefold() for word in _WORD.findall(value.text)]
        for found in _WORD.finditer(self._question):
            word = found[0].casefold()
            if word in own:
                if len(word) > 1 or not word.isascii():
                    yield found[0], found
            elif stem := max((_shared_start(word, other) for other in own), default=0):
                yield found[0][:stem], found

    def _guess(self, value: Value) -> str | None:
        """What a model would write that had only the question to go by."""
        if value.text in self._question:
            return value.text
        runs: list[list[int]] = []
        for _, word in self._shared(value):
            if runs and len(self._question[runs[-1][1] : word.start()]) <= 1:
                runs[-1][1] = word.end()
            else:
                runs.append(list(word.span()))
        return max((self._question[start:end] for start, end in runs), key=len, default=None)

    def _wrong_names(self) -> Iterator[tuple[tuple[int, int], str]]:
        """A table in the wrong number, or a column with or without its table's name in front."""
        for source in self._tree.find_all(exp.Table):
            if source.name.lower() in self._tables and (span := _span(source)):
                yield span, spell_name(_other_number(source.name))
        for column in self._tree.find_all(exp.Column):
            if (found := self._owner(column)) and (span := _span(column)):
                prefix, name = found[0].name.lower().removesuffix("s") + "_", found[1]
                has_prefix = name.lower().startswith(prefix) and len(name) > len(prefix)
                yield span, spell_name(name[len(prefix) :] if has_prefix else prefix + name)

    def _with(self, changes: dict[tuple[int, int], str]) -> str:
        """The rest keeps the gold's own layout."""
        sql = self._sql
        for (start, end), text in sorted(changes.items(), reverse=True):
            sql = sql[:start] + text + sql[end:]
        return sql


def _span(node: exp.Expr) -> tuple[int, int] | None:
    word = node.this if isinstance(node, exp.Column | exp.Table) else node
    meta = word.meta if isinstance(word, exp.Expr) else {}
    return (meta["start"], meta["end"] + 1) if "start" in meta else None


def _shared_start(word: str, other: str) -> int:
    """How much of `word` to search for, if the two differ only in their endings."""
    length = next((at for at, (a, b) in enumerate(zip(word, other, strict=False)) if a != b), None)
    length = min(len(word), len(other)) if length is None else length
    return length if length >= max(_LEAST_STEM, min(len(word), len(other)) - 2) else 0


def _other_number(name: str) -> str:
    return name[:-1] if name.lower().endswith("s") and len(name) > 1 else f"{name}s"
