"""Describes a restored database: for a prompt, for the judge and for the index of values."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sqlverdict.answer import DEFAULT_SAMPLES, Column, ForeignKey, QueryError, Row, Table, as_json
from sqlverdict.engines.base import Relation, TextSource
from sqlverdict.engines.postgres.address import FIRST_USER_OID
from sqlverdict.sql import postgres
from sqlverdict.sql.outline import NamedQuery
from sqlverdict.sql.postgres import spell_name, spell_table

Run = Callable[[str], list[Row]]

_ROWS_SAMPLED = 200
_ROWS_SEARCHED = 20_000
_LONGEST_SAMPLE = 60
_COLUMNS_A_SOURCE = 100

# A name stands as it is, unless it needs its schema or could be taken for one that has.
_NAME = """(
    SELECT CASE WHEN pg_table_is_visible(n.oid) AND n.relname !~ '[."]' THEN n.relname::text
        ELSE n.oid::regclass::text END
    FROM pg_catalog.pg_class n WHERE n.oid = {})"""
# Neither PostgreSQL's nor an extension's.
_OWN = f"""{{0}}.oid >= {FIRST_USER_OID}
    AND NOT EXISTS (SELECT FROM pg_catalog.pg_depend WHERE objid = {{0}}.oid AND deptype = 'e')"""
_NAMES_OF = """(
    SELECT json_agg(attname ORDER BY place) FROM unnest({}) WITH ORDINALITY AS key(number, place)
    JOIN pg_catalog.pg_attribute ON (attrelid, attnum) = ({}, number))"""
_OBJECTS = f"""
    SELECT {_NAME.format("c.oid")}, relname, relkind, relhassubclass, pg_get_viewdef(c.oid),
        (SELECT json_agg(json_build_array(attname, format_type(atttypid, atttypmod), attnotnull,
                    typcategory) ORDER BY attnum)
         FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_type t ON t.oid = atttypid
         WHERE attrelid = c.oid AND attnum > 0),
        (SELECT json_agg(json_build_array(contype, pg_get_constraintdef(k.oid),
                    {_NAMES_OF.format("conkey", "conrelid")}, {_NAME.format("confrelid")},
                    {_NAMES_OF.format("confkey", "confrelid")}) ORDER BY contype DESC, k.oid)
         FROM pg_catalog.pg_constraint k
         WHERE conrelid = c.oid AND contype IN ('p', 'f', 'u', 'c') AND conparentid = 0)
    FROM pg_catalog.pg_class c
    WHERE {_OWN.format("c")} AND relkind IN ('r', 'p', 'v', 'm') AND NOT relispartition
        AND relnamespace <> 'sqlverdict'::regnamespace AND relnatts > 0
    ORDER BY c.oid
"""
_FUNCTIONS = f"""
    SELECT proname, pg_get_functiondef(p.oid) FROM pg_catalog.pg_proc p
    WHERE {_OWN.format("p")} AND prokind = 'f' AND pronamespace <> 'sqlverdict'::regnamespace
"""


class _Object(NamedTuple):
    #: As `spell_table` takes it.
    name: str
    bare_name: str
    kind: str
    has_children: bool
    body: str | None
    #: Of each: name, type, whether it is NOT NULL, and its type's category.
    columns: list[list[Any]]
    #: Of each: kind, SQL, columns, and the table and columns that it refers to.
    constraints: list[list[Any]]


@dataclass
class Layout:
    objects: list[_Object]
    #: The definitions of the dump's functions, by name in lower case.
    functions: dict[str, str]

    @classmethod
    def read(cls, run: Run) -> "Layout":
        objects = [
            _Object(name, bare, kind, bool(parent), body, *(json.loads(t or "[]") for t in lists))
            for name, bare, kind, parent, body, *lists in run(_OBJECTS)
        ]
        functions: dict[str, str] = {}
        for name, definition in run(_FUNCTIONS):
            functions[name.lower()] = functions.get(name.lower(), "") + definition
        return cls(objects, functions)

    @cached_property
    def relations(self) -> dict[str, Relation]:
        """Also under its bare name, unless that is another's."""
        found = {}
        for one in self.objects:
            view = _definition(one) if one.kind == "v" else None
            found[one.name.lower()] = Relation(one.name, [name for name, *_ in one.columns], view)
            found.setdefault(one.bare_name.lower(), found[one.name.lower()])
        return found

    @cached_property
    def views(self) -> dict[str, NamedQuery]:
        bodies = {one.name.lower(): one.body for one in self.objects if one.kind == "v"}
        return {name: NamedQuery("", (body or "").rstrip(";")) for name, body in bodies.items()}

    def column_names(self, table: str) -> list[str]:
        """No names for what is not the dump's, such as a catalog or `generate_series`."""
        relation = self.relations.get(table.lower())
        return relation.columns if relation else []

    def calls_function(self, sql: str) -> bool:
        return postgres.mentions(sql, self.functions)

    def reads_clock(self, sql: str) -> bool:
        return postgres.reads_clock(sql) or postgres.mentions(sql, self._clock_readers)

    def reads_stored_view(self, sql: str) -> bool:
        return postgres.mentions(sql, self._stored_view_readers)

    @cached_property
    def _clock_readers(self) -> set[str]:
        return self._with_users({name for name, sql in self._code if postgres.reads_clock(sql)})

    @cached_property
    def _stored_view_readers(self) -> set[str]:
        return self._with_users({one.bare_name.lower() for one in self.objects if one.kind == "m"})

    @cached_property
    def _code(self) -> list[tuple[str, str]]:
        views = [(one.bare_name.lower(), one.body or "") for one in self.objects if one.kind == "v"]
        # Without their dollar quotes, in which a body would pass for a string.
        return views + [(name, sql.replace("$", " ")) for name, sql in self.functions.items()]

    def _with_users(self, names: set[str]) -> set[str]:
        """And the views and functions that use these, at any remove."""
        while more := {name for name, sql in self._code if postgres.mentions(sql, names)} - names:
            names |= more
        return names

    def tables(self, run: Run, samples: int) -> list[Table]:
        return [_described(one, run, samples) for one in self.objects]

    def stored_tables(self) -> list[str]:
        return [one.name for one in self.objects if one.kind in "rp"]

    def text_sources(self) -> list[TextSource]:
        """A view's text is, as a rule, a table's."""
        sources = []
        for one in self.objects:
            names = [name for name, _, _, kind in one.columns if kind in "SE" and one.kind != "v"]
            key = None if one.has_children or one.kind == "p" else "ctid"
            sources += [
                TextSource(one.name, names[at : at + _COLUMNS_A_SOURCE], key)
                for at in range(0, len(names), _COLUMNS_A_SOURCE)
            ]
        return sources


def read_text(
    run: Run, source: TextSource, after: Any, count: int, chars: int
) -> tuple[list[Row], Any]:
    cells = ", ".join(f"left({spell_name(name)}::text, {chars})" for name in source.columns)
    query = f"SELECT {source.key or 'NULL'}, {cells} FROM {spell_table(source.table)}"
    if source.key:
        # A scan gives rows in the order of their positions, and sorting would read them all.
        rows = run(f"{query} WHERE ctid > '{after or '(0,0)'}' LIMIT {count}")
    else:
        rows = run(f"{query} LIMIT {count} OFFSET {after or 0}")
    if len(rows) < count:
        return [row[1:] for row in rows], None
    return [row[1:] for row in rows], rows[-1][0] if source.key else (after or 0) + count


def _definition(one: _Object) -> str:
    if one.body:
        kind = "MATERIALIZED VIEW" if one.kind == "m" else "VIEW"
        return f"CREATE {kind} {spell_table(one.name)} AS{one.body.rstrip(';')}"
    lines = [
        f"{spell_name(name)} {kind}{' NOT NULL' * not_null}"
        for name, kind, not_null, _ in one.columns
    ]
    lines += [sql for _, sql, *_ in one.constraints]
    return f"CREATE TABLE {spell_table(one.name)} (\n  " + ",\n  ".join(lines) + "\n)"


def _described(one: _Object, run: Run, count: int) -> Table:
    primary: list[str] = next(
        (columns for kind, _, columns, *_ in one.constraints if kind == "p"), []
    )
    samples = _samples(run, one, count)
    return Table(
        name=one.name,
        kind="view" if one.body else "table",
        sql=_definition(one),
        columns=[
            Column(name=name, type=kind, primary_key=name in primary, not_null=given, samples=some)
            for (name, kind, given, _), some in zip(one.columns, samples, strict=True)
        ],
        foreign_keys=[
            ForeignKey(columns=columns, table=parent, references=references)
            for kind, _, columns, parent, references in one.constraints
            if kind == "f"
        ],
    )


def _samples(run: Run, one: _Object, count: int) -> list[list[Any]]:
    """As a query would write them, so a flag is `true` and not the 1 that it compares as."""

    def rows_of(query: str) -> list[Row]:
        with contextlib.suppress(QueryError):  # a view that fails, or that is too slow
            return run(query)
        return []

    short = []
    for name, kind, _, category in one.columns:
        cell = spell_name(name) + "::text" * (category in "ABT")
        is_short = f"length({spell_name(name)}::text) <= {_LONGEST_SAMPLE}"
        short.append("NULL" if kind == "bytea" else f"CASE WHEN {is_short} THEN {cell} END")
    source = spell_table(one.name)
    rows = rows_of(f"SELECT {', '.join(short)} FROM {source} LIMIT {_ROWS_SAMPLED}")
    samples = []
    for at, cell in enumerate(short):
        values = dict.fromkeys(row[at] for row in rows if row[at] is not None)
        if count > max(len(values), DEFAULT_SAMPLES) and len(rows) == _ROWS_SAMPLED:
            cells = f"SELECT {cell} AS cell FROM {source} LIMIT {_ROWS_SEARCHED}"
            more = f"SELECT DISTINCT cell FROM ({cells}) c WHERE cell NOTNULL ORDER BY 1"
            values |= dict.fromkeys(value for (value,) in rows_of(f"{more} LIMIT {count}"))
        samples.append([as_json(value) for value in list(values)[:count]])
    return samples
