"""`sqlverdict import`."""

import json
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from sqlverdict.cli.options import AsJson
from sqlverdict.cli.output import print_note, print_result, print_table, progress
from sqlverdict.errors import InputError
from sqlverdict.importing import database
from sqlverdict.importing.choices import TYPES, Choices

_SUFFIXES = (".sqlite", ".db", ".sqlite3")
_MOST_NOTES = 40


def _repeated(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"{text} Repeatable.")


def import_tables(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="SOURCE...", help="CSV, TSV, Parquet or .xlsx files, or folders."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The SQLite file to create.")],
    types: Annotated[
        list[str] | None,
        _repeated("--type", "TABLE.COLUMN=TYPE", f"Set a column's type: {', '.join(TYPES)}."),
    ] = None,
    primary_keys: Annotated[
        list[str] | None,
        _repeated(
            "--primary-key",
            "TABLE=COLUMNS",
            "Set a primary key: columns with commas between, or none.",
        ),
    ] = None,
    foreign_keys: Annotated[
        list[str] | None,
        _repeated(
            "--foreign-key",
            "TABLE.COLUMN=PARENT",
            "Set a foreign key: to TABLE, to TABLE.COLUMN, or none.",
        ),
    ] = None,
    header_lines: Annotated[
        list[str] | None,
        _repeated(
            "--header-line", "[TABLE=]N", "The line of the column names, or 0 if there is none."
        ),
    ] = None,
    dates: Annotated[
        Literal["dmy", "mdy"] | None,
        typer.Option(
            help="Day or month first, where a column such as 01/02/2024 leaves that open."
        ),
    ] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None,
        typer.Option(help="The decimal mark, where a column such as 1,234 leaves that open."),
    ] = None,
    delimiter: Annotated[
        str | None, typer.Option(help="One character, or tab. Default: found in each file.")
    ] = None,
    no_quotes: Annotated[
        bool, typer.Option("--no-quotes", help="Take a double quote for text like any other.")
    ] = False,
    encodings: Annotated[
        list[str] | None,
        _repeated("--encoding", "[TABLE=]NAME", "Of text that is not Unicode, such as cp1252."),
    ] = None,
    missing: Annotated[
        list[str] | None,
        _repeated("--missing", "TEXT", "What stands for a missing number or date, as 0000-00-00."),
    ] = None,
    verbatim: Annotated[
        bool,
        typer.Option(
            "--verbatim", help="Keep spaces round text, the word NULL in text, and rows of totals."
        ),
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Write over --out, once the import has succeeded.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Turn tables into one SQLite file.

    Prints the types and keys that it chose. Each can be overruled with an option.
    """
    _check_out(out, replace)
    choices = Choices(
        _types(types),
        _pairs("--primary-key", primary_keys, "orders=id"),
        _pairs("--foreign-key", foreign_keys, "orders.buyer=customers"),
        _header_lines(header_lines or ()),
        *(decimal, dates),
        _delimiter(delimiter),
        _encodings(encodings or ()),
        *(verbatim, no_quotes),
        frozenset(map(str.strip, missing or ())),
    )
    # By default this signal would leave the gigabytes of a draft behind.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        imported = database.import_tables(sources, out, choices, progress)
    finally:
        signal.signal(signal.SIGTERM, before)
    tables = _described(imported)
    if as_json:
        print_result(json.dumps({"tables": tables, "notes": imported.notes}, indent=2))
    else:
        _print(tables, imported.notes)
    rows = sum(imported.rows.values())
    print_note(f"wrote {len(tables)} tables with {rows:,} rows to {out}; its db_id is {out.stem}")


def _check_out(out: Path, replace: bool) -> None:
    if out.suffix.lower() not in _SUFFIXES or out.is_dir():
        raise InputError(f"--out {out}: name a file that ends in {', '.join(_SUFFIXES)}")
    if out.exists() and not replace:
        raise InputError(f"{out} exists already; name another file, or add --replace")
    # SQLite would apply the old database's log to the new one.
    if logs := [one for end in ("-wal", "-journal") if (one := Path(f"{out}{end}")).exists()]:
        raise InputError(f"{logs[0]} shows that {out} is in use; close it, or name another file")


def _pairs(option: str, given: Sequence[str] | None, example: str) -> dict[str, str]:
    parts = [text.rpartition("=") for text in given or ()]
    for name, _, value in parts:
        if not (name.strip() and value.strip()):
            raise InputError(f"{option}: write it as in {option} {example}")
    return {name.strip(): value.strip() for name, _, value in parts}


def _types(given: Sequence[str] | None) -> dict[str, str]:
    types = {
        name: kind.lower() for name, kind in _pairs("--type", given, "orders.zip=text").items()
    }
    for name, kind in types.items():
        if kind not in TYPES:
            raise InputError(f"--type {name}: {kind!r} is no type; choose from {', '.join(TYPES)}")
    return types


def _header_lines(given: Sequence[str]) -> dict[str, int]:
    parts = [text.rpartition("=") for text in given]
    if not all(line.strip().isdecimal() and len(line) < 12 for _, _, line in parts):
        raise InputError("--header-line: give a line's number, as in 3 or orders=3")
    return {table.strip(): int(line) for table, _, line in parts}


def _delimiter(given: str | None) -> str | None:
    given = "\t" if given in ("tab", "\\t") else given
    if given is not None and (len(given) != 1 or given in '"\r\n '):
        raise InputError(f"--delimiter {given!r}: give one character, such as ';', or tab")
    return given


def _encodings(given: Sequence[str]) -> dict[str, str]:
    by_table = {table.strip(): name for table, _, name in (text.rpartition("=") for text in given)}
    for name in by_table.values():
        try:
            "".encode(name)
        except LookupError:
            raise InputError(f"--encoding {name!r} is unknown; try cp1252 or gb18030") from None
    return by_table


def _described(imported: database.Imported) -> list[dict[str, Any]]:
    keys = imported.keys
    return [
        {
            "name": table.name,
            "rows": imported.rows[table.name],
            "primary_key": keys.primary[table.name],
            "columns": [
                {
                    "name": column.name,
                    "type": column.sql_type,
                    "references": ".".join(keys.foreign.get((table.name, column.name), ())) or None,
                    "notes": column.notes,
                }
                for column in table.columns
            ],
        }
        for table in imported.tables
    ]


def _print(tables: list[dict[str, Any]], notes: list[str]) -> None:
    for table in tables:
        rows = []
        for column in table["columns"]:
            keys = ["primary"] * (column["name"] in table["primary_key"])
            keys += [f"-> {column['references']}"] * bool(column["references"])
            rows.append(
                (column["name"], column["type"], ", ".join(keys), "; ".join(column["notes"]))
            )
        print_table(
            ["column", "type", "key", "values"], rows, f"{table['name']}: {table['rows']:,} rows"
        )
        print_result("")
    for note in notes[:_MOST_NOTES]:
        print_result(f"Note: {note}")
    if len(notes) > _MOST_NOTES:
        print_result(f"Note: --json lists {len(notes) - _MOST_NOTES:,} more")
