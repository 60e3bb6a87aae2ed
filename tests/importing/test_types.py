"""What a column's text becomes."""

import pytest

from sqlverdict.errors import InputError


@pytest.fixture
def column(imported):
    def read(*cells, delimiter=",", beside="x", **options):
        rows = "".join(f'{beside}{delimiter}"{cell}"\n' for cell in cells)
        result = imported({"t.csv": f"other{delimiter}value\n{rows}"}, **options)
        read.notes = "; ".join(result.tables["t"]["columns"][1]["notes"])
        return [value for (value,) in result.query("SELECT value FROM t")]

    return read


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["1", "-20", "", "0"], [1, -20, None, 0]),
        (["1", "2.50", ".5", "1e-05", "−3"], [1.0, 2.5, 0.5, 1e-5, -3.0]),
        (["0.30000000000000004"], [0.30000000000000004]),
        (["10.00", "5.00-"], [10.0, -5.0]),
        (["7.0", "", "8.0"], [7, None, 8]),
        (["1.234", "2.000"], [1.234, 2.0]),
        (["1,234.50", "1,000,000"], [1234.5, 1e6]),
        (["1.234,5", "12,75"], [1234.5, 12.75]),
        (["1 234", "1'000"], [1234, 1000]),
        (["$1,200.50", "-$3.00", "($4.25)"], [1200.5, -3.0, -4.25]),
        (["12,50 €", "3 €"], [12.5, 3.0]),
        ([" $1,200.50 ", " $-   ", " $ (4.25)", "$   3.00"], [1200.5, 0.0, -4.25, 3.0]),
        (["1.200,00 EUR", "-   EUR", "-5,50 EUR"], [1200.0, 0.0, -5.5]),
        (["CHF 1'200.50", "CHF 3"], [1200.5, 3.0]),
        (["7%", "12.5%"], [0.07, 0.125]),
        (["1", "n/a", "#N/A", "NULL"], [1, None, None, None]),
        (["TRUE", "false", ""], [1, 0, None]),
        (["2024-02-29", "2024/1/5", "2024年3月1日"], ["2024-02-29", "2024-01-05", "2024-03-01"]),
        (["01/02/2024", "13/02/2024"], ["2024-02-01", "2024-02-13"]),
        (["01/02/2024", "2/13/2024"], ["2024-01-02", "2024-02-13"]),
        (["01.02.2024", "3.4.2024"], ["2024-02-01", "2024-04-03"]),
        (["5-Jan-2024", "March 3, 2024"], ["2024-01-05", "2024-03-03"]),
        (["1/13/2024 12:05 AM", "1/1/2024"], ["2024-01-13 00:05:00", "2024-01-01 00:00:00"]),
        (["2024-01-01 00:00:00", "2024-01-02 0:00"], ["2024-01-01", "2024-01-02"]),
        (
            ["2024-01-01T10:00:00.250Z", "2024-01-01 10:00+0530"],
            ["2024-01-01 10:00:00.25+00:00", "2024-01-01 10:00:00+05:30"],
        ),
        ([" a ", "NA", "NULL", '=""007""'], ["a", "NA", None, "007"]),
    ],
)
def test_values_get_their_types(column, cells, wanted):
    assert repr(column(*cells)) == repr(wanted)


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12"],
        ["12", "1234567890123456"],
        ["+4915112345", "+15551234"],
        ["1E5", "2E3"],
        ["1.2.10", "1.3.11"],
        ["10.0.0.1", "192.168.1.1"],
        ["192.168.100.101", "192.168.100.102"],
        ["99999999999999.99", "1.5"],
        ["5%", "7"],
        ["2024-01-31 10:00-11:00"],
        ["1.5", "1,5"],
        ["$5", "€5"],
        ["$5", "€-"],
        ["5 USD", "5 EUR"],
        ["CAD 101", "CAD 202"],
        ["USD100", "100USD"],
        ["TOP 10.5", "5 ALL"],
        ["2023-02-29", "2023-03-01"],
        ["13/01/2024", "01/13/2024"],
        ["(212)", "(415)"],
        ["١٢", "１２"],
        ["inf", "1_000", "0x1F"],
        ["NA", "-"],
    ],
)
def test_text_that_a_type_would_harm_stays_as_it_is(column, cells):
    assert column(*cells) == cells


def test_the_last_cell_of_a_long_column_counts_and_is_named(column):
    assert column(*map(str, range(9000)), "007")[-2:] == ["8999", "007"]
    assert column.notes == "text, because of '007' at line 9002"


@pytest.mark.parametrize(
    ("usual", "last", "wanted"),
    [
        ("1.5", "2", 2.0),
        ("1.5", "-0", 0.0),
        ("1.5", "02.5", "02.5"),
        ("1.5", "99999999999999.99", "99999999999999.99"),
        ("1.5", "1\n2", "1\n2"),
        ("1,5", "-2,25", -2.25),
        ("1,5", "2.5", "2.5"),
        ("1", "1\n2", "1\n2"),
        ("2024-01-31 10:00:00", "2024-02-29T00:00:00", "2024-02-29 00:00:00"),
        ("2024-01-31 10:00:00", "2023-02-29 10:00:00", "2023-02-29 10:00:00"),
        ("2024-01-31 10:00:00", "2024-01-31T24:00:00", "2024-01-31T24:00:00"),
    ],
)
def test_a_later_batch_is_read_as_closely_as_the_first(column, monkeypatch, usual, last, wanted):
    monkeypatch.setattr("sqlverdict.importing.reading.ROWS_A_BATCH", 2)
    values = column(usual, usual, "", last)
    assert repr(values[2:]) == repr([None, wanted])
    assert repr(values) == repr(column(last, "", usual, usual)[::-1])


def test_a_number_can_stand_for_a_missing_one(column):
    assert column("5", "-999", missing=["-999"]) == [5, None]


def test_what_was_changed_is_said(column):
    column("$1.50", "n/a")
    assert column.notes == "n/a read as missing; $ removed"
    column("5 EUR", "- EUR")
    assert column.notes == "EUR removed; a currency with a dash is 0"
    column("CAD 101")
    assert "if CAD is a currency here, give --type t.value=integer" in column.notes
    assert column("CAD 101", types=["t.value=integer"]) == [101]
    column("Hull", "York ")
    assert column.notes == "spaces round values removed, as from 'York '; see --verbatim"
    column("1.23457E+15")
    assert "a spreadsheet has rounded" in column.notes
    assert column(" a ", "NULL", verbatim=True) == [" a ", "NULL"]


@pytest.mark.parametrize(
    ("cell", "delimiter", "words", "cures"),
    [
        ("01/02/2024", ",", "2024-02-01 .*2024-01-02", {"dmy": "2024-02-01", "mdy": "2024-01-02"}),
        ("1,234", ",", r"1234 .*1\.234", {"point": 1234, "comma": 1.234}),
        ("1.234", ";", r"1\.234 .*1234", {"point": 1.234, "comma": 1234}),
    ],
)
def test_an_ambiguous_value_gets_a_message_whose_cures_work(column, cell, delimiter, words, cures):
    with pytest.raises(InputError, match=f"t.csv, line 3: '{cell}' in value could be {words}"):
        column("", cell, delimiter=delimiter)
    flag, kind = ("dates", "date") if "/" in cell else ("decimal", "real")
    for reading, wanted in cures.items():
        assert column(cell, delimiter=delimiter, **{flag: reading}) == [wanted]
        assert column(cell, delimiter=delimiter, types=[f"T.Value={kind}-{reading}"]) == [wanted]
    assert column(cell, delimiter=delimiter, types=["t.value=text"]) == [cell]


def test_another_column_of_the_file_settles_the_doubt(column):
    assert column("01/02/2024", beside="25/12/2023") == ["2024-02-01"]
    assert column.notes == "ISO dates, read day first"
    assert column("1.234", delimiter=";", beside="0,5") == [1234]
    with pytest.raises(InputError, match="could be"):
        column("1.250", beside='"1,2"')


def test_a_year_of_two_digits_is_not_guessed(column):
    with pytest.raises(InputError, match="years of two digits"):
        column("1/13/24")
    assert column("1/13/24", "1/2/99", dates="mdy") == ["2024-01-13", "1999-01-02"]


def test_the_user_sets_a_type_and_a_cell_that_does_not_fit_it_is_named(column):
    assert column("007", "1234567890123456", types=["t.value=integer"]) == [7, 1234567890123456]
    assert repr(column("1", types=["t.value=real"])) == "[1.0]"
    assert column("1", types=["t.value=text"]) == ["1"]
    with pytest.raises(InputError, match="line 3: 'soon' in value is no date"):
        column("2024-01-01", "soon", types=["t.value=date"])
    with pytest.raises(InputError, match="has fractions"):
        column("1.5", types=["t.value=integer"])
    with pytest.raises(InputError, match="did you mean value"):
        column("1", types=["t.valu=text"])


def test_a_minus_at_the_end_is_noted(column):
    assert (column("10-", "20"), column.notes) == ([-10, 20], "5- is -5")
