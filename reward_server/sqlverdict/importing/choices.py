"""What the user says in place of what the import would decide."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Literal, TypeVar

from sqlverdict.errors import InputError
from sqlverdict.tasks.columns import list_names

_T = TypeVar("_T")

#: What `--type` takes, and the readings that each allows.
TYPES = {
    "text": (),
    "integer": ("point", "comma", "truth"),
    "real": ("point", "comma"),
    "real-point": ("point",),
    "real-comma": ("comma",),
    "date": ("dmy", "mdy"),
    "date-dmy": ("dmy",),
    "date-mdy": ("mdy",),
}


@dataclass(frozen=True)
class Choices:
    """Keys of the mappings are as the user typed them: `TABLE` or `TABLE.COLUMN`."""

    types: Mapping[str, str] = field(default_factory=dict)
    primary_keys: Mapping[str, str] = field(default_factory=dict)
    foreign_keys: Mapping[str, str] = field(default_factory=dict)
    #: By table, or under "" for all. 0 says that there is no header.
    header_lines: Mapping[str, int] = field(default_factory=dict)
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["dmy", "mdy"] | None = None
    delimiter: str | None = None
    encodings: Mapping[str, str] = field(default_factory=dict)
    #: Keep spaces round text, words such as NULL, and rows of totals.
    verbatim: bool = False
    no_quotes: bool = False
    #: More words that stand for a missing number or date.
    missing: frozenset[str] = frozenset()


def for_table(given: Mapping[str, _T], table: str) -> _T | None:
    own = (value for name, value in given.items() if name.lower() == table.lower())
    return next(own, given.get(""))


def named(option: str, given: str, names: Iterable[str]) -> str:
    """The name as the source spells it. SQL ignores letter case, and so do we."""
    known = {name.lower(): name for name in names}
    if (wanted := given.strip().lower()) not in known:
        close = get_close_matches(wanted, known, n=1)
        cure = (
            f"did you mean {known[close[0]]}?"
            if close
            else f"there are {list_names(known.values())}"
        )
        raise InputError(f"{option}: nothing is named {given!r}; {cure}")
    return known[wanted]


def column_named(option: str, given: str, columns: Mapping[str, Iterable[str]]) -> tuple[str, str]:
    """`columns` are by table. A table's name has no dot, but a column's may."""
    table, has_dot, column = given.partition(".")
    if not has_dot:
        raise InputError(f"{option}: write TABLE.COLUMN in place of {given!r}")
    table = named(option, table, columns)
    return table, named(f"{option} {table}", column, columns[table])
