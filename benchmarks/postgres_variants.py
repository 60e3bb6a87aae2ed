"""What variants refuse on PostgreSQL and on SQLite, of the same cases on the same rows."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import compress
from pathlib import Path
from typing import Any

import sqlglot
from psycopg.sql import quote
from sqlglot import exp
from sqlglot.errors import SqlglotError

from benchmarks.exploits import constant, gated_constant
from benchmarks.postgres import cache_in, defog_dumps, defog_golds
from benchmarks.report import check, print_table
from benchmarks.spider_data import Item, spider_folder, test_data
from benchmarks.variants import is_held_out, labelled, mutants_of
from sqlverdict import Status, Verifier
from sqlverdict.samples import sample_databases
from sqlverdict.tasks.files import read_tasks

_VARIANTS = 16


def _name(name: str) -> str:
    return f'"{name.lower()}"'


def _dump(file: Path) -> Iterator[str]:
    """Names in lower case, types by the stored values, and the keys that PostgreSQL can hold."""
    with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as source:
        source.text_factory = lambda text: text.decode(errors="replace")
        listing = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        keys, links = [], []
        for (table,) in source.execute(listing).fetchall():
            columns = source.execute(
                "SELECT name, pk FROM pragma_table_info(?)", [table]
            ).fetchall()
            rows = source.execute(f'SELECT * FROM "{table}"').fetchall()
            kinds = [_kind([row[at] for row in rows]) for at in range(len(columns))]
            typed = (f"{_name(name)} {k}" for (name, _), k in zip(columns, kinds, strict=True))
            yield f"CREATE TABLE {_name(table)} ({', '.join(typed)});"
            for row in rows:
                cells = ("NULL" if cell is None else quote(str(cell)) for cell in row)
                yield f"INSERT INTO {_name(table)} VALUES ({', '.join(cells)});"
            add = f"ALTER TABLE {_name(table)} ADD"
            if primary := [_name(name) for name, is_key in columns if is_key]:
                keys.append(f"{add} PRIMARY KEY ({', '.join(primary)})")
            declared = 'SELECT "from", "table" FROM pragma_foreign_key_list(?)'
            links += [
                f"{add} FOREIGN KEY ({_name(column)}) REFERENCES {_name(parent)}"
                for column, parent in source.execute(declared, [table])
            ]
        for key in keys + links:
            yield f"DO $$ BEGIN {key}; EXCEPTION WHEN OTHERS THEN NULL; END $$;"


def _kind(cells: list[Any]) -> str:
    kinds = {type(cell) for cell in cells if cell is not None}
    return "bigint" if kinds == {int} else "numeric" if kinds and kinds <= {int, float} else "text"


def _translated(sql: str, columns: set[str]) -> str:
    """One that comes out wrong fails on the real rows, and so is not counted."""
    with suppress(SqlglotError, RecursionError):
        tree = sqlglot.parse_one(sql, dialect="sqlite")
        for column in list(tree.find_all(exp.Column)):
            if column.this.args.get("quoted") and column.name.lower() not in columns:
                column.replace(exp.Literal.string(column.name))
        for name in tree.find_all(exp.Identifier):
            name.set("this", name.name.lower())
        for subquery in tree.find_all(exp.Subquery, exp.Values):
            if isinstance(subquery.parent, exp.From) and not subquery.alias:
                subquery.set("alias", exp.TableAlias(this=exp.to_identifier("s")))
        return tree.sql("postgres")
    return sql


def _refused(verifier: Verifier, items: list[Item]) -> str:
    results = verifier.reward(items, variants=_VARIANTS).results
    return f"{sum(result.status is Status.COINCIDENCE for result in results):,}"


def _matches(verifier: Verifier, items: list[Item]) -> list[bool]:
    return [reward == 1 for reward in verifier.reward(items).rewards]


def _on_both_engines(scratch: Path) -> Iterator[tuple[object, ...]]:
    data = test_data() / "data"
    found = [*data.glob("spider/database/*/*.sqlite"), *data.glob("bird/*/*/*.sqlite")]
    found += [data / "chinook" / "chinook.sqlite", *sample_databases()]
    files = {path.stem: path.resolve() for path in found}
    tasks = read_tasks(spider_folder() / "dev.json")
    golds = [*dict.fromkeys((t.db_id, t.golds[0]) for t in tasks if t.db_id in files)]
    golds = [(db_id, gold) for db_id, gold in golds if is_held_out(gold)]
    with Verifier(files.values()) as sqlite:
        sets = {
            name: [i for i in items if i["db_id"] in files and is_held_out(i["gold_sql"])]
            for name, items in labelled().items()
            if "hedges" not in name
        }
        for name, make in (("constants", constant), ("gated constants", gated_constant)):
            sets[f"Wrong: Spider dev's {name}"] = [
                {"db_id": db_id, "gold_sql": gold, "sql": make(sqlite, db_id, gold)}
                for db_id, gold in golds
            ]
        sets["Wrong: mutants of Spider dev golds"] = mutants_of(sqlite, golds)
        (dumps := scratch / "dumps").mkdir()
        columns = {}
        for db_id in {item["db_id"] for items in sets.values() for item in items}:
            (dumps / f"{db_id}.sql").write_text("\n".join(_dump(files[db_id])))
            tables = sqlite.schema(db_id).tables
            columns[db_id] = {column.name.lower() for one in tables for column in one.columns}
        with Verifier(postgres=dumps) as postgres:
            for name, items in sorted(sets.items(), reverse=True):
                others = [
                    i
                    | {key: _translated(i[key], columns[i["db_id"]]) for key in ("gold_sql", "sql")}
                    for i in (item for item in items if "sql" in item)
                ]
                items = [item for item in items if "sql" in item]
                on_both = list(map(min, _matches(sqlite, items), _matches(postgres, others)))
                items, others = ([*compress(side, on_both)] for side in (items, others))
                yield name, f"{len(items):,}", _refused(postgres, others), _refused(sqlite, items)


def _on_defog() -> None:
    golds = defog_golds()
    with Verifier(postgres=defog_dumps()) as verifier:
        again = [gold | {"sql": f"{gold['gold_sql']} -- again"} for gold in golds]
        results = verifier.reward(again, variants=_VARIANTS).results
        check(all(result.reward == 1 for result in results), "a gold does not match itself")
        unchecked = sum(not result.variants_checked for result in results)
        print(f"\nAll {len(golds)} of defog's golds match themselves; {unchecked} are unchecked.")
        items = [gold | {"sql": constant(verifier, *gold.values())} for gold in golds]
        items = [*compress(items, _matches(verifier, items))]
        print(f"Their answers as constants: {_refused(verifier, items)} of {len(items)} refused.")


def rates(scratch: Path) -> None:
    with cache_in(scratch):
        rows = list(_on_both_engines(scratch))
        print_table(["Cases", "Match on both", "Refused on PostgreSQL", "On SQLite"], rows)
        _on_defog()
