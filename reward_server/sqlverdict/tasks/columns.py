"""Which column of a user's file holds which field of a task."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from sqlverdict.errors import InputError

#: Each field's usual names. The first that a record fills is used: Spider's `sql` is a parse
#: tree that stands beside its `query`.
FIELDS = {
    "question": ("question",),
    "gold_sql": ("gold_sql", "query", "sql"),
    "gold_rows": ("gold_rows",),
    "db_id": ("db_id", "db", "database", "db_name"),
    "ordered": ("ordered",),
    "evidence": ("evidence",),
    "difficulty": ("difficulty",),
    "split": ("split",),
    "instruction": ("instruction",),
    "input": ("input",),
    "output": ("output",),
    "system": ("system",),
}
GOLD_FIELDS = frozenset({"gold_sql", "gold_rows", "output"})

_NOT_A_LETTER = re.compile(r"[\s_\-\ufeff\u200b]+")
_NAMES_SHOWN = 12


def plain_name(name: str) -> str:
    """What `Gold SQL`, `goldSql` and `gold_sql` have in common."""
    return _NOT_A_LETTER.sub("", unicodedata.normalize("NFKC", name)).casefold()


def list_names(names: Iterable[str]) -> str:
    return ", ".join(name[:40] for name in list(names)[:_NAMES_SHOWN]) or "no fields"


def what_it_has(record: Iterable[str]) -> str:
    return f"the record has {list_names(record)}"


def how_to_map(field: str) -> str:
    return f"name its column with --column {field}=NAME (data.columns in a recipe)"


class Columns:
    """The usual names, and the user's own in their place. `mapped` goes from field to column."""

    def __init__(self, mapped: Mapping[str, str] | None = None) -> None:
        field_of = {plain_name(name): field for field, names in FIELDS.items() for name in names}
        self.mapped: dict[str, str] = {}
        for field, column in (mapped or {}).items():
            if plain_name(field) not in field_of:
                raise InputError(
                    f"cannot map {field}={column}: the left side is one of {', '.join(FIELDS)}, "
                    "and the right side is the file's column"
                )
            self.mapped[field_of[plain_name(field)]] = column
        # A column that the user gave to one field no longer stands for another.
        taken = set(map(plain_name, self.mapped.values()))
        # Nor is another way to give the same thing preferred to the one that the user chose.
        unused = set(GOLD_FIELDS if self.mapped.keys() & GOLD_FIELDS else ())
        unused |= {"question"} if self.mapped.keys() & {"instruction", "input"} else set()
        unused |= {"instruction", "input"} if "question" in self.mapped else set()
        self._names = {
            field: [name for name in map(plain_name, names) if name not in taken]
            for field, names in FIELDS.items()
            if field not in unused
        } | {field: [plain_name(column)] for field, column in self.mapped.items()}

    def fields_among(self, names: Iterable[str]) -> set[str]:
        present = set(map(plain_name, names))
        return {field for field, usual in self._names.items() if not present.isdisjoint(usual)}

    def check_mapped(self, source: object, names: Iterable[str]) -> None:
        """A misspelt optional column would otherwise be read as empty."""
        names = list(dict.fromkeys(names))
        if absent := sorted(self.mapped.keys() - self.fields_among(names)):
            raise InputError(
                f"{source} has no column {self.mapped[absent[0]]!r} to read {absent[0]} from; "
                f"it has {list_names(names)}"
            )

    def pick(self, source: str, record: Mapping[str, Any]) -> dict[str, Any]:
        """The record's values by field, without those that are null."""
        by_name: dict[str, list[str]] = {}
        for name, value in record.items():
            if value is not None and not (isinstance(value, float) and math.isnan(value)):
                by_name.setdefault(plain_name(name), []).append(name)
        picked = {}
        for field, usual in self._names.items():
            present = [by_name[name] for name in usual if name in by_name]
            filled = ([name for name in names if record[name] != ""] for names in present)
            names = next(filter(None, filled), present[0] if present else [])
            if self.mapped.get(field) in names:
                names = [self.mapped[field]]
            # Of Spider's tree in `sql` and a query in `SQL`, the query is meant.
            names = [name for name in names if not isinstance(record[name], dict)] or names
            if any(record[name] != record[names[0]] for name in names[1:]):
                raise InputError(
                    f"{source}: {' and '.join(map(repr, names))} differ, and each could be the "
                    f"{field}; {how_to_map(field)}"
                )
            if names:
                picked[field] = record[names[0]]
        return picked
