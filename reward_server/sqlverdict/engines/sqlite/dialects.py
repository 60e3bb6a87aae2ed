"""Scripts as data sets hold them: for MySQL or PostgreSQL, or for a prompt and for no engine.

Only what is listed here is rewritten, and each rewrite keeps the tables, keys and rows. Anything
else reaches SQLite as it was written, and fails there with its own message.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from sqlverdict.engines.sqlite.scripts import statements
from sqlverdict.sql.statement import COMMENT, QUOTED, without_comments

_TEXT = r"(?>'[^']*+')++"
_NAME = r"""(?:(?>"[^"]*+")++|(?>`[^`]*+`)++|\[[^\]]*+\]|[^\W\d][\w$]*+)"""
_SKIPPED = rf"{QUOTED}|{COMMENT}"
# A schema that was copied from sqlite_master lists these, and only SQLite may create them.
_OWN_TABLES = ("sqlite_sequence", "sqlite_stat1", "sqlite_stat4")
_IF = r"(?:IF\s+(?:NOT\s+)?EXISTS\s+)?"


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE | re.DOTALL)


_BOUNDARY = _pattern(rf"{_SKIPPED}|([()])|\b(CREATE\s+(?:TABLE|VIEW)|INSERT\s+INTO)\b")
_ENDS_BY_ITSELF = _pattern(r"CREATE\s+(?:TABLE|VIEW)\b|INSERT\b")
_PUNCTUATION = _pattern(rf"{QUOTED}|([(),])")
_NAMESPACE = _pattern(rf"(?:CREATE\s+(?:SCHEMA|DATABASE)\s+{_IF}|(USE)\s+)({_NAME})")
_NO_CONTENT = _pattern(
    r"SET\s+(?:NAMES|search_path|FOREIGN_KEY_CHECKS|client_encoding)\b|COMMENT\s+ON\b"
    rf"|(?:UN)?LOCK\s+TABLES\b|DROP\s+(?:SCHEMA|DATABASE)\s+IF\s+EXISTS\s+{_NAME}\s*(?:CASCADE\s*)?$"
)
_TEMPORARY = _pattern(r"^CREATE\s+(?:OR\s+REPLACE\s+|TEMP(?:ORARY)?\s+)(?=TABLE\b|VIEW\b)")
_CREATED = _pattern(rf"CREATE\s+(TABLE|VIEW)\s+{_IF}(?:({_NAME})\s*\.\s*)?({_NAME})\s*")
_QUALIFIED = _pattern(
    rf"(\b(?:FROM|JOIN|INTO|TABLE|VIEW|EXISTS|UPDATE|REFERENCES)\s+)?(?<![\w$.])"
    rf"({_NAME})\s*\.\s*({_NAME})(?=(\s*\.)?)|{_NAME}|{_SKIPPED}"
)
_INSERT = _pattern(rf"INSERT\s+INTO\s+({_NAME})\s*+(?:\(([^()]*+)\)\s*+)?VALUES\b")
_TYPED_TEXT = _pattern(rf"\b(?:N|(?:DATE|TIME|TIMESTAMP)\s*)({_TEXT})|{_SKIPPED}")

_COLUMN = _pattern(rf"({_NAME})(.*)")
_CONSTRAINT = _pattern(r"CONSTRAINT\b|PRIMARY\s+KEY\b|FOREIGN\s+KEY\b|(?:UNIQUE|CHECK)\s*\(")
_INDEX = _pattern(
    rf"(UNIQUE\s+)?(?:(?:FULLTEXT|SPATIAL)\s+)?(?:KEY|INDEX)\b\s*(?:{_NAME}\s*)?(\(\s*({_NAME}).*\))"
)
_ENUM = _pattern(rf"^\s*ENUM\s*(\(\s*{_TEXT}(?:\s*,\s*{_TEXT})*\s*\))")
_INTEGER = _pattern(r"^\s*(?:(?:TINY|SMALL|MEDIUM|BIG)?INT(?:EGER)?)\b(?:\s*\(\d+\))?")
_NUMBERED = (
    r"^\s*(?:SMALL|BIG)?SERIAL\b|\bAUTO_INCREMENT\b"
    r"|\b(?:GENERATED\s+(?:ALWAYS|BY\s+DEFAULT)\s+AS\s+)?IDENTITY\b(?>\s*\(\s*1\s*,\s*1\s*\))?+"
    r"(?!\s*\()"
)
_NO_EFFECT = (
    rf"\b(?:UNSIGNED|CHARACTER\s+SET\s+\w+|COLLATE\s+(?:utf8|latin)\w*|COMMENT\s+{_TEXT}"
    r"|ON\s+UPDATE\s+CURRENT_TIMESTAMP(?:\(\))?)|(?<=\))\s*WITH(?:OUT)?\s+TIME\s+ZONE"
    r"|\(\s*MAX\s*\)"
)
_NOW = r"(\bDEFAULT\s+(?:NOW|GETDATE|CURRENT_TIMESTAMP)\s*\(\s*\))"
# A CHECK, a default or a reference may name a column that is called `identity` or `unsigned`.
_EXPRESSION = _pattern(rf"\b(CHECK\b|REFERENCES\b|(?:AS|DEFAULT)\s*\()|{QUOTED}")
_TABLE_OPTIONS = _pattern(
    r"(?>[\s,]*+(?:DEFAULT\s+)?(?:ENGINE|CHARSET|CHARACTER\s+SET|COLLATE|ROW_FORMAT|COMMENT"
    rf"|AUTO_INCREMENT)\s*+=?\s*+(?:\w++|{_TEXT}))*+\s*"
)
_LATE_START = _pattern(r"AUTO_INCREMENT\s*=?\s*(?!1\b)\d")
# Not NULL or a number, which a query that left out the quotes would read as a value.
_RESERVED = _pattern(
    "ADD|ALL|ALTER|AND|AS|BETWEEN|CASE|CHECK|COLLATE|COMMIT|CREATE|DEFAULT|DELETE|DISTINCT|DROP"
    "|ELSE|ESCAPE|EXCEPT|EXISTS|FOREIGN|FROM|GROUP|HAVING|IN|INDEX|INSERT|INTO|IS|JOIN|LIMIT|NOT"
    "|ON|OR|ORDER|PRIMARY|REFERENCES|RETURNING|SELECT|SET|TABLE|THEN|TO|TRANSACTION|UNION|UNIQUE"
    "|UPDATE|USING|VALUES|WHEN|WHERE"
)


class DialectError(Exception):
    """SQLite would accept the statement, and read it otherwise than its author meant."""


class Qualifiers(NamedTuple):
    """SQLite has no schemas, so `sales.orders` is `orders`, in a script and in its queries."""

    schemas: Collection[str]
    tables: Collection[str]
    columns: Collection[str] = ()

    def remove(self, sql: str) -> str:
        def bare(found: re.Match[str]) -> str:
            keyword, schema, table, more = found.groups()
            if not schema or _plain(schema) not in self.schemas or _plain(table) not in self.tables:
                return found[0]
            # `sales.orders` may also be a column of something that is called `sales`.
            is_table = keyword or more or _plain(table) not in self.columns
            return f"{keyword or ''}{table}" if is_table else found[0]

        return _QUALIFIED.sub(bare, sql) if self.schemas and "." in sql else sql


class Translator:
    """One script's statements, in order."""

    def __init__(self) -> None:
        self.schemas: set[str] = set()
        #: The schema of each table and view.
        self.homes: dict[str, str] = {}
        #: Each table and column that its own engine would number.
        self.numbered: list[tuple[str, str]] = []
        self._starts_late: set[str] = set()
        self.columns: set[str] = set()
        self._in_use = ""

    def translate(self, statement: str) -> str | None:
        """None for a statement that bears on no table or row. Raises DialectError."""
        if namespace := _NAMESPACE.match(statement):
            self.schemas.add(_plain(namespace[2]))
            self._in_use = _plain(namespace[2]) if namespace[1] else self._in_use
            return None
        if _NO_CONTENT.match(statement):
            if "search_path" in statement.lower():
                self._in_use = _plain(statement.split()[-1])
            elif self.homes and statement[:4].upper() == "DROP":
                raise DialectError("DROP SCHEMA after CREATE TABLE is not supported")
            return None
        statement = _TEMPORARY.sub("CREATE ", statement)
        if created := _CREATED.match(statement):
            if _plain(created[3]) in _OWN_TABLES:
                return None
            self._place(_plain(created[3]), _plain(created[2] or ""))
        statement = Qualifiers(self.schemas, self.homes, self.columns).remove(statement)
        if created and created[1].upper() == "TABLE":
            return self._table(statement)
        if head := _INSERT.match(statement):
            self._check_numbers(_plain(head[1]), head[2])
            rows = statement[head.end() :]
            return head[0] + _TYPED_TEXT.sub(lambda found: found[1] or found[0], rows)
        return statement

    def _check_numbers(self, table: str, columns: str | None) -> None:
        """Where numbering starts matters only to rows that leave their number out."""
        if table in self._starts_late and columns:
            given = {_plain(name.strip()) for name in columns.split(",")}
            if any(of == table and column not in given for of, column in self.numbered):
                raise DialectError(f"SQLite would number {table} from 1; give each row its number")

    def _place(self, table: str, schema: str) -> None:
        self.schemas.update(filter(None, [schema]))
        home = schema or self._in_use
        if self.homes.setdefault(table, home) != home:
            raise DialectError(f"two schemas have a table {table}, and SQLite has one; rename one")

    def _table(self, written: str) -> str:
        statement = without_comments(written)
        head = _CREATED.match(statement)
        if not head or not (body := _definitions(statement, head.end())):
            return written
        parts, options = body
        names = {_plain(found[1]) for part in parts if (found := _COLUMN.match(part))}
        self.columns |= names
        mended = [self._definition(_plain(head[3]), part, names) for part in parts]
        if options.strip() and _TABLE_OPTIONS.fullmatch(options):
            if _LATE_START.search(options):
                self._starts_late.add(_plain(head[3]))
            options = ""
        if mended == parts and all(parts) and options == body[1]:
            return written  # with its comments, which a prompt may show
        return f"{head[0]}({', '.join(filter(None, mended))}){options}"

    def _definition(self, table: str, part: str, names: Collection[str]) -> str:
        if (index := _INDEX.fullmatch(part)) and _plain(index[3]) in names:
            return f"UNIQUE {index[2]}" if index[1] else ""
        if _CONSTRAINT.match(part) or not (column := _COLUMN.fullmatch(part)):
            return part
        name, rest = column.groups()
        name = f'"{name}"' if _RESERVED.fullmatch(name) else name
        cut = next((at.start() for at in _EXPRESSION.finditer(rest) if at[1]), len(rest))
        kind, tail = rest[:cut], rest[cut:]
        if choices := _ENUM.match(kind):
            kind, tail = f" TEXT{kind[choices.end() :]}", f"{tail} CHECK ({name} IN {choices[1]})"
        kind = _replace(_NO_EFFECT, "", _replace(_NOW, "DEFAULT CURRENT_TIMESTAMP", kind))
        if (plain := _replace(_NUMBERED, "", kind)) != kind:
            # With this type, a primary key numbers its rows in SQLite too.
            kind = f" INTEGER{_INTEGER.sub('', plain)}"
            self.numbered.append((table, _plain(name)))
        return name + kind + tail


def split(script: str) -> Iterator[tuple[int, str]]:
    """Each statement with its position, whether or not a semicolon ends it."""
    for position, statement in statements(script):
        start = depth = 0
        if _ENDS_BY_ITSELF.match(statement):
            for found in _BOUNDARY.finditer(statement):
                depth += {"(": 1, ")": -1}.get(found[1], 0)
                if found[2] and not depth and found.start():
                    yield position + start, statement[start : found.start()]
                    start = found.start()
        yield position + start, statement[start:]


def _definitions(statement: str, start: int) -> tuple[list[str], str] | None:
    """The parts between a table's brackets, and what follows them."""
    if not statement.startswith("(", start):
        return None
    parts, depth = [], 0
    for found in _PUNCTUATION.finditer(statement, start):
        depth += {"(": 1, ")": -1}.get(found[1], 0)
        if not depth or (depth == 1 and found[1] == ","):
            parts.append(statement[start + 1 : found.start()].strip())
            start = found.start()
        if not depth:
            return parts, statement[found.end() :]
    return None


def _replace(pattern: str, new: str, text: str) -> str:
    """Outside quotes."""
    either = _pattern(rf"(?P<wanted>{pattern})|{QUOTED}")
    return either.sub(lambda found: new if found["wanted"] else found[0], text)


def _plain(name: str) -> str:
    if name[:1] in ('"', "`", "[", "'"):
        name = name[1:-1].replace(name[-1] * 2, name[-1])
    return name.lower()
