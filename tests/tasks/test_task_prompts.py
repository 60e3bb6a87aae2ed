import tomllib

import pytest
import tomli_w
from pydantic import ValidationError

from sqlverdict import Verifier
from sqlverdict.tasks.files import read_tasks
from sqlverdict.tasks.prompts import PromptBuilder, PromptSettings, describe_schema, holds_schema
from sqlverdict.tasks.records import Task
from tests.tasks.test_prompts import DatabaseSchema, column, table

SCHEMA = DatabaseSchema(
    db_id="music",
    tables=[
        table("singer", [column(name) for name in ("id", "name", "country", "age")]),
        table("song", [column(name) for name in ("id", "title", "singer_id", "sales")]),
    ],
)
LAID_OUT = "singer(id, name, country, age)\nsong(id, title, singer_id, sales)"


def prompt(task, databases=(), **settings):
    builder = PromptBuilder(lambda _: SCHEMA, PromptSettings(**settings), databases)
    return [message["content"] for message in builder.for_task(task)]


def alpaca(instruction, given="", **fields):
    question = "\n".join(filter(None, (instruction, given)))
    return Task("music", question, (), instruction=instruction, **fields)


def test_the_default_prompt_is_the_one_that_models_were_trained_on():
    assert prompt(Task("music", "Who {schema}?", (), evidence="{question}")) == [
        "Answer with one SQLite query.",
        f"{LAID_OUT}\n\nHint: {{question}}\nQuestion: Who {{schema}}?",
    ]


@pytest.mark.parametrize(
    ("template", "content"),
    [
        ("{db_id}: {evidence}|{question}", r"music: \1|A {db_id}?"),
        (
            '{"sql": {}} {{name}} {0} }{ {hint}{question}',
            '{"sql": {}} {name} {0} }{ Hint: \\1\nA {db_id}?',
        ),
        ("{schema}\n问：{question}", f"{LAID_OUT}\n问：Hint: \\1\nA {{db_id}}?"),
    ],
)
def test_templates(template, content):
    task = Task("music", "A {db_id}?", (), evidence=r"\1")
    assert prompt(task, template=template, system="") == [content]


@pytest.mark.parametrize(
    ("template", "words"),
    [("{shema} {question}", "{shema} is not one of {schema}"), ("{{question}}", "no {question}")],
)
def test_a_template_is_checked(template, words):
    with pytest.raises(ValidationError, match=words):
        PromptSettings(template=template)


def test_settings_survive_toml():
    saved = tomli_w.dumps(PromptSettings().model_dump())
    assert PromptSettings(**tomllib.loads(saved)) == PromptSettings()


@pytest.mark.parametrize(
    "instruction",
    [
        f"{LAID_OUT}\nHow many?",
        "根据下面的表写SQL：CREATE TABLE `歌手` (x INT); 有多少？",
        "数据库有表singer（id，name，country，age）。有多少歌手？",
        "singer表包含字段id、name、country、age；song表包含字段id、title、singer_id、sales。多少？",
        "次のテーブルがあります。\nテーブル singer: name, age\n何人いますか",
        "### Schema\nTable: singer\nColumns: name, age\n\n### Question\nWho?",
        "【Schema】\n# Table: singer\n[\n(name:TEXT),\n(age:INTEGER)\n]\nWho?",
        "Table singer, columns = [*,name,age]\nQ: Who?",
        'CREATE TABLE IF NOT EXISTS "all singers" (x); Who?',
        "Схема: singer(name, age)\nСколько певцов?",
        "Tabelle singer hat die Spalten id, name, country, age.\n\nFrage:\nWie viele?",
        "How many? | music | singer : id , name , country , age",
        '{"singer": ["id", "name", "country", "age"]} How many?',
        "## singer\n| id | name | country | age |\nHow many?",
        "singer.id singer.name singer.country singer.age "
        "song.title song.singer_id song.sales song.id",
    ],
)
def test_a_whole_prompt_is_not_wrapped_again(instruction):
    assert prompt(alpaca(instruction, system="你是专家")) == ["你是专家", instruction]
    assert prompt(alpaca(instruction, "Who?"))[1] == f"{instruction}\nWho?"
    assert prompt(alpaca("Who?", instruction))[1] == f"Who?\n{instruction}"
    assert prompt(alpaca("Who?", system=instruction)) == [instruction, "Who?"]
    assert prompt(alpaca(instruction), wrap="always")[1].startswith(f"{LAID_OUT}\n\nQuestion: ")


@pytest.mark.parametrize(
    "question",
    [
        "List the id, name, country and age of each singer.",
        "Show each singer (name, age) with the title of a song.",
        "Show each singer (name, age).\nSort by age.",
        "Create table output with the name of each singer",
        "Create table of singers (by age)",
        "Singer: name only, please.\nSorted.",
        "Table: singer\nQuestion: name and age of the oldest",
        "显示每个singer的name和age。",
    ],
)
def test_a_question_gets_its_schema(question):
    content = prompt(alpaca("Write SQL.", question))[1]
    assert content == f"{LAID_OUT}\n\nQuestion: Write SQL.\n{question}"
    assert prompt(Task("music", question, ()), wrap="never")[1] == question


def test_a_question_may_name_all_of_a_narrow_table():
    schema = DatabaseSchema(db_id="m", tables=[table("genre", [column("id"), column("name")])])
    assert not holds_schema("Give the id and name of each genre.\nSort them.\nOnly SQL.", schema)


def test_no_spider_question_is_taken_for_a_prompt_and_every_prompt_is(shared):
    files = ("spider/dev.json", "cspider/dev.json", "spider/train_spider.json")
    tasks = [task for name in files for task in read_tasks(shared / "data" / name)]
    with Verifier(shared / "data/spider/database", workers=1) as verifier:
        schemas = {db_id: verifier.schema(db_id) for db_id in verifier.databases()}
    asked = [(task.question, schemas[task.db_id]) for task in tasks if task.db_id in schemas]
    assert len(asked) > 8000
    assert [question for question, schema in asked if holds_schema(question, schema)] == []
    for style in ("names", "typed"):
        for schema in schemas.values():
            assert holds_schema(describe_schema(schema, PromptSettings(schema_style=style)), schema)


@pytest.fixture
def described(tmp_path):
    folder = tmp_path / "dev_databases/music/database_description"
    folder.mkdir(parents=True)
    (folder / "Singer.csv").write_bytes(
        b"\xef\xbb\xbforiginal_column_name,column_name,column_description,data_format,"
        b"value_description,\r\nID,id,,integer,\r\n"
        b' Age ,years,at d\xe9but,integer,"0: unknown\r\n\x95 else years",\r\n'
        b"gone,,old,,\r\n\r\nname"
    )
    (folder / "._Singer.csv").write_bytes(b"\0\5")
    (folder.parent / "music.sqlite").touch()
    return folder


def test_descriptions_as_they_are_published(described, tmp_path):
    task, line = Task("music", "Who?", (), folder=tmp_path), "\n-- age: years; at début"
    full = LAID_OUT.replace("\n", f"{line}; 0: unknown • else years\n")
    assert prompt(task)[1] == f"{full}\n\nQuestion: Who?"
    assert f"{line}\nsong(" in prompt(task, descriptions="short")[1]
    assert prompt(task, descriptions="none")[1].startswith(LAID_OUT)
    for served in (described.parent / "music.sqlite", described.parent, described.parent.parent):
        assert prompt(Task("music", "Who?", ()), [served]) == prompt(task)


def test_descriptions_that_cannot_be_read(described, tmp_path, caplog):
    (described / "song.csv").write_text("a,b\n1,2\n")
    assert "-- age: years" in prompt(Task("music", "Who?", (), folder=tmp_path))[1]
    assert "song.csv has no column original_column_name" in caplog.text


def test_birds_evidence_and_descriptions_reach_the_prompt(shared):
    task = next(t for t in read_tasks(shared / "data/bird/dev.json") if t.db_id == "superhero")
    with Verifier(shared / "data/bird/dev_databases", workers=1) as verifier:
        content = PromptBuilder(verifier.schema).for_task(task)[-1]["content"]
    assert "\n-- eye_colour_id: the id of the superhero's eye color\n" in content
    assert "-- attribute_value: the attribute value; commonsense evidence: If a super" in content
    assert content.endswith(f"Hint: {task.evidence}\nQuestion: {task.question}")
