"""A prompt that is too long. Here a character is a token, or a word is."""

import random
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from sqlverdict import Verifier
from sqlverdict.protocol import Column, DatabaseSchema, ForeignKey, Table
from sqlverdict.tasks.prompts import PromptBuilder, PromptSettings, TokenLimit, shrunk_steps
from sqlverdict.tasks.records import Task
from tests.databases import build

SCHOOL = """
CREATE TABLE bus (id INTEGER PRIMARY KEY, plate TEXT, seats INT CHECK (seats > 0));
CREATE TABLE student (id INTEGER PRIMARY KEY, surname TEXT, land TEXT, hobby TEXT,
                      bus INT REFERENCES bus);
CREATE TABLE menu (day TEXT, dish TEXT);
CREATE TABLE link (a INT REFERENCES student(id), b INT REFERENCES course(id), remark TEXT);
CREATE TABLE course (id INTEGER PRIMARY KEY, title TEXT, room TEXT);
INSERT INTO bus VALUES (1, 'AB 12', 40);
INSERT INTO student VALUES (1, 'Silva', 'Portugal', 'chess', 1), (2, 'Meier', 'Chile', 'judo', 1);
INSERT INTO menu VALUES ('Monday', 'soup');
INSERT INTO course VALUES (1, 'Algebra', 'north');
"""
ODD = """
CREATE TABLE "order" ("select" "group" PRIMARY KEY, "a""b" DECIMAL(10, 2) DEFAULT (1), -- note
  "Free Meals (%)" "odd; type", twice AS ("a""b" * 2), 城市 VARCHAR (9), UNIQUE (城市, "a""b"));
CREATE TABLE part (x INT, y INT, size, PRIMARY KEY (y, x)) WITHOUT ROWID;
CREATE TABLE piece (id INTEGER PRIMARY KEY AUTOINCREMENT, px, py, up REFERENCES piece,
  o REFERENCES "ORDER", gone REFERENCES nowhere(id), lone REFERENCES part,
  FOREIGN KEY (px, py) REFERENCES part(x, y));
"""
QUESTION = "Which course title do students from Portugal take?"
STYLES = ["names", "typed", "ddl"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("databases")
    (described := root / "school" / "database_description").mkdir(parents=True)
    build(root / "school" / "school.sqlite", SCHOOL)
    build(root / "odd.sqlite", ODD)
    for table, row in (("menu", "dish,what is for lunch"), ("course", "title,as in the syllabus")):
        (described / f"{table}.csv").write_text(f"original_column_name,column_description\n{row}\n")
    return root


@pytest.fixture(scope="module")
def verifier(folder):
    with Verifier(folder, workers=1) as verifier:
        yield verifier


def size(prompt):
    return sum(len(message["content"]) for message in prompt)


def every_size(fetch, task, databases=(), **settings):
    """The whole prompt, and then each that a limit just under the last one gives."""
    prompts = []

    def limit(_whole):
        return TokenLimit(size, size(prompts[-1]) - 1) if prompts else None

    builder = PromptBuilder(fetch, PromptSettings(**settings), databases, limit=limit)
    while (prompt := builder.for_task(task)) not in prompts[:1]:
        assert not prompts or size(prompt) < size(prompts[-1])
        prompts.append(prompt)
    return prompts


def school(verifier, folder, style, question=QUESTION):
    settings = {"schema_style": style, "sample_values": 2, "question_values": 3}
    return every_size(verifier.schema, Task("school", question, ()), [folder], **settings)


def created(prompt):
    """The columns and the foreign keys that a prompt's statements make."""
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(prompt[-1]["content"].rpartition("\n\n")[0])
        columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_xinfo(t.name) c"
        keys = 'SELECT t.name, k."table" FROM sqlite_master t, pragma_foreign_key_list(t.name) k'
        return set(connection.execute(columns)), set(connection.execute(keys))


@pytest.mark.parametrize("style", STYLES)
def test_things_go_in_the_stated_order_and_one_at_a_time(verifier, folder, style):
    prompts = school(verifier, folder, style)
    steps = [step for prompt in prompts for step in shrunk_steps(prompt)]
    order = [step for step in dict.fromkeys(steps) if step != "ddl"]
    assert order[:3] == ["descriptions", "sample_values", "question_values"]
    assert set(order[3:]) == {"columns", "tables"}
    assert ("ddl" in steps) == (style == "ddl")
    whole, first, second, third = (set(p[-1]["content"].splitlines()) for p in prompts[:4])
    assert whole - first == {"-- dish: what is for lunch"}
    assert first - second == {"-- title: as in the syllabus"}
    assert len(second - third) == 1


@pytest.mark.parametrize("style", STYLES)
def test_related_tables_outlast_the_rest_with_their_join_path(verifier, folder, style):
    texts = [prompt[-1]["content"] for prompt in school(verifier, folder, style)]
    assert all(text.endswith(f"Question: {QUESTION}") for text in texts)
    schemas = [text.rpartition("\n\n")[0] for text in texts]
    both = [at for at, one in enumerate(schemas) if "land" in one and "title" in one]
    assert all("link" in schemas[at] for at in both)
    assert not any(word in schemas[both[-1]] for word in ("menu", "plate", "hobby", "remark"))
    assert "Values: student.land = 'Portugal'" in texts[both[-1]]


def test_a_path_that_no_key_declares_is_kept_too(tmp_path):
    script = """CREATE TABLE cities (id, mayor, area); CREATE TABLE noise (id, hum, buzz);
                CREATE TABLE t7 (remark, city_id, RiverId); CREATE TABLE river (id, depth, fish);"""
    build(tmp_path / "land.sqlite", script)
    with Verifier(tmp_path, workers=1) as verifier:
        prompts = every_size(verifier.schema, Task("land", "Each mayor and fish?", ()))
    wanted = "cities(id, mayor)\nt7(city_id, RiverId)\nriver(id, fish)\n\n"
    assert any(prompt[-1]["content"].startswith(wanted) for prompt in prompts)


@pytest.mark.parametrize("question", ["Free meals?", "The size of each piece?", "哪个城市？", "?"])
def test_shrunk_ddl_is_valid_and_points_at_nothing_absent(verifier, question):
    whole, *prompts = every_size(verifier.schema, Task("odd", question, ()), schema_style="ddl")
    assert len(prompts) > 3
    for prompt in prompts:
        columns, keys = created(prompt)
        assert columns <= created(whole)[0]
        assert {parent.lower() for _, parent in keys} <= {table for table, _ in columns}
    assert ("piece", "part") in created(prompts[0])[1]


@pytest.mark.parametrize(
    ("question", "column"),
    [("How many free meals?", "Free Meals (%)"), ("哪个城市？", "城市"), ("Sizes?", "size")],
)
def test_the_column_that_is_asked_about_goes_last(verifier, question, column):
    *_, least = every_size(verifier.schema, Task("odd", question, ()), schema_style="ddl")
    assert column in {name for _, name in created(least)[0]}


def test_a_description_relates_a_column_even_when_it_is_not_shown(verifier, folder):
    *_, least = school(verifier, folder, "names", "What is for lunch?")
    assert least[-1]["content"].startswith("menu(dish)\n")


def test_gold_and_earlier_questions_change_nothing(verifier):
    def builder():
        return PromptBuilder(verifier.schema, limit=TokenLimit(size, 260))

    used, task = builder(), Task("school", QUESTION, ("SELECT dish FROM menu",))
    used.messages("school", "Which dish?")
    assert shrunk_steps(used.for_task(task))
    assert used.for_task(task) == builder().for_task(replace(task, golds=()))


@pytest.mark.parametrize(
    ("limit", "settings"),
    [(10_000, {}), (20, {}), (200, {"shrink": False}), (20, {"wrap": "never"})],
)
def test_a_prompt_that_fits_or_cannot_or_may_not_be_shrunk_stays_whole(verifier, limit, settings):
    task, settings = Task("school", QUESTION, ()), PromptSettings(**settings)
    prompt = PromptBuilder(verifier.schema, settings, limit=TokenLimit(size, limit)).for_task(task)
    assert prompt == PromptBuilder(verifier.schema, settings).for_task(task)
    assert shrunk_steps(prompt) == ()


def made_up(parents):
    """A table for each item, with keys to the tables that it lists."""
    tables = []
    for at, some in enumerate(parents):
        names = ["id", *(f"k{parent}x" for parent in some), f"{word(at)}", "note"]
        columns = [
            Column(name=name, type="INT", primary_key=name == "id", not_null=False, samples=[1])
            for name in names
        ]
        keys = [ForeignKey(columns=[f"k{p}x"], table=f"t{p}", references=["id"]) for p in some]
        parts = [*names[:1], *(f"k{p}x REFERENCES t{p}(id)" for p in some), *names[-2:]]
        sql = f"CREATE TABLE t{at} ({', '.join(parts)})"
        tables.append(
            Table(name=f"t{at}", kind="table", sql=sql, columns=columns, foreign_keys=keys)
        )
    return DatabaseSchema(db_id="x", tables=tables)


def word(number):
    return "".join(random.Random(number).choices("bcfhjklmnpqrtvwxz", k=8))


@pytest.mark.parametrize("seed", range(5))
def test_the_tables_that_are_kept_always_join(seed):
    draw = random.Random(seed)
    schema = made_up([draw.sample(range(at), min(at, draw.choice([1, 2]))) for at in range(10)])
    task = Task("x", " and ".join(map(word, draw.sample(range(10), 3))), ())
    for prompt in every_size(lambda _: schema, task, schema_style="ddl"):
        columns, keys = created(prompt)
        tables = {table for table, _ in columns}
        assert all((table, "id") in columns for table in tables)
        joined = {min(tables)}
        for _ in tables:
            joined |= {table for key in keys if joined.intersection(key) for table in key}
        assert joined == tables


def test_of_a_thousand_tables_round_one_few_are_tokenized():
    schema, counted = made_up([list(range(1, 1000)), *[[]] * 999]), []

    def count(prompt):
        counted.append(size(prompt))
        return len(prompt[-1]["content"].split())

    settings = PromptSettings(schema_style="ddl", sample_values=1)
    builder = PromptBuilder(lambda _: schema, settings, limit=TokenLimit(count, 200))
    prompt = builder.messages("x", f"Each {word(700)} by {word(31)}?")
    assert len(counted) < 12
    assert max(counted) < 16 * 200
    assert 180 < count(prompt) <= 200
    columns, keys = created(prompt)
    assert {("t700", word(700)), ("t31", word(31))} <= columns
    assert {("t0", "t700"), ("t0", "t31")} <= keys


def test_an_empty_database_has_nothing_to_lose():
    schema = DatabaseSchema(db_id="x", tables=[])
    assert len(every_size(lambda _: schema, Task("x", "Who?", ()))) == 1
