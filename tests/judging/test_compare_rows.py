import datetime
import enum
import sqlite3
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sqlverdict import Cause, InputError, compare_rows
from sqlverdict.verdict import CompareMode

CELLS = st.sampled_from([None, 0, 1, 1.0, 2, 0.3, 0.1 + 0.2, 0.304, "a", "1"])
TABLES = st.integers(1, 2).flatmap(
    lambda width: st.lists(st.lists(CELLS, min_size=width, max_size=width), min_size=1, max_size=2)
)


def values(rows):
    cells = (", ".join("NULL" if cell is None else repr(cell) for cell in row) for row in rows)
    return "VALUES " + ", ".join(f"({row})" for row in cells)


@settings(max_examples=60)
@given(TABLES, TABLES, st.sampled_from(["fair", "bird", "spider"]), st.booleans())
def test_it_agrees_with_the_verifier(judge, gold, other, mode, ordered):
    for candidate in (other, [row[::-1] for row in gold], gold[::-1]):
        result = judge(values(gold), values(candidate), ordered, compare=mode, explain=True)
        found = compare_rows(gold, candidate, compare=mode, ordered=ordered)
        assert bool(found) == found.match == (result.status == "match")
        assert (found.cause, found.detail) == (result.cause, result.detail)


def test_loose_rounds_and_takes_an_extra_column():
    assert compare_rows([(0.3,)], [("a", 0.304)], compare="loose")
    assert compare_rows([(0.3,)], [("a", 0.304)]).cause is Cause.COLUMN_COUNT
    assert compare_rows([(3,)], [tuple(range(100))], compare="loose").cause is Cause.GUESSES


def test_noise_is_zero_and_a_small_number_is_not():
    assert compare_rows([(0.0,)], [(0.1 + 0.2 - 0.3,)])
    assert not compare_rows([(0.0,)], [(1e-12,)])


@pytest.mark.parametrize("mode", CompareMode)
def test_no_rows(mode):
    assert compare_rows([], [], compare=mode)
    assert compare_rows([], [(1, 2)], compare=mode).cause is Cause.ROW_COUNT
    assert compare_rows([(1, 2)], [], compare=mode).cause is Cause.ROW_COUNT


def test_rows_as_drivers_give_them():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    gold = connection.execute("SELECT 1, 9007199254740993, 2.5, NULL, '2020-01-02', x'00', 'a'")
    row = [True, Decimal(2**53 + 1), Decimal("2.50"), float("nan"), datetime.date(2020, 1, 2)]
    assert compare_rows(gold, [[*row, memoryview(b"\0"), np.str_("a")]], compare="bird")
    assert compare_rows([(1, 2)], np.array([[1, 2]]), compare="bird")
    assert compare_rows([(1, 0)], np.array([[True, False]]), compare="bird")
    assert not compare_rows([(2**53,)], [(Decimal(2**53 + 1),)])


def test_times_from_data_frames_and_text_from_enums():
    tier = enum.Enum("Tier", {"GOLD": "gold"}, type=str)
    row = (
        np.datetime64("2020-01-02T03:04:05", "ns"),
        np.datetime64("NaT", "ns"),
        pd.NaT,
        tier.GOLD,
    )
    assert compare_rows([("2020-01-02 03:04:05", None, None, "gold")], [row], compare="bird")


@pytest.mark.parametrize(
    ("candidate", "words"),
    [
        ("SELECT 1", "candidate is of type str; give a list of rows"),
        (None, "candidate is of type NoneType"),
        ([1, 2], r"candidate\[0\] is of type int; give a list of cells"),
        (["ab"], r"candidate\[0\] is of type str"),
        ([{"a": 1}], r"candidate\[0\] is of type dict"),
        ([(1,), (1, 2)], r"candidate\[1\] has 2 cells"),
        ([()], r"candidate\[0\] has 0 cells"),
        ([([1],)], r"candidate\[0\] holds a list"),
        ([frozenset({1})], r"candidate\[0\] is of type frozenset"),
        ([bytearray(b"\1")], r"candidate\[0\] is of type bytearray"),
        ([(10**400,)], r"candidate\[0\] holds a number that SQLite cannot store"),
        ([(Decimal("sNaN"),)], r"candidate\[0\] holds a number that SQLite cannot store"),
        ([(np.timedelta64(1, "D"),)], r"candidate\[0\] holds a timedelta"),
        ([(np.clongdouble(1),)], "a cell is a number, text, bytes or None"),
    ],
)
def test_what_is_no_table_is_refused(candidate, words):
    with pytest.raises(InputError, match=words):
        compare_rows([(1,)], candidate)


def test_an_unknown_mode_is_refused():
    with pytest.raises(InputError, match="choose from fair, loose, bird, spider"):
        compare_rows([], [], compare="exact")
    with pytest.raises(InputError, match="choose from fair, loose, bird, spider"):
        compare_rows([], [], compare=["fair"])


def test_text_for_ordered_is_not_taken_for_true():
    with pytest.raises(InputError, match="ordered is 'false'; give True or False"):
        compare_rows([], [], ordered="false")


def test_it_starts_no_process_and_loads_no_engine():
    program = (
        "import sys, threading, psutil, sqlverdict\n"
        "assert sqlverdict.compare_rows([(1,)], [(1.0,)])\n"
        "assert not psutil.Process().children() and threading.active_count() == 1\n"
        "assert not {'apsw', 'pydantic', 'httpx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
