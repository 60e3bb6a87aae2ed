import json
import shlex
import subprocess
import sys

import pytest

from sqlverdict import InputError, Verifier
from sqlverdict.tasks.audit import audit_tasks
from sqlverdict.tasks.files import read_tasks
from sqlverdict_train.cli.init import init
from sqlverdict_train.config.loading import load_recipe
from tests.databases import build
from tests.servers import run_cli

TABLES = """
    CREATE TABLE "order" (id INTEGER PRIMARY KEY, "who's ""it" TEXT, 价格 REAL);
    CREATE TABLE line (id INTEGER PRIMARY KEY, "order" INTEGER REFERENCES "order");
"""
ROWS = """
    INSERT INTO "order" VALUES (1, 'O''Neil, =x', 2.5), (2, 'Bo', 4);
    INSERT INTO line VALUES (1, 1), (2, 1);
"""
BASE_INSTALL = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "trl", "datasets", "pyarrow"]))
from sqlverdict.cli.main import main
main()
"""


def commands(printed):
    return [shlex.split(line)[1:] for line in printed.splitlines() if line.startswith("  ")]


def test_the_printed_commands_work_from_a_base_install(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    database = build(tmp_path / 'it\'s "$HOME" \\.sqlite', TABLES + ROWS)
    folder = "-my $project's"
    arguments = [sys.executable, "-c", BASE_INSTALL, "init", "--db", database.name]
    arguments += ["--count", "12", "--", folder]
    printed = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
    audit, train, ask = commands(printed)
    report = json.loads(run_cli(*audit, "--json").stdout)
    assert report["usable"] == report["total"] == 12
    assert (train[2:], ask[3:]) == (["--out", ask[1]], ["--db", database.name])
    data = load_recipe(train[1]).data
    assert data.databases == [str(database)]
    assert (len(read_tasks(data.train)), len(read_tasks(data.test))) == (10, 2)
    assert all(task.record["shape"] for task in read_tasks(audit[1]))
    assert any("JOIN" in task.golds[0] for task in read_tasks(audit[1]))


def test_a_script_with_no_rows(tmp_path, capsys):
    (tmp_path / "mine.sql").write_text(TABLES)
    init(tmp_path, tmp_path / "mine.sql")
    assert commands(capsys.readouterr().out)[0][-2:] == ["--variants", "16"]
    assert '"./mine.sql"' in (tmp_path / "recipe.toml").read_text()
    recipe = load_recipe(str(tmp_path / "recipe.toml"))
    tasks = read_tasks(recipe.data.train)
    with Verifier(recipe.data.databases, workers=1) as verifier:
        assert audit_tasks(tasks, verifier, variants=recipe.reward.variants).usable() == tasks


def test_a_folder_of_databases(tmp_path, capsys):
    for name in ("a", "b"):
        build(tmp_path / f"{name}.sqlite", TABLES + ROWS)
    init(tmp_path / "new", tmp_path, count=10)
    tasks = read_tasks(tmp_path / "new/tasks.csv")
    assert {task.db_id for task in tasks} == {"a", "b"}
    assert commands(capsys.readouterr().out)[2][-1] == f"--db-id={tasks[0].db_id}"


@pytest.mark.parametrize("name", ["recipe.toml", "tasks.csv"])
def test_nothing_is_overwritten(tmp_path, library, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="never overwrites"):
        init(tmp_path, library)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


@pytest.mark.parametrize(
    ("content", "words"), [(None, "does not exist"), ("", "no table"), ("x" * 200, "not a")]
)
def test_a_bad_database_leaves_nothing(tmp_path, content, words):
    if content is not None:
        (tmp_path / "x.db").write_text(content)
    with pytest.raises(InputError, match=words):
        init(tmp_path / "new", tmp_path / "x.db")
    assert not (tmp_path / "new").exists()


def test_a_folder_that_cannot_be_made(library):
    with pytest.raises(InputError, match="cannot be created"):
        init(library / "library.sqlite" / "new", library, count=5)
