import csv
import gzip
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sqlverdict import InputError
from sqlverdict.tasks.files import read_tasks, with_database, write_records
from sqlverdict.tasks.records import Task

ROWS = [
    ["db_id", "question", "gold_sql", "ordered", "evidence"],
    ["007", 'Who, or "what"; 谁?', "SELECT a, b\n\nFROM t", "FALSE", ""],
    ["007", "NA", '["SELECT 1", "SELECT 2"]', "", "'-' means no"],
]
TASKS = [
    Task("007", 'Who, or "what"; 谁?', ("SELECT a, b\n\nFROM t",), ordered=False),
    Task("007", "NA", ("SELECT 1", "SELECT 2"), evidence="'-' means no"),
]


def table(rows=ROWS, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n", **dialect).writerows(rows)
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, name="tasks.csv", *arguments, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_tasks(path, *arguments, **options)

    return read


SAVED = {
    "plain": table(),
    "semicolons": table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "mark and CRLF": table().replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": table(delimiter="\t").encode("utf-16"),
    "gzip": gzip.compress(table().encode()),
    "sep line": "sep=;\n" + table(delimiter=";"),
    "titles": 'SQL;;;;\nOur "tasks, by month\n\n' + table(delimiter=";"),
    "Markdown's rule": table([ROWS[0], [":---"] * 5, *ROWS[1:]], delimiter="|"),
    "blank rows": table([[], ROWS[0], [""] * 5, ROWS[1], [" "], ROWS[2], []]),
    "typed header": table([[" DB ID", "Question ", "Gold-SQL", "ORDERED", "Evidence"], *ROWS[1:]]),
    "index column": table([[at or "", *row] for at, row in enumerate(ROWS)]),
    "trailing delimiters": table([ROWS[0], *([*row, ""] for row in ROWS[1:])]),
    "short row": table([ROWS[0], ROWS[1][:-1], ROWS[2]]),
    "two files joined": table(ROWS[:2]) + "\ufeff" + table(ROWS[::2]),
    "German": table().replace("FALSE", "FALSCH"),
    "fenced": f"```csv\n{table()}```\n",
}


@pytest.mark.parametrize("name", ["tasks.csv", "tasks.TSV", "tasks.txt"])
@pytest.mark.parametrize("how", SAVED)
def test_however_it_was_saved(read, how, name):
    assert read(SAVED[how], name) == TASKS


def test_a_line_that_is_passed_over_is_named(read, caplog):
    first, second = read("Our tasks\n\n" + table())
    assert "line 1: above the header, so not a task: 'Our tasks'" in caplog.text
    assert (first.source[-6:], second.source[-6:]) == ("line 4", "line 7")


def test_tsv_with_no_quoting(read):
    (task,) = read('question\tsql\n"Help" is by whom?\tSELECT "a" FROM t\n', "tasks.tsv")
    assert (task.question, task.golds) == ('"Help" is by whom?', ('SELECT "a" FROM t',))


def test_a_row_that_a_stray_quote_swallows_is_warned_of(read, caplog):
    read(table())
    assert not caplog.text
    read('question\tsql\n"Help is by whom?\tSELECT 1\nWho sells a 12"\tSELECT 2\n', "tasks.tsv")
    assert "line 2: the question holds what looks like a whole row" in caplog.text


def test_a_cell_may_be_very_long(read):
    assert len(read(f"question,sql\n{'x' * 200_000},SELECT 1\n")[0].question) == 200_000


def test_a_gold_file_is_not_taken_for_a_table(read):
    sql = "SELECT id, question, query, day FROM log"
    assert read(f"{sql}\tshop\n", "gold.sql", need_questions=False) == [Task("shop", "", (sql,))]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (
            "question,sql\nA?,SELECT 1\nB?,SELECT a, b FROM t\n",
            "line 3: 3 cells under a header of 2",
        ),
        ("question,sql,note\nA?,SELECT 1,\nB, C?,SELECT 2,\n", "line 3: 4 cells"),
        ("question,sql,\nB?,SELECT a, b FROM t\n", "line 2: 3 cells"),
        ('question,sql\n"A?,SELECT 1\nB?,SELECT 2\n', "line 2: a quoted cell is not closed"),
        ('question,sql\n"A?,SELECT 1\nB?,"SELECT 2"\n', "line 2: a quoted cell is not closed"),
        ("A?,SELECT a FROM t\nquestion,sql\nB?,SELECT 2\n", "line 1: this looks like a task"),
        ("question,sql\nA?,SELECT 1\nsql,question\nSELECT 2,B?\n", "line 3: a second header"),
        ("question,sql,n\nA?,SELECT 1,1\nQuestion,query,n\n", "line 3: a second header"),
        ("Database,shop\nFrage,SQL\nA?,SELECT 1\n", "line 3: `question` is .*has Frage, SQL"),
        ("question,sql,sql\nA?,SELECT 1,SELECT 2\n", "line 1: two columns are named 'sql'"),
        ("question,sql,SQL\nA?,SELECT 1,SELECT 2\n", "line 2: 'sql' and 'SQL' differ"),
        ("question,sql\nA?,SELECT 1\nTotal,\n", "line 3: expected a query"),
        ("question,sql,output\nA?,,SELECT 'a guess'\n", "line 2: expected a query"),
        ("question,sql\nA?,\"['SELECT 1' 'SELECT 2']\"\n", "line 2: the list of queries is not"),
        ("Frage;Antwort\nA?;SELECT 1\n", "line 2: .*has Frage, Antwort.*--column question=NAME"),
        ("A?,SELECT a FROM t\n", "holds no tasks"),
        ("question,sql\n", "holds no tasks"),
        ("question,sql\nA?,SELECT 1\nCafé?,SELECT 2".encode("cp1252"), "line 3: .* not UTF-8"),
        (b"PK\x03\x04\0\0", "is a workbook"),
    ],
)
def test_what_is_in_doubt_is_refused(read, content, words):
    with pytest.raises(InputError, match=words):
        read(content)


def test_columns_can_be_mapped(read):
    content = "Titel\nFrage;query;Lösung;sql\nA?;B?;SELECT 1;SELECT 2\n"
    assert read(content, "t.csv", {"question": "FRAGE", "SQL": "lo\u0308sung"}, "shop") == [
        Task("shop", "A?", ("SELECT 1",))
    ]
    assert read(content, "t.csv", {"question": "query"}) == [Task("", "B?", ("SELECT 2",))]
    with pytest.raises(InputError, match="no column 'Tipp' to read evidence from; it has Frage"):
        read(content, "t.csv", {"question": "Frage", "evidence": "Tipp"})
    with pytest.raises(InputError, match="cannot map Frage=question"):
        read(content, "t.csv", {"Frage": "question"})


def test_a_mapped_gold_outranks_a_usual_one(read):
    content = "question,sql,expected\nA?,SELECT 1,[[2]]\n"
    assert read(content)[0].item() == {"db_id": "", "gold_sql": ["SELECT 1"], "ordered": None}
    (task,) = read(content, "t.csv", {"gold_rows": "expected"})
    assert task.item() == {"db_id": "", "gold_rows": [[2]], "ordered": None}


def test_the_only_database_fills_in(read):
    tasks = read("question,sql,db_id\nA?,SELECT 1,other\nB?,SELECT 2,\n")
    assert [task.db_id for task in with_database(tasks, ["shop"])] == ["other", "shop"]
    assert with_database(tasks[:1], ["a", "b"]) == tasks[:1]
    with pytest.raises(InputError, match=r"line 3: .*no `db_id`, and there are 2 databases \(a, b"):
        with_database(tasks, ["a", "b"])


def test_written_text_is_no_formula_and_reads_back(tmp_path):
    record = {"question": "=1+1", "sql": "-- why\nSELECT 1", "note": "\t@x", "n": "-1.5"}
    write_records(tmp_path / "out.csv", [record])
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file))[1] == ["\t=1+1", "\t-- why\nSELECT 1", "\t\t@x", "-1.5"]
    assert read_tasks(tmp_path / "out.csv")[0].record == record


cells = st.lists(st.sampled_from([*"a,;|\t\n\"'=-谁 ", "sql", "question"]), max_size=8).map("".join)


@settings(max_examples=60)
@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=3), st.sampled_from(["csv", "tsv"]))
def test_any_text_survives_a_table(tmp_path_factory, pairs, suffix):
    path = tmp_path_factory.getbasetemp() / f"any.{suffix}"
    records = [{"question": f"Q{question}?", "sql": f"SELECT{sql}"} for question, sql in pairs]
    write_records(path, records)
    assert [task.record for task in read_tasks(path)] == records
