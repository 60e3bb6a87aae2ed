import itertools
import json
import sqlite3
from contextlib import closing

import pytest

from sqlverdict.cli.import_tables import import_tables


class Result:
    def __init__(self, path, report):
        self.path, self.notes = path, "\n".join(report["notes"])
        self.tables = {table["name"]: table for table in report["tables"]}

    def query(self, sql):
        with closing(sqlite3.connect(self.path)) as db:
            return db.execute(sql).fetchall()

    def dump(self):
        """Every definition and every value, with its type."""
        with closing(sqlite3.connect(self.path)) as db:
            return list(db.iterdump())

    def keys(self):
        """As the file itself declares them."""
        primary = {
            name: [
                c
                for (c,) in self.query(
                    f"SELECT name FROM pragma_table_info('{name}') WHERE pk ORDER BY pk"
                )
            ]
            for name in self.tables
        }
        foreign = {
            f"{name}.{row[3]}": f"{row[2]}.{row[4]}"
            for name in self.tables
            for row in self.query(f"SELECT * FROM pragma_foreign_key_list('{name}')")
        }
        return primary, foreign


@pytest.fixture
def imported(tmp_path, capsys):
    """Imports paths, or a new folder of files that are given by name with their content."""
    numbers = itertools.count()

    def run(*sources, **options):
        folder = tmp_path / f"import-{next(numbers)}"
        if isinstance(sources[0], dict):
            for name, content in sources[0].items():
                (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
            sources = [folder]
        out = options.pop("out", folder.with_suffix(".sqlite"))
        import_tables(list(sources), out, as_json=True, **options)
        return Result(out, json.loads(capsys.readouterr().out))

    return run
