"""Telling a row that is a whole prompt, with its schema, from one that is only a question."""

import re

from sqlverdict.protocol import DatabaseSchema, Table

# Only ASCII joins on to a name, since Chinese and Japanese put no space round one.
_START, _END = "(?<![a-z0-9_])", "(?![a-z0-9_])"
_NAME = r"""(?:["'`\[][^\n(]{1,200}?["'`\]]|[^\s(]{1,200})"""
# One name, unlike "create table of singers (by age)".
_CREATE_TABLE = re.compile(
    rf"{_START}create\s+(?:table\s+(?:if not exists\s+)?{_NAME}\s*\(|view\s+{_NAME}\s+as\s+select)"
)
# Between a table and its first column: a closing quote or a short word, then a bracket or a colon.
_OPENS_LIST = r"[^\s(（\[{:：]{0,3}\s?[(（\[{:：]\W{0,12}"
# Or a label such as "Columns:", perhaps on the next line.
_LABELS_LIST = r"\W{1,8}\w{1,12} ?[:：=]\W{0,12}"
# A bullet, a word such as "Table", or a label such as "Schema:".
_LINE_START = r"^(?:[^\n:：]{0,30}[:：]|[^\w\n]*(?:\w+ )?)[^\w\n]*"
# More different columns than a question names.
_MANY_COLUMNS = 12


def creates_tables(text: str) -> bool:
    return bool(_CREATE_TABLE.search(text.casefold()))


def holds_schema(text: str, schema: DatabaseSchema) -> bool:
    """Whether the text lays out tables, in any style. A question only mentions a few names."""
    text = text.casefold()
    if _CREATE_TABLE.search(text):
        return True
    lines = sum(bool(line.strip()) for line in text.splitlines())
    named: set[str] = set()
    whole_tables = 0
    for table in schema.tables:
        if not _mentions(text, table.name):
            continue
        columns = {c.name.casefold() for c in table.columns if _mentions(text, c.name)}
        is_whole = len(columns) == len(table.columns)
        # A list of only some columns, as schema linking leaves, has to open a line of its own.
        may_list = is_whole or (lines > 1 and len(columns) > 1)
        if may_list and _lists(text, table, _START if is_whole else _LINE_START):
            return True
        named |= columns
        whole_tables += is_whole
    return (
        len(named) >= _MANY_COLUMNS
        or (whole_tables >= 2 and len(named) >= _MANY_COLUMNS // 2)
        or (whole_tables >= 1 and len(named) >= 3 and lines >= 3)
    )


def _mentions(text: str, name: str) -> bool:
    name = name.casefold()
    return name in text and bool(re.search(f"{_START}{re.escape(name)}{_END}", text))


def _lists(text: str, table: Table, start: str) -> bool:
    """As in `orders(id, total)`, `orders: id` or `orders, columns = id, total`."""
    columns = "|".join(re.escape(column.name.casefold()) for column in table.columns)
    opening = rf"{_OPENS_LIST}|{_LABELS_LIST}(?:{columns})[,，、]\s*"
    pattern = f"{start}{re.escape(table.name.casefold())}(?:{opening})(?:{columns}){_END}"
    return bool(re.search(pattern, text, re.MULTILINE))
