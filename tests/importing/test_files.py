"""Files as people and programs save them, and what is left when an import fails."""

import gzip
import io
import subprocess
from datetime import date, datetime, timedelta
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
    "with a total and no label": ("t.csv", CLEAN + ",,,1234.6,\n"),
    "with the header again": ("t.csv", CLEAN.replace("\n2,", "\nid,name,zip,paid,day\n2,")),
    "typed with spaces": (
        "t.csv",
        CLEAN.replace(",name,", ", name ,").replace(",Zoë,", ", Zoë , "),
    ),
    "from a chat, with units": (
        "t.csv",
        "```csv\n" + CLEAN.replace("day\n", "day\n-,-,-,(EUR),\n") + "```\n",
    ),
    "with one unit": ("t.csv", CLEAN.replace("day\n", "day\n,,,(EUR),\n")),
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


@pytest.mark.parametrize(
    ("title", "table"),
    [
        ("Sales report,First quarter\n", "name,paid\nAl,5\nBo,6\n"),
        ("Sales report,Draft\n\n", "name,town\nAl,Hull\nBo,York\n"),
        ("Report:,Staff\n", "name,town\nAl,Hull\n"),
        ("Report,Sales\nExported,2024-05-01\n\n", "name,day\nAl,2024-01-31\n"),
        ("Who,When,What\n", "name,day,paid\nAl,2024-01-31,5\n"),
    ],
)
def test_the_header_is_asked_for_where_a_title_is_as_wide_as_the_table(imported, title, table):
    files, line = {"t.csv": title + table}, title.count("\n") + 1
    with pytest.raises(InputError, match=f"or a title .*--header-line 1 or --header-line {line}"):
        imported(files)
    assert imported(files, header_lines=[str(line)]).dump() == imported({"t.csv": table}).dump()


@pytest.mark.parametrize(
    "rows",
    [
        "Al,n/a\nBo,5\nCy,6",
        "Al,A12\nBo,5\nCy,6",
        "Al,5\nBo,unknown\nCy,6",
        "\nAl,5\nBo,6\nCy,7",
        "Al,Hull\n\nBo,York\nCy,Bath",
        "\nAl,Hull\n\nBo,York\n\nCy,Bath",
    ],
)
def test_an_odd_row_is_not_taken_for_a_second_header(imported, rows):
    assert imported({"t.csv": f"name,value\n{rows}\n"}).tables["t"]["rows"] == 3


@pytest.mark.parametrize(
    ("last", "rows", "words"),
    [
        (",7,0.3", 2, "line 4: skipped, the sums of the rows above"),
        (",,0.3\n\nSource: the till", 2, "line 4: skipped, the sums"),
        (",7,0.15", 3, "line 4: kept, but is it a total?"),
        ("Итого,7,0.3", 3, "line 4: kept, but is it a total?"),
        (",7,0.3\nCy,1,1\n,1,1\n,8,1.3", 6, "line 7: kept, but is it a total?"),
        (",8,0.4", 3, ""),
    ],
)
def test_a_total_with_no_label_is_known_by_its_sums(imported, last, rows, words):
    files = {"t.csv": f"name,rowid,paid\nAl,3,0.1\nBo,4,0.2\n{last}\n"}
    result = imported(files)
    assert result.query("SELECT count(*) FROM t") == [(result.tables["t"]["rows"],)] == [(rows,)]
    assert words in result.notes if words else not result.notes
    assert imported(files, verbatim=True).tables["t"]["rows"] >= max(rows, 3)


def test_partitions_make_one_table_with_their_folders_values(imported, tmp_path):
    rows = [(1, 2023, "a/b c", "01"), (2, 2024, None, "02"), (3, 2024, "x=y", "11")]
    names = ["n", "year", "shop", "month"]
    table = pa.table(dict(zip(names, zip(*rows, strict=True), strict=True)))
    parquet.write_to_dataset(table, folder := tmp_path / "sales", partition_cols=names[1:])
    assert imported(folder).query("SELECT * FROM sales ORDER BY n") == rows
    assert imported(folder / "year=2023").query("SELECT * FROM sales") == rows[:1]
    result = imported(
        {
            "twice/n=1/data_0.parquet": parquet_of(n=[1]),
            "day=1/lone.parquet": parquet_of(n=[1]),
            **{f"day={day}/daily.parquet": parquet_of(n=[1]) for day in (1, 2)},
        }
    )
    assert result.query("SELECT * FROM twice, lone") == [(1, 1)]
    assert result.query("SELECT * FROM daily") == [(1, 1), (1, 2)]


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


def test_a_duration_is_in_hours_as_the_sheet_shows_it(imported):
    spans = {"26:00:00": 93_600, "00:01:05.500": 65.5, "-01:30:00": -5400}
    rows = [["took"], *([timedelta(seconds=seconds)] for seconds in spans.values())]
    result = imported({"t.xlsx": workbook(t=rows)})
    assert result.query("SELECT took FROM t") == [(text,) for text in spans]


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


def test_what_a_source_holds_as_a_number_is_never_read_with_a_decimal_comma(imported):
    files = {
        "t.xlsx": workbook(
            S=[["kg", "price", "mixed"], [1.125, "38,40", 1.125], [2.375, "1,5", "12,5"]]
        ),
        "u.parquet": parquet_of(kg=[Decimal("1.250")]),
    }
    result = imported(files, decimal="comma")
    assert result.query("SELECT * FROM t") == [(1.125, 38.4, "1.125"), (2.375, 1.5, "12,5")]
    assert result.query("SELECT * FROM u") == [(1.25,)]


def test_a_cells_format_says_what_it_is(imported, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["version", "zip", "price", "lines"])
    book.active.append(["1.10", 5010001, 7, "a_x000D_\nb"])
    for cell, shown in zip(book.active[2], ("@", "00000\\-0000", "0.00", "General"), strict=True):
        cell.number_format = shown
    book.save(path := tmp_path / "t.xlsx")
    assert repr(imported(path).query("SELECT * FROM t")) == repr(
        [("1.10", "00501-0001", 7.0, "a\nb")]
    )


def test_sparks_last_date_and_a_uuid_survive(imported, tmp_path):
    table = pa.table({"until": [datetime(9999, 12, 31)], "id": pa.array([bytes(16)], pa.uuid())})
    parquet.write_table(table, path := tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    assert imported(path).query("SELECT * FROM t") == [
        ("9999-12-31", "00000000-0000-0000-0000-000000000000")
    ]


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ("part;price, net\nBolt;1,50\n", {}, [("Bolt", 1.5)]),
        ('part\tsize\n"Big" pipe\t"\n', {"no_quotes": True}, [('"Big" pipe', '"')]),
        ('name,home\nAnn,"1 St\nRome"\nBob,\n', {}, [("Ann", "1 St\nRome"), ("Bob", None)]),
        (
            "a,b,c\r\r\nAnn,Rome,\r\r\nAl,Rome,\r\r\nBob,,\r\r\n",
            {},
            [("Ann", "Rome", None), ("Al", "Rome", None), ("Bob", None, None)],
        ),
        ("a,b\nx,1,\ny,2,\n", {}, [("x", 1), ("y", 2)]),
        (
            "a,b\nx,00/00/0000\ny,2024-01-02\n",
            {"missing": ["00/00/0000"]},
            [("x", None), ("y", "2024-01-02")],
        ),
    ],
)
def test_no_row_and_no_cell_is_lost(imported, text, options, rows):
    assert imported({"t.csv": text}, **options).query("SELECT * FROM t") == rows


def test_totals_and_short_rows_within_a_table_are_pointed_out(imported):
    notes = imported({"t.csv": "a,b\nx,1\nSubtotal x,1\ny\nz\nw,2\n"}).notes
    assert "line 3: kept, but is it a total?" in notes
    assert "line 4, 5: too few cells" in notes


def test_another_encoding_is_named_and_never_guessed(imported):
    files = {"t.csv": CLEAN.encode("cp1252")}
    with pytest.raises(InputError, match=r"line 2: the text is not utf-8; .*--encoding"):
        imported(files)
    assert imported(files, encodings=["cp1252"]).query("SELECT * FROM t") == ROWS
    for other, option in ((CLEAN, "t=cp1252"), ("\ufeff" + CLEAN, "cp1252")):
        assert (
            imported(files | {"u.csv": other}, encodings=[option]).query("SELECT * FROM u") == ROWS
        )


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"t.csv": "a,b\n1,2\n3,4\n5,6,7\n"}, "line 4: 3 cells under a header of 2 names"),
        ({"t.csv": "name,town\nLee, Al,Hull\nRay, Bo,York\n"}, "line 2: 3 cells under a header"),
        ({"t.csv": "id,paid,note\n1,5,\n2,1,250,\n"}, "line 3: 4 cells under a header"),
        ({"t.tsv": 'a\tb\nx\t"\ny\tz\nw\t"\n'}, "whole rows.*--no-quotes"),
        ({"t/a=1/part-0.parquet": parquet_of(n=[1]), "t/_delta_log/0.json": ""}, "Delta's"),
        ({"t/data/0-a.parquet": parquet_of(n=[1]), "t/metadata/1.metadata.json": ""}, "Iceberg's"),
        ({f"t/{key}=1/part-0.parquet": parquet_of(n=[1]) for key in "ab"}, "other columns"),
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
