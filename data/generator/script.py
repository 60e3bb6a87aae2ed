"""Renders the shop as a SQL script, a row a line."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path

from data.generator.rows import Shop

Cell = str | int | float | date | None


def sql_literal(value: Cell) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, int | float):
        return repr(value)
    return "'" + str(value).replace("'", "''") + "'"


def shop_script(shop: Shop) -> str:
    schema = Path(__file__).with_name("schema.sql").read_text(encoding="utf-8")
    inserts = [_insert(table, rows) for table, rows in shop._asdict().items()]
    return "\n".join([schema, *inserts, "COMMIT;\n"])


def _insert(table: str, rows: Sequence[Sequence[Cell]]) -> str:
    lines = ",\n".join(f"  ({', '.join(map(sql_literal, row))})" for row in rows)
    return f"INSERT INTO {table} VALUES\n{lines};\n"
