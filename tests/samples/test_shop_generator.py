"""The generator writes the committed files, and refuses what would not teach."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from data.generator.screening import teaches
from data.generator.shape import Shape
from data.generator.shapes import SEEN, UNSEEN

REPOSITORY = Path(__file__).resolve().parents[2]


def sample_files(root):
    paths = [*root.glob("db/*"), *root.glob("data/shop/*")]
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def test_committed_files_are_what_the_generator_writes(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "data.generator", "--out", tmp_path],
        cwd=REPOSITORY,
        env={**os.environ, "PYTHONHASHSEED": "random"},
        check=True,
    )
    written, committed = sample_files(tmp_path), sample_files(REPOSITORY)
    assert written.keys() == committed.keys()
    stale = [name for name in written if written[name] != committed[name]]
    assert not stale, "run `python -m data.generator`"
    assert not any(b"\\u" in content for content in written.values())


def test_every_shape_has_three_phrasings_in_each_language():
    for shape in (*SEEN, *UNSEEN):
        assert min(len(set(shape.en)), len(set(shape.zh))) >= 3, shape.name


def test_a_phrasing_must_mention_every_slot():
    with pytest.raises(ValueError, match="must use the slots"):
        Shape("vague", "SELECT {few}", en=("How many?",), zh=("{few}",))


@pytest.mark.parametrize(
    ("gold", "usable"),
    [
        ("SELECT name FROM t WHERE n < 2", True),
        ("SELECT name FROM t WHERE n < 9", False),  # No row lies on the boundary.
        ("SELECT name FROM t WHERE n = 9", False),
        ("SELECT COUNT(*) FROM t WHERE n = 9", False),
        ("SELECT MAX(n) FROM t WHERE n = 9", False),
        ("SELECT name FROM t ORDER BY n LIMIT 1", True),
        ("SELECT name FROM t ORDER BY n LIMIT 2", False),  # Cuts the tie.
        ("SELECT name FROM t ORDER BY n LIMIT 3", False),  # Holds the tie.
        ("SELECT name FROM t ORDER BY name LIMIT 4", False),  # Cuts nothing.
    ],
)
def test_screening(gold, usable):
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE t (name, n)")
        db.execute("INSERT INTO t VALUES ('a', 1), ('b', 2), ('c', 2), ('d', 3)")
        assert teaches(db, gold) is usable
