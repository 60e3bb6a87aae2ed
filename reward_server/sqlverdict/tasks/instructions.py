"""Tells a question from a whole prompt by the database's own names, which no language changes."""

import re

from sqlverdict.protocol import DatabaseSchema, Table

# Only ASCII ends a name, since Chinese and Japanese put no space round one.
_EDGE = "[a-z0-9_]"
_CREATE_TABLE = re.compile(rf"(?<!{_EDGE})create\s+(?:table|view)\s+[^(\n]{{1,200}}\s*\(")
_QUOTE = """["'`\\]*]*"""
# No question names this many columns of tables that it also names.
_MANY_COLUMNS = 12


def holds_schema(text: str, schema: DatabaseSchema) -> bool:
    """Whether the text lays out tables, in any style. A question only mentions a few names."""
    text = text.strip().casefold()
    if _CREATE_TABLE.search(text):
        return True
    tables = [table for table in schema.tables if _names(text, table.name)]
    named = [[c.name for c in table.columns if _names(text, c.name)] for table in tables]
    complete = [t for t, names in zip(tables, named, strict=True) if len(names) == len(t.columns)]
    lines = len([line for line in text.splitlines() if line.strip()])
    distinct = len({name.casefold() for names in named for name in names})
    return (
        distinct >= _MANY_COLUMNS
        or (len(complete) >= 2 and distinct >= _MANY_COLUMNS // 2)
        or (lines >= 3 and distinct >= 3 and bool(complete))
        or any(
            _opens_list(text, table, anywhere=table in complete)
            for table in tables
            if lines > 1 or table in complete
        )
    )


def _names(text: str, name: str) -> bool:
    name = name.casefold()
    return name in text and bool(re.search(rf"(?<!{_EDGE}){re.escape(name)}(?!{_EDGE})", text))


def _opens_list(text: str, table: Table, *, anywhere: bool) -> bool:
    """As in `orders(id, total)` or `orders: id`. A list of only some columns must open a line."""
    columns = "|".join(re.escape(column.name.casefold()) for column in table.columns)
    start = rf"(?<!{_EDGE})" if anywhere else r"^(?:[^\n:：]{0,30}[:：]|\W*(?:\w+ )?)\W*"
    name = re.escape(table.name.casefold())
    pattern = rf"{start}{name}{_QUOTE} ?[^\s(（\[{{:：]{{0,3}} ?[(（\[{{:：]\W{{0,12}}(?:{columns})(?!{_EDGE})"
    return bool(re.search(pattern, text, re.MULTILINE))
