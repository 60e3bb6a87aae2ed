"""A program written against a release keeps working."""

import json
import pickle
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

import sqlverdict
from sqlverdict.moved import moved_modules
from tests.compatibility.surface import RECORD, declared, surface

RECORDED = json.loads(RECORD.read_text())
RELEASED_MODULES = Path(__file__).with_name("modules_of_9d94ff6.txt").read_text().split()

pytestmark = pytest.mark.filterwarnings("ignore:.* has moved:DeprecationWarning")


def accepts(now, then):
    """Whether every call that fitted the parameters `then` fits those `now`."""
    now, then = now.split(), then.split()
    by_position = [[one.rstrip("=") for one in side if one[0] != "*"] for side in (now, then)]
    optional_now, optional_then = (
        {one.strip("*="): one.endswith("=") or one.startswith("**") for one in side}
        for side in (now, then)
    )
    return (
        by_position[0][: len(by_position[1])] == by_position[1]
        and optional_then.keys() <= optional_now.keys()
        and all(
            is_optional or optional_then.get(name) is False
            for name, is_optional in optional_now.items()
        )
    )


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        ("a b= *c=", True),
        ("a= b= d= *c= **more", True),
        ("a b= c=", True),
        ("b= a *c=", False),
        ("a b *c=", False),
        ("a *b= *c=", False),
        ("a b=", False),
        ("a b= *c= *d", False),
    ],
)
def test_what_counts_as_compatible(now, expected):
    assert accepts(now, "a b= *c=") is expected


@pytest.mark.parametrize("path", RECORDED)
def test_a_public_name_takes_the_calls_that_it_took(path):
    now = surface(path)
    recorded = RECORDED[path].items()
    assert [key for key, then in recorded if key not in now or not accepts(now[key], then)] == []


def test_the_page_the_record_and_the_packages_agree():
    paths = declared()
    assert set(paths) <= RECORDED.keys(), "run python -m tests.compatibility.surface"
    for package in ("sqlverdict", "sqlverdict_train.rewards", "sqlverdict_train.hooks"):
        names = {path.split(":")[1] for path in paths if path.startswith(f"{package}:")}
        assert names == set(import_module(package).__all__)


def test_every_released_module_imports():
    assert len(RELEASED_MODULES) > 200
    for name in RELEASED_MODULES:
        assert import_module(name).__name__ == name


def test_no_file_hides_an_entry_of_the_table():
    for package, table in moved_modules().items():
        assert table
        assert [old for old in table if find_spec(f"{package}.{old}").has_location] == []


def test_an_old_path_warns_once_at_the_line_that_imports_it():
    program = (
        "import sqlverdict\n"
        "from sqlverdict.verify.extract import extract_sql\n"
        "import sqlverdict.verify.extract\n"
        "assert extract_sql is sqlverdict.extract_sql is sqlverdict.verify.extract.extract_sql\n"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stderr.splitlines() == [
        "<string>:2: DeprecationWarning: sqlverdict.verify.extract has moved; "
        "import from sqlverdict.sql.extraction.extract"
    ]


def test_the_trainers_old_paths_work_when_imported_first():
    program = "from sqlverdict_train.recipes.loading import load_recipe; load_recipe('smoke')"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_old_names_are_the_same_objects():
    from sqlverdict.verify.compare import bird

    from sqlverdict.compare.modes import bird_difference

    assert bird.difference is bird_difference
    assert pickle.loads(b"csqlverdict.verifier\nVerifier\n.") is sqlverdict.Verifier
    with pytest.raises(ModuleNotFoundError):
        import_module("sqlverdict.verify.never_there")
