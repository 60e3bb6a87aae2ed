"""Which column of a record holds which field of a task."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.protocol.options import LABEL_NAMES, is_gap

#: Each field's usual names. The first that a record fills is used: Spider's `sql` is a parse
#: tree that stands beside its `query`.
FIELDS = {
    "question": ("question", "sql_prompt"),
    "prompt": ("prompt", "messages", "conversations", "input_seq"),
    "gold_sql": ("gold_sql", "gt_sql", "query", "sql"),
    "gold_rows": ("gold_rows",),
    "label": (*LABEL_NAMES, "reward_model", "reward_spec"),
    "db_id": ("db_id", "db", "database", "db_name"),
    "db_sql": ("db_sql",),
    "ordered": ("ordered",),
    "evidence": ("evidence", "external_knowledge"),
    "reasoning": ("reasoning", "cot"),
    "difficulty": ("difficulty", "sql_complexity"),
    "split": ("split",),
    "instruction": ("instruction",),
    "input": ("input",),
    "output": ("output",),
    "system": ("system",),
}
GOLD_FIELDS = frozenset({"gold_sql", "gold_rows", "label", "output"})

_MAY_BE_LISTS = ("gold_sql", "evidence", "reasoning", "prompt")
_NOT_A_LETTER = re.compile(r"[\s_\-\ufeff\u200b]+")
_NAMES_SHOWN = 12


def plain_name(name: str) -> str:
    """What `Gold SQL`, `goldSql` and `gold_sql` have in common."""
    if name.isascii() and name.isidentifier():  # Nearly always, and much faster.
        return name.lower().replace("_", "")
    return _NOT_A_LETTER.sub("", unicodedata.normalize("NFKC", name)).casefold()


def list_names(names: Iterable[str]) -> str:
    return ", ".join(str(name)[:40] for name in list(names)[:_NAMES_SHOWN]) or "no fields"


def how_to_map(field: str) -> str:
    return f"name its column with --column {field}=NAME (data.columns in a recipe)"


def as_lists(value: Any) -> Any:
    """pandas reads a list as an array, and a list of lists as an array of arrays."""
    if getattr(value, "ndim", 0):
        return [as_lists(one) for one in value.tolist()]
    return list(value) if isinstance(value, tuple) else value


def is_empty_list(value: object) -> bool:
    """In a column of lists, this is how a task has no query. A table holds it as text."""
    value = as_lists(value)
    return isinstance(value, (str, list)) and value in ("[]", [])


class Columns:
    """The usual names, and the user's own in their place. `mapped` goes from field to column.

    `cure` says how this user can choose a field's column, for messages.
    """

    def __init__(
        self, mapped: Mapping[str, str] | None = None, cure: Callable[[str], str] = how_to_map
    ) -> None:
        self.cure = cure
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
        unused |= {"question"} if self.mapped.keys() & {"instruction", "input", "prompt"} else set()
        unused |= {"instruction", "input"} if self.mapped.keys() & {"question", "prompt"} else set()
        unused |= {"prompt"} if self.mapped.keys() & {"question", "instruction", "input"} else set()
        #: For each name, usual or plain, the fields that it can fill and its rank in each.
        self._uses: dict[str, list[tuple[str, int]]] = {}
        for field, usual in FIELDS.items():
            if field in self.mapped:
                self._uses.setdefault(plain_name(self.mapped[field]), []).append((field, 0))
            elif field not in unused:
                for rank, name in enumerate(usual):
                    if plain_name(name) not in taken:
                        self._uses[name] = self._uses[plain_name(name)] = [(field, rank)]

    def fields_among(self, names: Iterable[str]) -> set[str]:
        return {field for name in names for field, _ in self._uses.get(plain_name(str(name)), ())}

    def check_mapped(self, source: object, names: Iterable[str]) -> None:
        """A misspelt optional column would otherwise be read as empty."""
        names = list(dict.fromkeys(names))
        if absent := sorted(self.mapped.keys() - self.fields_among(names)):
            raise InputError(
                f"{source} has no column {self.mapped[absent[0]]!r} to read {absent[0]} from; "
                f"it has {list_names(names)}"
            )

    def find(self, record: Mapping[str, Any]) -> dict[str, list[str]]:
        """For each field, the filled columns of its best name: several if only spelling differs."""
        found: dict[str, list[str]] = {}
        best: dict[str, int] = {}
        for name, value in record.items():
            uses = self._uses.get(name) or self._uses.get(plain_name(str(name)))
            for field, rank in uses or ():
                chosen = self.mapped.get(field, name)
                if is_gap(value) or (chosen != name and chosen in record):
                    continue
                if field in _MAY_BE_LISTS and is_empty_list(value):
                    continue
                if field not in best or rank < best[field]:
                    best[field], found[field] = rank, [name]
                elif rank == best[field]:
                    found[field].append(name)
        return found

    def value(self, source: str, record: Mapping[str, Any], field: str, names: list[str]) -> Any:
        """What the columns that `find` gave for a field agree on."""
        if len(names) > 1:
            # Of Spider's tree in `sql` and a query in `SQL`, the query is meant.
            names = [name for name in names if not isinstance(record[name], dict)] or names
            if any(as_lists(record[name]) != as_lists(record[names[0]]) for name in names[1:]):
                both = " and ".join(map(repr, names))
                raise InputError(
                    f"{source}: {both:.200} differ, and each could be the {field}; "
                    f"{self.cure(field)}"
                )
        return as_lists(record[names[0]])

    def pick(self, source: str, record: Mapping[str, Any]) -> dict[str, Any]:
        """The record's values by field, without those that are null or empty."""
        found = self.find(record)
        return {field: self.value(source, record, field, found[field]) for field in found}
