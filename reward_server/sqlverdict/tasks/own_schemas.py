"""A record's own schema: a column that is a script, or the statements inside a prompt."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from sqlverdict.errors import InputError
from sqlverdict.sql.statement import COMMENT, QUOTED, skip_filler, statement_end
from sqlverdict.tasks.columns import Columns, plain_name
from sqlverdict.tasks.formats.text import parsed_cell, without_fence

#: Under these names data sets keep a schema, though `context` may hold anything else too.
SCHEMA_NAMES = ("sqlcontext", "context", "schema", "dbschema", "databaseschema", "ddl")
_ANSWER_NAMES = ("answer", "response", "completion", "prediction")

_PART = r"""(?>"[^"\n]{1,200}"|`[^`\n]{1,200}`|\[[^\]\n]{1,200}\]|[^\s("`\[]){1,200}+"""
_TABLE = rf"CREATE\s+(?:TEMP(?:ORARY)?\s+)?TABLE\s+(?:IF\s+NOT\s+EXISTS\s+)?({_PART})\s*(?=\()"
_CREATES_TABLE = re.compile(rf"(?<![a-z]){_TABLE}", re.IGNORECASE)
_STATEMENT = re.compile(
    rf"(?<![a-z])(?:{_TABLE}|INSERT\s+INTO\s+{_PART}\s*(?:\([^()]{{0,9999}}\)\s*)?VALUES\s*(?=\()"
    rf"|(?P<view>CREATE\s+VIEW\s+{_PART}\s+AS\s+SELECT\b))",
    re.IGNORECASE,
)
_OPENS_SCRIPT = re.compile(
    r"(?:CREATE|DROP)\s+(?:OR\s+REPLACE\s+|TEMP(?:ORARY)?\s+)?(?:TABLE|VIEW|SCHEMA|DATABASE)\s"
    r"|INSERT\s+INTO\s|PRAGMA\s|BEGIN(?:\s+TRANSACTION)?\s*;|USE\s+\S+\s*;|SET\s+NAMES\s",
    re.IGNORECASE,
)
# Soon after the bracket of a definition, and not of "create table output (one row)".
_TYPED = re.compile(
    r"\([^;]{0,400}?[\s\"`\]](?:\w*int(?:eger)?|n?(?:var)?char2?|text|string|real|float|double"
    r"|numeric|number|decimal|date(?:time)?|time(?:stamp)?|bool(?:ean)?|blob|serial|primary\s+key)"
    r"\s*(?:[,()\n]|--|not\s+null|primary|unique|default|references)|\([^()]{0,400}\)\s*;",
    re.IGNORECASE,
)
_INSERTS = re.compile(r"\bINSERT\s+(?:\w+\s+){0,2}INTO\b", re.IGNORECASE)
_LONGEST_VIEW = 20_000
_BRACKET = re.compile(rf"{QUOTED}|{COMMENT}|([()])")
_NEXT_ROW = re.compile(r"\s*,\s*(?=\()")


def as_script(value: object) -> str | None:
    """A cell's text, without a fence. A list, also as JSON text, is one of statements."""
    if isinstance(parts := parsed_cell(value), list) and all(isinstance(p, str) for p in parts):
        value = "\n;\n".join(parts)
    return without_fence(value.strip()).strip() if isinstance(value, str) else None


def schema_columns(
    record: Mapping[str, Any], columns: Columns, *, in_prose: bool
) -> dict[str, str]:
    """Each column that holds a schema, with its script. One with a usual name hides the others.

    `in_prose` also takes statements that stand among other text.
    """
    found = {}
    for name, value in record.items():
        plain = plain_name(str(name))
        # A framework pays for this on every sample that names no database.
        if isinstance(value, str) and plain not in SCHEMA_NAMES and "table" not in value.lower():
            continue
        if not (text := as_script(value)) or plain in _ANSWER_NAMES:
            continue
        is_usual = plain in SCHEMA_NAMES
        if not is_usual and columns.fields_among([name]) - {"evidence"}:
            continue
        is_script = _OPENS_SCRIPT.match(text, skip_filler(text))
        if is_script and ((is_usual and is_script[0].isupper()) or _creates_table(text)):
            found[name] = text
        elif (in_prose or is_usual) and (script := statements_in(text)):
            found[name] = script
    return {n: text for n, text in found.items() if plain_name(str(n)) in SCHEMA_NAMES} or found


def own_script(
    source: str, record: Mapping[str, Any], columns: Columns, *, in_prose: bool = False
) -> str | None:
    """For a record that names no database."""
    found = schema_columns(record, columns, in_prose=in_prose)
    if len(set(found.values())) > 1:
        both = " and ".join(map(repr, found))
        raise InputError(f"{source}: {both:.200} each hold a schema; {columns.cure('db_sql')}")
    return next(iter(found.values()), None)


def statements_in(prompt: str) -> str | None:
    """Its CREATE and INSERT statements as a script, if it creates a table."""
    if not _creates_table(prompt):
        return None
    return "".join(f"{statement};\n" for statement in _statements(prompt))


def inserts_rows(script: str) -> bool:
    return bool(_INSERTS.search(script))


def tables_of(script: str) -> Collection[str]:
    """In lower case, for a script that may not run."""
    names = (found[1].rpartition(".")[2] for found in _CREATES_TABLE.finditer(script))
    return {name.strip("\"`[]'").lower() for name in names}


def _creates_table(text: str) -> bool:
    """In SQL, and not in words."""
    return any(
        found[0].startswith("CREATE") or _TYPED.match(text, found.end())
        for found in _CREATES_TABLE.finditer(text)
    )


def _statements(text: str) -> Iterator[str]:
    end = 0
    while found := _STATEMENT.search(text, end):
        if found["view"]:
            view = text[found.end() : found.end() + _LONGEST_VIEW].partition("\n\n")[0]
            end = found.end() + statement_end(view, 0)
            if end - found.end() == _LONGEST_VIEW:
                continue  # half a view might still run
        else:
            end = _after_brackets(text, found.end())
            while more := _NEXT_ROW.match(text, end):
                end = _after_brackets(text, more.end())
        yield text[found.start() : end]


def _after_brackets(text: str, start: int) -> int:
    depth = 0
    for found in _BRACKET.finditer(text, start):
        depth += {"(": 1, ")": -1}.get(found[1], 0)
        if not depth:
            return found.end()
    return len(text)
