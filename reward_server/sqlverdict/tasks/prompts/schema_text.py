"""A schema, or a part of one, as a prompt shows it."""

import re
from collections.abc import Collection, Iterable, Mapping

from sqlverdict.engines.sqlite.connection import KEYWORDS
from sqlverdict.protocol import Cell, Column, DatabaseSchema, ForeignKey, Table
from sqlverdict.protocol.values import Value
from sqlverdict.sql import postgres
from sqlverdict.sql.marks import quoted
from sqlverdict.sql.statement import POSTGRES, SQLITE
from sqlverdict.tasks.formats.benchmarks import Descriptions, description_key
from sqlverdict.tasks.prompts.settings import PromptSettings

#: The position of a table in its schema, and of a column in that table.
Place = tuple[int, int]

_PLAIN_NAME = re.compile(r"[^\W\d]\w*")
# What a literal on one line cannot say: the server's marks for a cut and for a stray byte, line
# breaks, and all from a NUL on, where LIKE stops reading.
_GAP = re.compile(r"(?:\A…|…\Z|[\ufffd\n-\r\x1c-\x1e\x85\u2028\u2029]|\x00.*)+", re.DOTALL)
_TYPE = re.compile(r"([^()]*?)\s*(?:\(\s*[+-]?\d+\s*(?:,\s*[+-]?\d+\s*)?\))?")


class SchemaText:
    def __init__(
        self,
        schema: DatabaseSchema,
        settings: PromptSettings,
        descriptions: Descriptions | None = None,
    ) -> None:
        self.tables, self.style = schema.tables, settings.schema_style
        self.dialect = dialect = schema.dialect
        #: What the comments say, for the columns that have any.
        self.descriptions: dict[Place, str] = {}
        self.samples: dict[Place, str] = {}
        for at, table in enumerate(self.tables):
            for position, column in enumerate(table.columns):
                if meaning := (descriptions or {}).get(description_key(table.name, column.name)):
                    self.descriptions[at, position] = meaning
                if samples := column.samples[: settings.sample_values]:
                    self.samples[at, position] = ", ".join(map(spell_value, samples))
        self._statements = [_describe_table(table, self.style, dialect) for table in self.tables]
        self.bare = "\n".join(self._statements)
        self.whole = self.with_comments(self.descriptions, self.samples)

    def with_comments(self, described: Iterable[Place], sampled: Iterable[Place]) -> str:
        """Every table, with only these columns' descriptions and sample values."""
        comments = [(place, 0, self.descriptions[place]) for place in described]
        comments += [(place, 1, self.samples[place]) for place in sampled]
        blocks = [[statement] for statement in self._statements]
        for (at, position), _, text in sorted(comments):
            name = spell_name(self.tables[at].columns[position].name, self.dialect)
            blocks[at].append(f"-- {name}: {text}")
        return "\n".join(map("\n".join, blocks))

    def part(self, kept: Mapping[int, Collection[int]]) -> str:
        """Only these columns of these tables. No key points at what is not shown."""
        shown = {
            self.tables[at].name.lower(): {self.tables[at].columns[c].name.lower() for c in columns}
            for at, columns in kept.items()
        }
        lines = []
        for at in sorted(kept):
            table = self.tables[at]
            columns = [table.columns[position] for position in sorted(kept[at])]
            keys = [key for key in table.foreign_keys if _is_shown(key, table, shown)]
            table = table.model_copy(update={"columns": columns, "foreign_keys": keys})
            is_ddl = self.style == "ddl" and table.kind == "table"
            lines.append(
                _create_table(table, self.dialect)
                if is_ddl
                else _describe_table(table, self.style, self.dialect)
            )
        return "\n".join(lines)


def describe_schema(
    schema: DatabaseSchema, settings: PromptSettings, descriptions: Descriptions | None = None
) -> str:
    return SchemaText(schema, settings, descriptions).whole


def describe_values(values: Iterable[Value], dialect: str = SQLITE) -> str:
    """As the conditions that a query would have, or nothing."""
    conditions = "; ".join(_condition(value, dialect) for value in values)
    return conditions and f"Values: {conditions}\n"


def _condition(found: Value, dialect: str) -> str:
    """A pattern where the value cannot be shown exactly, since `=` would then match nothing."""
    pattern, gaps = _GAP.subn("%", found.value)
    column = f"{spell_table(found.table, dialect)}.{spell_name(found.column, dialect)}"
    return f"{column} {'LIKE' if gaps else '='} {spell_value(pattern)}"


def _is_shown(key: ForeignKey, table: Table, shown: Mapping[str, set[str]]) -> bool:
    return all(
        name.lower() in shown and shown[name.lower()].issuperset(map(str.lower, columns))
        for name, columns in ((key.table, key.references), (table.name, key.columns))
    )


def _create_table(table: Table, dialect: str) -> str:
    """Written afresh, as the stored one may name a missing column in any check or default."""
    primary = [column.name for column in table.columns if column.primary_key]
    parts = []
    for column in table.columns:
        key = "PRIMARY KEY" if primary == [column.name] else ""
        words = [spell_name(column.name, dialect), _spell_type(column.type, dialect), key]
        words += [_references(one, dialect) for one in table.foreign_keys if _is_only(column, one)]
        parts.append(" ".join(filter(None, words)))
    if len(primary) > 1:
        parts.append(f"PRIMARY KEY ({_list(primary, dialect)})")
    parts += [
        f"FOREIGN KEY ({_list(key.columns, dialect)}) {_references(key, dialect)}"
        for key in table.foreign_keys
        if len(key.columns) > 1
    ]
    return f"CREATE TABLE {spell_table(table.name, dialect)} ({', '.join(parts)});"


def _is_only(column: Column, key: ForeignKey) -> bool:
    return len(key.columns) == 1 and key.columns[0].lower() == column.name.lower()


def _references(key: ForeignKey, dialect: str) -> str:
    columns = (
        f"({_list(key.references, dialect)})" if len(key.references) == len(key.columns) else ""
    )
    return f"REFERENCES {spell_table(key.table, dialect)}{columns}"


def _list(names: Iterable[str], dialect: str) -> str:
    return ", ".join(spell_name(name, dialect) for name in names)


def _spell_type(declared: str, dialect: str) -> str:
    """SQLite takes any text for a type, and reports it without its quotes."""
    words = found[1].split() if (found := _TYPE.fullmatch(declared)) else []
    is_plain = not declared or (words and all(spell_name(word) == word for word in words))
    return declared if is_plain or dialect == POSTGRES else spell_name(declared)


def _describe_table(table: Table, style: str, dialect: str) -> str:
    # Only a real table's statement lists its columns.
    if style == "ddl" and table.kind == "table":
        return f"{table.sql.strip().removesuffix(';')};"
    columns = (
        spell_name(column.name, dialect)
        if style == "names"
        else _describe_column(table, column, dialect)
        for column in table.columns
    )
    return f"{spell_table(table.name, dialect)}({', '.join(columns)})"


def _describe_column(table: Table, column: Column, dialect: str) -> str:
    words = [
        spell_name(column.name, dialect),
        column.type.lower(),
        "key" if column.primary_key else "",
    ]
    for key in table.foreign_keys:
        for position, name in enumerate(key.columns):
            if name.lower() == column.name.lower():
                target = (spell_name(one, dialect) for one in key.references[position:][:1])
                words.append(f"-> {'.'.join([spell_table(key.table, dialect), *target])}")
    return " ".join(filter(None, words))


def spell_table(name: str, dialect: str) -> str:
    return postgres.spell_table(name) if dialect == POSTGRES else spell_name(name)


def spell_name(name: str, dialect: str = SQLITE) -> str:
    """A name as a query has to spell it: models copy what they see."""
    if dialect == POSTGRES:
        return postgres.spell_name(name)
    if _PLAIN_NAME.fullmatch(name) and name.upper() not in KEYWORDS:
        return name
    return '"' + name.replace('"', '""') + '"'


def spell_value(value: Cell) -> str:
    if isinstance(value, str):
        return quoted(" ".join(value.splitlines()))
    return "NULL" if value is None else str(value)
