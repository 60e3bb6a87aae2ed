"""Files as people and programs save them, and what is left when an import fails."""

import gzip
import io
import subprocess
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from sqlverdict.errors import InputError
from tests.servers import COMMAND, run_cli, wait_for

CLEAN = 'id,name,zip,paid,day\n1,Zoë,00501,1234.5,2024-01-31\n2,"Lee, ""Al""",10001,0.1,\n'
ROWS = [(1, "Zoë", "00501", 1234.5, "2024-01-31"), (2, 'Lee, "Al"', "10001", 0.1, None)]
GERMAN = 'id;name;zip;paid;day\n1;Zoë;00501;1.234,50;31.01.2024\n2;"Lee, ""Al""";10001;0,10;\n'


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "old" else "visible"
        for row in rows:
            sheet.append(row)
        for cell in sheet["D"]:
            cell.number_format = "00000" if title == "Tabelle1" else cell.number_format
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def parquet_of(**columns):
    parquet.write_table(pa.table(columns), saved := io.BytesIO())
    return saved.getvalue()


SHEET = [
    ["Sales report"],
    [],
    [None, "id", "name", "zip", "paid", "day"],
    [None, 1, "Zoë", 501, 1234.5, datetime(2024, 1, 31)],
    [None, 2.0, 'Lee, "Al"', 10001, 0.3 - 0.2, None],
    [None, "Total", None, None, 1234.6],
]
SAVED = {
    "with a byte-order mark and CRLF": ("t.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
    "with an old Mac's line ends": ("t.CSV", CLEAN.replace("\n", "\r")),
    "as Unicode text": ("t.tsv", GERMAN.replace(";", "\t").encode("utf-16")),
    "in a German spreadsheet": ("t.csv", "sep=;\n" + GERMAN),
    "under a title": ("t.csv", "Sales;;;;\nExported;2024-05-01;;;\n;;;;\n" + GERMAN),
    "with empty margins": (
        "t.csv",
        "".join(f",{line},,\n" for line in CLEAN.splitlines()) + ",,,\n",
    ),
    "with a total and a remark": ("t.csv", CLEAN + "Total,,,1234.6,\n\nSource: the till\n"),
    "with the header again": ("t.csv", CLEAN.replace("\n2,", "\nid,name,zip,paid,day\n2,")),
    "typed with spaces": (
        "t.csv",
        CLEAN.replace(",name,", ", name ,").replace(",Zoë,", ", Zoë , "),
    ),
    "from a chat, with units": (
        "t.csv",
        "```csv\n" + CLEAN.replace("day\n", "day\n-,-,-,(EUR),\n") + "```\n",
    ),
    "gzipped": ("t.csv.gz", gzip.compress(CLEAN.encode())),
    "as a workbook": ("t.xlsx", workbook(Tabelle1=SHEET, Empty=[], old=[["x"], [1]])),
    "as Parquet": (
        "t.parquet",
        parquet_of(
            id=[1, 2],
            name=pa.array([row[1] for row in ROWS]).dictionary_encode(),
            zip=["00501", "10001"],
            paid=pa.array([1234.5, 0.1], pa.float32()),
            day=[date(2024, 1, 31), None],
            __index_level_0__=[7, 9],
        ),
    ),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_saved_file_gives_the_same_database_as_a_clean_one(imported, how):
    clean = imported({"t.csv": CLEAN})
    assert clean.query("SELECT * FROM t") == ROWS
    assert imported(dict([SAVED[how]])).dump() == clean.dump()


def test_each_skipped_line_is_named_and_a_total_can_be_kept(imported):
    files = {"t.csv": "Oil firms\nname,staff\nShell,5\nTotal,4\n"}
    assert "line 1: skipped, above the header: 'Oil firms'" in imported(files).notes
    assert "line 4: skipped, below the table: 'Total | 4'" in imported(files).notes
    assert imported(files, verbatim=True).query("SELECT name FROM t") == [("Shell",), ("Total",)]


def test_the_header_is_asked_for_where_the_first_row_looks_like_data(imported):
    files = {"t.csv": "town,2023\nHull,4\n"}
    with pytest.raises(InputError, match=r"line 1: .*'2023' looks like data; add --header-line 1"):
        imported(files)
    assert imported(files, header_lines=["1"]).query('SELECT "2023" FROM t') == [(4,)]
    assert imported(files, header_lines=["t=0"]).query("SELECT column_2 FROM t") == [(2023,), (4,)]


def test_folders_sheets_and_parts_become_tables_and_names_stay_text(imported):
    odd = 'a"); DROP TABLE x; --'
    result = imported(
        {
            "2024 Order list.csv": 'order,"a""); DROP TABLE x; --"\n1,2\n',
            "book.xlsx": workbook(Staff=[["name"], ["Al"]], Teams=[["name"], ["Red"]]),
            "events/part-0.parquet": parquet_of(n=[1]),
            "events/part-1.parquet": parquet_of(n=[2]),
            "names.csv": 'name\n"Lee, Al"\nBo\n',
            "no rows.csv": "a,b\n",
            **dict.fromkeys(("~$book.xlsx", "._x.csv", "events/_SUCCESS", "notes.txt"), "junk"),
        }
    )
    rows = {"t_2024_Order_list": 1, "Staff": 1, "Teams": 1, "events": 2, "names": 2, "no_rows": 0}
    assert {name: table["rows"] for name, table in result.tables.items()} == rows
    assert result.query("SELECT name FROM pragma_table_info('t_2024_Order_list')") == [
        ("order",),
        (odd,),
    ]
    assert "notes.txt: skipped" in result.notes


def test_parquets_own_types_hold_without_loss(imported):
    columns = {
        "code": ["12"],
        "big": pa.array([2**64 - 1], pa.uint64()),
        "price": [Decimal("12.50")],
        "at": pa.array([1_700_000_000_000_000_001], pa.timestamp("ns")),
        "yes": [True],
        "raw": [b"\0\1"],
        "tags": [["a", "é"]],
    }
    wanted = ("12", str(2**64 - 1), 12.5, "2023-11-14 22:13:20.000000001", 1, b"\0\1", '["a", "é"]')
    assert imported({"t.parquet": parquet_of(**columns)}).query("SELECT * FROM t") == [wanted]


def test_another_encoding_is_named_and_never_guessed(imported):
    files = {"t.csv": CLEAN.encode("cp1252")}
    with pytest.raises(InputError, match=r"line 2: the text is not utf-8; .*--encoding"):
        imported(files)
    assert imported(files, encoding="cp1252").query("SELECT * FROM t") == ROWS


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"t.csv": "a,b\n1,2\n3,4\n5,6,7\n"}, "line 4: 3 cells under a header of 2 names"),
        ({"t.csv": "name,town\nLee, Al,Hull\nRay, Bo,York\n"}, "line 2: 3 cells under a header"),
        ({"t.csv": 'a,b\n1,"2\n3,4\n'}, "line 2: a quoted cell is not closed"),
        ({"t.csv": "a,A\n1,2\n"}, "two columns are named 'a'"),
        ({"t.csv": "a,b\n1,\0\n"}, "line 2 holds a NUL"),
        ({"t.csv": ""}, "is empty"),
        ({"t.csv.gz": gzip.compress(CLEAN.encode())[:30]}, "damaged gzip"),
        ({"t.csv": CLEAN, "T.tsv": CLEAN}, "both make the table"),
        ({"t.xlsx": "junk"}, "cannot be read as a workbook"),
        ({"t.xls": "junk"}, "save it as .xlsx or CSV"),
        ({"t.parquet": "junk"}, "cannot be read as Parquet"),
        ({"notes.txt": "junk"}, "no table in"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_the_old_file(imported, tmp_path, files, words):
    (out := tmp_path / "out" / "data.sqlite").parent.mkdir()
    out.write_text("old")
    with pytest.raises(InputError, match=words):
        imported(files, out=out, replace=True)
    assert {path.name: path.read_text() for path in out.parent.iterdir()} == {out.name: "old"}


def test_the_command_says_what_it_decided_and_writes_over_nothing_unasked(tmp_path):
    (source := tmp_path / "t.csv").write_text(CLEAN)
    done = run_cli("import", source, "--out", out := tmp_path / "firm.sqlite")
    assert done.returncode == 0
    assert ["id", "INTEGER", "primary"] in [line.split() for line in done.stdout.splitlines()]
    assert "its db_id is firm" in done.stderr
    again = run_cli("import", source, "--out", out)
    assert (again.returncode, "add --replace" in again.stderr) == (2, True)


@pytest.mark.slow
def test_a_signal_leaves_nothing_behind(tmp_path):
    (source := tmp_path / "t.csv").write_text("a,b\n" + "1.5,x\n" * 3_000_000)
    command = [*COMMAND, "import", source, "--out", tmp_path / "out" / "t.sqlite"]
    with subprocess.Popen(command) as process:
        wait_for(lambda: list(tmp_path.glob("out/.t.sqlite.*")))
        process.terminate()
    assert (process.returncode, list((tmp_path / "out").iterdir())) == (143, [])
