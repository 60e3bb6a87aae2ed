"""A few plain tasks about any database, for a new task file to begin with."""

from collections.abc import Iterator
from itertools import islice, zip_longest

from sqlverdict.protocol import Column, DatabaseSchema, Table
from sqlverdict.tasks.prompts import spell_name, spell_value
from sqlverdict.tasks.records import Task

_TABLES_USED = 8


def starter_tasks(schema: DatabaseSchema) -> list[Task]:
    """Varied ones first. They are not yet run: the audit says which are of use."""
    empty = {table.name for table in schema.tables if not any(c.samples for c in table.columns)}
    tables = sorted(schema.tables, key=lambda table: (table.kind != "table", table.name in empty))
    by_table = []
    for at, table in enumerate(islice(tables, _TABLES_USED)):
        pairs = list(_questions(table, schema))
        # Each table starts with another kind of question.
        by_table.append(pairs[at % len(pairs) :] + pairs[: at % len(pairs)])
    mixed = (pair for pairs in zip_longest(*by_table) for pair in pairs if pair)
    return [Task(schema.db_id, question, (sql,)) for question, sql in mixed]


def _questions(table: Table, schema: DatabaseSchema) -> Iterator[tuple[str, str]]:
    name, source = table.name, f"FROM {spell_name(table.name)}"
    keys = {column.lower() for key in table.foreign_keys for column in key.columns}
    plain = [c for c in table.columns if not c.primary_key and c.name.lower() not in keys]
    shown = (plain or table.columns)[0]
    selected = spell_name(shown.name)
    yield f"How many rows does {name} have?", f"SELECT count(*) {source}"
    yield (
        f"Which different values of {shown.name} are in {name}?",
        f"SELECT DISTINCT {selected} {source}",
    )
    for column in islice(filter(_holds_numbers, plain), 1):
        yield (
            f"What is the highest {column.name} in {name}?",
            f"SELECT max({spell_name(column.name)}) {source}",
        )
    # `spell_value` would put a space for a line break, and the query would count nothing.
    for value in [value for value in shown.samples if str(value).isprintable()][:1]:
        yield (
            f"How many rows of {name} have the {shown.name} {value}?",
            f"SELECT count(*) {source} WHERE {selected} = {spell_value(value)}",
        )
    yield from islice(_joins(table, schema), 1)
    yield (
        f"For each {shown.name}, how many rows does {name} have?",
        f"SELECT {selected}, count(*) {source} GROUP BY {selected}",
    )
    yield (
        f"How many different values of {shown.name} are in {name}?",
        f"SELECT count(DISTINCT {selected}) {source}",
    )


def _joins(table: Table, schema: DatabaseSchema) -> Iterator[tuple[str, str]]:
    by_name = {other.name.lower(): other for other in schema.tables}
    for key in table.foreign_keys:
        parent = by_name.get(key.table.lower())
        if parent is None or parent is table or len(key.columns) != len(key.references):
            continue
        links = " AND ".join(
            f"a.{spell_name(column)} = b.{spell_name(target)}"
            for column, target in zip(key.columns, key.references, strict=True)
        )
        for label in (column.name for column in parent.columns if not column.primary_key):
            yield (
                f"List each {label} in {parent.name} that {table.name} refers to, once.",
                f"SELECT DISTINCT b.{spell_name(label)} FROM {spell_name(table.name)} AS a "
                f"JOIN {spell_name(parent.name)} AS b ON {links}",
            )


def _holds_numbers(column: Column) -> bool:
    return bool(column.samples) and not any(isinstance(value, str) for value in column.samples)
