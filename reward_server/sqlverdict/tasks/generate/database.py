"""A database as the generator sees it: tables with a sample of their rows, and how they join.

It is read through a Scorer, so within the sandbox's limits and from a server as well.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from sqlverdict import protocol
from sqlverdict.client.scorer import Scorer
from sqlverdict.errors import InputError
from sqlverdict.protocol import Cell
from sqlverdict.tasks.generate.columns import (
    LONGEST_VALUE,
    Column,
    Role,
    column_phrases,
    is_quotable,
    is_secret,
    role_of,
)
from sqlverdict.tasks.generate.english import plural, singular, words_of
from sqlverdict.tasks.prompts import spell_name
from sqlverdict.tasks.prompts.joins import Joins

_SAMPLED_ROWS = 1000
_MOST_COLUMNS = 100
_MOST_KEYS = 3
_PROBED_VALUES = 200
# Beyond this many from one table, further paths add no variety.
_MOST_PATHS = 60
_OF_PEOPLE = {"age", "sex", "gender", "first name", "last name", "nationality", "email"}
_PREFIXES = ("tbl", "dim", "fact", "fct", "ref", "stg", "t", "v", "vw")


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    noun: str
    rows: int
    #: Without those that point at another table.
    columns: list[Column]
    key: Column | None
    #: Its name is no noun, such as `has_pet`, or it holds nothing but keys.
    is_bridge: bool
    #: Every column is known and may be shown, so `SELECT *` is safe.
    is_open: bool
    #: The names of columns that no other table has.
    own_names: frozenset[str]

    @property
    def nouns(self) -> str:
        return plural(self.noun)

    @property
    def label(self) -> Column | None:
        """The column that people know a row by."""
        named = [
            one
            for one in self.having(Role.NAME, Role.CATEGORY)
            if one.is_text and (one.role is Role.NAME or one.words[-1] in ("name", "title"))
        ]
        return min(named, key=lambda one: (one.name_rank, one.has_nulls), default=None)

    @property
    def is_people(self) -> bool:
        return any(not _OF_PEOPLE.isdisjoint(column.phrases) for column in self.columns)

    def having(self, *roles: Role) -> list[Column]:
        return [column for column in self.columns if column.role in roles and column.values]


@dataclass(frozen=True, eq=False)
class Step:
    """Along one foreign key, from `start` to `end`."""

    start: Table
    end: Table
    #: A column of each.
    pairs: tuple[tuple[str, str], ...]
    #: Towards the table that the key points at, so that a row meets at most one.
    is_up: bool
    #: What the key calls that table, where two keys point at it, as in "home team".
    role: str | None
    #: Every row of `start` meets a row of `end`.
    is_total: bool
    #: The key's own column has NULLs.
    has_nulls: bool

    @property
    def on(self) -> str:
        start, end = spell_name(self.start.name), spell_name(self.end.name)
        return " AND ".join(
            f"{start}.{spell_name(one)} = {end}.{spell_name(other)}" for one, other in self.pairs
        )


Path = tuple[Step, ...]


class Database:
    """Secrets, the columns that `exclude` names and any with a blank name are not in its schema."""

    def __init__(self, scorer: Scorer, db_id: str, exclude: Collection[str] = ()) -> None:
        self.db_id, self._scorer = db_id, scorer
        self._excluded = {name.lower() for name in exclude}
        self.schema = scorer.schema(db_id)
        if self.schema.dialect != "sqlite":
            raise InputError(
                f"{db_id} is not a SQLite database, and tasks are generated only for those; "
                "choose others with --db-id"
            )
        self._widths = {table.name: len(table.columns) for table in self.schema.tables}
        for table in self.schema.tables:
            table.columns = [one for one in table.columns if not self.withholds(one.name)]
        keys = list(_foreign_keys(self.schema.tables))
        self._steps: defaultdict[Table, list[Step]] = defaultdict(list)
        self._uses = Counter(c.name.lower() for table in self.schema.tables for c in table.columns)
        self.values = cache(self._values)
        self.paths = cache(self._paths)
        self._referenced = {(k.table.lower(), c.lower()) for _, k, _ in keys for c in k.references}
        self._nouns = {_noun(table.name) for table in self.schema.tables}
        keys = [key for key in keys if self._holds(*key)]
        read = (
            self._table(
                table, {c.lower() for child, key, _ in keys if child is table for c in key.columns}
            )
            for table in self.schema.tables
            if table.kind != "virtual" and table.name.strip()
        )
        self.tables = [table for table in read if table]
        self._link([(child, key) for child, key, _ in keys])
        #: What a question can be about.
        self.subjects = [table for table in self.tables if not table.is_bridge] or self.tables

    @cached_property
    def places(self) -> set[str]:
        """The sampled cities, countries and the like, casefolded."""
        columns = (column for table in self.tables for column in table.columns if column.is_place)
        return {str(value).casefold() for column in columns for value in column.values}

    def withholds(self, column: str) -> bool:
        return not column.strip() or is_secret(column) or column.lower() in self._excluded

    def sole_key(self, one: tuple[str, str], other: tuple[str, str]) -> Step | None:
        """From the child, if these columns of these tables are the only key between them."""
        ends = {(table.lower(), column.lower()) for table, column in (one, other)}
        for step in (step for steps in self._steps.values() for step in steps):
            if step.is_up and not step.role and len(step.pairs) == 1:
                names = (step.start.name, step.end.name), step.pairs[0]
                if ends == {(t.lower(), c.lower()) for t, c in zip(*names, strict=True)}:
                    return step
        return None

    def _rows(self, sql: str, most: int) -> list[list[Cell]]:
        """Empty if the query fails."""
        return self._scorer.execute(self.db_id, sql, most, max_cell_chars=LONGEST_VALUE + 2).rows

    def _values(self, sql: str) -> list[Cell]:
        """The different values of a query's first column that a question can quote."""
        found = (row[0] for row in self._rows(sql, _PROBED_VALUES))
        return list(dict.fromkeys(filter(is_quotable, found)))

    def _table(self, table: protocol.Table, foreign: set[str]) -> Table | None:
        source = f"FROM {spell_name(table.name)}"
        counted = self._rows(f"SELECT count(*) {source}", 1)
        if not counted or not (count := int(counted[0][0] or 0)):
            return None
        own = [c for c in table.columns if c.name.lower() not in foreign][:_MOST_COLUMNS]
        rows = self._sample([column.name for column in own], source, count) if own else []
        words, noun = words_of(table.name), _noun(table.name)
        primary = [column.name for column in table.columns if column.primary_key]
        columns = []
        for column, cells in zip(own, zip(*rows, strict=True), strict=False):
            if all(cell is None for cell in cells):
                continue
            phrases = column_phrases(column.name, noun, [other.name for other in own])
            is_key = (
                column.primary_key or (table.name.lower(), column.name.lower()) in self._referenced
            )
            # A number in a column `store` is a store's.
            role = role_of(phrases[-1], cells, is_key or phrases[-1] in self._nouns)
            values = list(dict.fromkeys(filter(is_quotable, cells)))
            has_nulls, is_unique = None in cells, len(set(cells)) == len(cells)
            if len(cells) < count and not has_nulls:  # The sample proves neither.
                name = spell_name(column.name)
                distinct = f"count(DISTINCT {name})" if is_unique else "0"
                counts = self._rows(f"SELECT count({name}), {distinct} {source}", 1) or [[0, 0]]
                has_nulls, is_unique = counts[0][0] != count, counts[0][1] == count
            columns.append(
                Column(table.name, column.name, role, phrases, cells, values, has_nulls, is_unique)
            )
        key = next((column for column in columns if primary == [column.name]), None)
        is_verb = words[0] in ("has", "is") or not {"in", "to", "by"}.isdisjoint(words[1:-1])
        is_bridge = len(foreign) > 1 and (is_verb or all(c.role is Role.ID for c in columns))
        is_open = len(columns) + len(foreign) == self._widths[table.name]
        own_names = frozenset(c.name for c in own if self._uses[c.name.lower()] == 1)
        return Table(table.name, noun, count, columns, key, is_bridge, is_open, own_names)

    def _sample(self, names: Sequence[str], source: str, count: int) -> list[list[Cell]]:
        """Rows from all over a large table, the same ones each time. A blob reads as NULL."""
        cells = ", ".join(
            f"iif(typeof({name}) = 'blob', NULL, {name})" for name in map(spell_name, names)
        )
        spread = (
            f"WHERE abs(rowid % 1000003 * 618041 % 1000003) <= {1000003 * _SAMPLED_ROWS // count}"
        )
        for where in (spread, "") if count > _SAMPLED_ROWS else ("",):  # A view has no rowid.
            if rows := self._rows(f"SELECT {cells} {source} {where}", _SAMPLED_ROWS):
                return rows
        return []

    def _holds(self, child: protocol.Table, key: protocol.ForeignKey, is_declared: bool) -> bool:
        """A join on a key that repeats would multiply rows, and a guess must fit the data."""
        parent, references = spell_name(key.table), ", ".join(map(spell_name, key.references))
        repeated = f"SELECT 1 FROM {parent} GROUP BY {references} HAVING count(*) > 1"
        if self._rows(f"SELECT NOT EXISTS ({repeated})", 1) != [[1]]:
            return False
        own = ", ".join(map(spell_name, key.columns))
        found = f"SELECT avg(({own}) IN (SELECT {references} FROM {parent})) > 0.9"
        return is_declared or self._rows(f"{found} FROM {spell_name(child.name)}", 1) == [[1]]

    def _link(self, keys: list[tuple[protocol.Table, protocol.ForeignKey]]) -> None:
        tables = {table.name.lower(): table for table in self.tables}
        ends = [(child.name.lower(), key.table.lower()) for child, key in keys]
        for (_, key), names in zip(keys, ends, strict=True):
            child, parent = (tables.get(name) for name in names)
            if not child or not parent or child is parent:
                continue
            role = None
            if ends.count(names) > 1 or names[::-1] in ends:
                words = [w for w in words_of(key.columns[0]) if w not in ("id", "code", "key")]
                role = " ".join(words) or parent.noun
            source = f"FROM {spell_name(child.name)}"
            own, others = (", ".join(map(spell_name, c)) for c in (key.columns, key.references))
            nulls = f"SELECT EXISTS (SELECT 1 {source} WHERE {spell_name(key.columns[0])} ISNULL)"
            has_nulls = self._rows(nulls, 1) != [[0]]
            used = f"SELECT min(coalesce(({others}) IN (SELECT {own} {source}), 0))"
            is_total = self._rows(f"{used} FROM {spell_name(parent.name)}", 1) == [[1]]
            up = tuple(zip(key.columns, key.references, strict=True))
            down = tuple((other, one) for one, other in up)
            self._steps[child].append(Step(child, parent, up, True, role, not has_nulls, has_nulls))
            self._steps[parent].append(Step(parent, child, down, False, role, is_total, has_nulls))

    def _paths(self, start: Table) -> list[Path]:
        """To each table, the one shortest way along up to three keys.

        Where there are two, a question could mean either.
        """
        found: list[Path] = [(step,) for step in self._steps[start] if step.role and step.is_up]
        reached = {start}
        level: list[Path] = [()]
        for _ in range(_MOST_KEYS):
            ways: defaultdict[Table, list[Path]] = defaultdict(list)
            for path in level:
                for step in self._steps[path[-1].end if path else start]:
                    if step.end not in reached and (not path or _follows(path[-1], step)):
                        ways[step.end].append((*path, step))
            reached.update(ways)
            level = [some[0] for some in ways.values() if len(some) == 1 and not some[0][-1].role]
            found += level
        return [path for path in found if not path[-1].end.is_bridge or len(path) == 1][
            :_MOST_PATHS
        ]


def _noun(table: str) -> str:
    words = words_of(table)
    return singular(" ".join(words[words[0] in _PREFIXES and len(words) > 1 :]))


def _follows(last: Step, step: Step) -> bool:
    """Nobody asks for rows that merely share a parent, or a child that has a name of its own."""
    if last.is_up == step.is_up:
        return True
    return step.is_up and (last.end.is_bridge or not last.end.label)


def _foreign_keys(
    tables: Sequence[protocol.Table],
) -> Iterator[tuple[protocol.Table, protocol.ForeignKey, bool]]:
    """Those that are declared, and those that names suggest, which are marked False."""
    joins = Joins(tables)
    for at, table in enumerate(tables):
        declared = {name.lower() for key in table.foreign_keys for name in key.columns}
        for key in {repr(key): key for key in table.foreign_keys}.values():
            if len(key.columns) == len(key.references):
                yield table, key, True
        for own, (other, position) in joins.guessed[at]:
            column, parent = table.columns[own[1]], tables[other]
            if column.name.lower() not in declared:
                references = [parent.columns[position].name]
                key = protocol.ForeignKey(
                    columns=[column.name], table=parent.name, references=references
                )
                yield table, key, False
