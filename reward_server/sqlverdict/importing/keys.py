"""Primary and foreign keys, proposed from the columns' names and checked against their values."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, Protocol

from sqlverdict.errors import InputError
from sqlverdict.importing.choices import Choices, column_named, named
from sqlverdict.tasks.columns import plain_name

_KEY_WORDS = ("id", "key", "code", "no", "nr", "num", "number", "uuid", "guid", "sku", "编号")
_SUPERIORS = ("manager", "supervisor", "boss", "reportsto")
_STAFF = {"employee", "staff"}
_PEOPLE = {*_STAFF, "person", "user"}
#: Parts that only a firm's own staff play.
_ROLES = {"rep", "representative", "salesperson", "salesman", "clerk", "cashier", "technician"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|编号")
#: Fewer texts than this could be found among another table's keys by chance.
_LEAST_SHARED_TEXTS = 3

#: A table and one of its columns.
Place = tuple[str, str]


class Overlap(NamedTuple):
    distinct: int
    #: Those of them that the other column lacks, and one of these.
    missing: int
    example: object


class Values(Protocol):
    """The loaded rows."""

    def fault_as_key(self, table: str, columns: Sequence[str]) -> str | None: ...
    def overlap(self, child: Place, parent: Place) -> Overlap: ...
    def first_is_in(self, child: Place, parent: Place) -> bool: ...


@dataclass
class Keys:
    primary: dict[str, list[str]] = field(default_factory=dict)
    foreign: dict[Place, Place] = field(default_factory=dict)


def given_keys(
    choices: Choices, names: Mapping[str, Sequence[str]]
) -> tuple[dict[str, list[str]], dict[Place, Place | None]]:
    """The user's keys, with names as the sources spell them. A parent's column may be empty."""
    primary, foreign = {}, dict[Place, Place | None]()
    for given, columns in choices.primary_keys.items():
        table = named("--primary-key", given, names)
        parts = [] if columns.lower() == "none" else columns.split(",")
        primary[table] = [named(f"--primary-key {table}", one, names[table]) for one in parts]
    for given, target in choices.foreign_keys.items():
        child = column_named("--foreign-key", given, names)
        if target.lower() == "none":
            foreign[child] = None
        elif "." in target:
            foreign[child] = column_named("--foreign-key", target, names)
        else:
            foreign[child] = named("--foreign-key", target, names), ""
    return primary, foreign


class KeyFinder:
    """`types` has each table's columns, in order, with their SQL types."""

    def __init__(
        self, types: Mapping[str, Mapping[str, str]], values: Values, note: Callable[[str], None]
    ) -> None:
        self._types, self._values, self._note = types, values, note
        self._keys = Keys()

    def find(self, choices: Choices) -> Keys:
        primary, foreign = given_keys(
            choices, {name: list(one) for name, one in self._types.items()}
        )
        for table in self._types:
            if table not in primary:
                self._keys.primary[table] = self._primary(table)
            elif primary[table] and (fault := self._values.fault_as_key(table, primary[table])):
                raise InputError(
                    f"--primary-key {table}: {fault}; correct the rows, or choose other columns"
                )
            else:
                self._keys.primary[table] = primary[table]
        for table, columns in self._types.items():
            for child in ((table, column) for column in columns):
                parent = (
                    self._given(child, foreign[child]) if child in foreign else self._parent(child)
                )
                if parent:
                    self._keys.foreign[child] = parent
        return self._keys

    def _primary(self, table: str) -> list[str]:
        columns = [name for name, kind in self._types[table].items() if kind in ("INTEGER", "TEXT")]
        stems = _stems(table)
        wanted = [
            name
            for word in _KEY_WORDS
            for stem in ("", *stems)
            for name in (stem + word, word + stem)
        ]
        own = sorted(
            (c for c in columns if plain_name(c) in wanted),
            key=lambda c: wanted.index(plain_name(c)),
        )
        id_like = list(filter(is_id_like, columns))
        others = {stem for other in self._types if other != table for stem in _stems(other)}
        first = [name for name in id_like[:1] if name == next(iter(self._types[table]))]
        # The id of another table may be unique here by chance.
        tries = [[name] for name in own + [c for c in first if _subject(c) not in others]]
        tries += [id_like[:2]] if len(id_like) > 1 and first else []
        faults = []
        for names in tries:
            if not (fault := self._values.fault_as_key(table, names)):
                return names
            faults.append(fault)
        if own:
            self._note(f"{table} has no primary key: {faults[0]}")
        return []

    def _given(self, child: Place, parent: Place | None) -> Place | None:
        if parent is None:
            return None
        option, (table, column) = f"--foreign-key {'.'.join(child)}", parent
        if not column and len(self._keys.primary[table]) != 1:
            raise InputError(
                f"{option}: {table} has no primary key of one column; name TABLE.COLUMN"
            )
        parent = table, column or self._keys.primary[table][0]
        if fault := self._values.fault_as_key(table, parent[1:]):
            raise InputError(f"{option}: in {table}, {fault}; name a column that is unique")
        if (found := self._values.overlap(child, parent)).missing:
            self._note(_lacking(child, parent, found))
        return parent

    def _parents(self, child: Place) -> Iterator[Place]:
        for table, key in self._keys.primary.items():
            if len(key) == 1 and (table, key[0]) != child:
                yield table, key[0]

    def _parent(self, child: Place) -> Place | None:
        table, column = child
        kind, is_key = self._types[table][column], self._keys.primary[table] == [column]
        if kind not in ("INTEGER", "TEXT"):
            return None
        ranked = sorted(
            (rank, one)
            for one in self._parents(child)
            if (rank := self._likeness(child, one, is_key))
        )
        # Only the best name: small numbers would be found in the next best table too.
        for _, parent in (one for one in ranked if one[0] == ranked[-1][0]):
            parent = self._namesake(child, parent)
            found = self._values.overlap(child, parent)
            if found.distinct and not found.missing:
                return parent
            if found.missing and (other := self._types[parent[0]][parent[1]]) != kind:
                self._note(
                    f"{table}.{column} is {kind} and {'.'.join(parent)} is {other}, so it is no "
                    "foreign key; give both one --type"
                )
            elif found.missing:
                self._note(
                    f"{_lacking(child, parent, found)}, so it is no foreign key; "
                    "--foreign-key makes it one"
                )
        if ranked or is_key or not (kind == "TEXT" or is_id_like(column)):
            return None
        alike = (one for one in self._parents(child) if self._types[one[0]][one[1]] == kind)
        overlaps = {
            one: self._values.overlap(child, one)
            for one in alike
            if self._values.first_is_in(child, one)
        }
        fitting = [one for one, found in overlaps.items() if not found.missing]
        if (
            kind == "TEXT"
            and len(fitting) == 1
            and overlaps[fitting[0]].distinct >= _LEAST_SHARED_TEXTS
        ):
            return fitting[0]
        if fitting:
            self._note(
                f"{table}.{column} looks like a foreign key, and its name does not say to what. "
                f"Its values fit {', '.join(name for name, _ in fitting)}; "
                f"give --foreign-key {table}.{column}=TABLE"
            )
        return None

    def _namesake(self, child: Place, parent: Place) -> Place:
        """`customer_no` means the customers' own `customer_no`, even if their key is `id`."""
        table = parent[0]
        for column in self._types[table] if table != child[0] else ():
            is_same = plain_name(column) == plain_name(child[1])
            if is_same and not self._values.fault_as_key(table, [column]):
                return table, column
        return parent

    def _likeness(self, child: Place, parent: Place, is_key: bool) -> int:
        """0 unless the child's name points to the parent. A longer match of names is better."""
        subject, is_own = _subject(child[1]), child[0] == parent[0]
        if subject in _SUPERIORS and not is_key:
            people = {table for table in self._types if _stems(table) & _PEOPLE}
            has_other = bool(people) and child[0] not in people
            if parent[0] in people if has_other else is_own:
                return 1
        if is_own:
            return int(not is_key and subject in {f"parent{s}" for s in ("", *_stems(child[0]))})
        return _shared_name(child, parent, is_key) or int(
            not is_key and self._is_role(child[1], parent[0])
        )

    def _is_role(self, column: str, table: str) -> bool:
        """As `sales_rep_id` is of the only table of staff, unless reps have a table themselves."""
        words = [word.lower() for word in _WORD.findall(column) if word.lower() not in _KEY_WORDS]
        roles = _ROLES & {"".join(words[-1:]), "".join(words[-2:])}
        if not (roles and is_id_like(column)):
            return False
        stems = {name: _stems(name) for name in self._types}
        if any(stem.endswith(tuple(roles)) for one in stems.values() for stem in one):
            return False
        return [name for name, one in stems.items() if one & _STAFF] == [table]


def _shared_name(child: Place, parent: Place, is_key: bool) -> int:
    name, key, stems = plain_name(child[1]), plain_name(parent[1]), _stems(parent[0])
    if is_key and _subject(child[1]) in ("", *_stems(child[0])):
        return 0
    words = list(map(str.lower, _WORD.findall(child[1])))
    endings = {name, *("".join(words[at:]) for at in range(len(words)))}
    names = {stem + word for stem in stems for word in (key, *_KEY_WORDS)}
    names |= {f"id{stem}" for stem in stems} | ({key} - {*_KEY_WORDS[:7]})
    # `customer` may be a key, where `customers` is a count.
    is_singular = name in stems and not name.endswith("s")
    return max(map(len, endings & names), default=0) or len(name) * is_singular


@cache
def _stems(table: str) -> set[str]:
    """The table's name, and what its singular may be, also without a prefix such as `dim_`."""
    names = {
        plain_name(table),
        plain_name(re.sub(r"(?i)^(?:tbl|dim|fact|t|dbo|public)_", "", table)),
    }
    endings = (("ies", "y"), ("es", ""), ("s", ""), ("people", "person"))
    return names | {
        n.removesuffix(old) + new for n in names for old, new in endings if n.endswith(old)
    }


def is_id_like(column: str) -> bool:
    words = [word.lower() for word in _WORD.findall(column)]
    return bool(words) and (words[-1] in _KEY_WORDS or words[0] == "id")


def _subject(column: str) -> str:
    """`customer` for `CustomerId`."""
    name = plain_name(column)
    return next(
        (
            name.removesuffix(w)
            for w in sorted(_KEY_WORDS, key=len, reverse=True)
            if name.endswith(w)
        ),
        name,
    )


def _lacking(child: Place, parent: Place, found: Overlap) -> str:
    return (
        f"{'.'.join(parent)} lacks {found.missing:,} of the {found.distinct:,} values of "
        f"{'.'.join(child)}, such as {found.example!r:.40}"
    )
