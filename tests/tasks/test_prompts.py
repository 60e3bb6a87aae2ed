import pytest

from sqlverdict.protocol import Column, DatabaseSchema, ForeignKey, Table
from sqlverdict.tasks.prompts import PromptBuilder, PromptSettings, answer_messages, describe_schema


def column(name, kind="", key=False, samples=()):
    return Column(name=name, type=kind, primary_key=key, not_null=False, samples=list(samples))


def table(name, columns, keys=(), kind="table", sql=""):
    return Table(name=name, kind=kind, sql=sql, columns=columns, foreign_keys=list(keys))


SCHEMA = DatabaseSchema(
    db_id="league",
    tables=[
        table(
            "teams",
            [column("id", "INTEGER", key=True), column("name", "TEXT")],
            sql="CREATE TABLE teams (id INTEGER PRIMARY KEY, name TEXT /* in full */)",
        ),
        table(
            "players",
            [column("Team", "INT"), column("note")],
            [ForeignKey(columns=["team"], table="teams", references=["id"])],
            sql="CREATE TABLE players (Team INT REFERENCES teams(id), note)",
        ),
        table("names", [column("name", "TEXT")], kind="view", sql="CREATE VIEW names AS ..."),
    ],
)


def describe(*tables, **settings):
    schema = DatabaseSchema(db_id="x", tables=list(tables))
    return describe_schema(schema, PromptSettings(**settings))


@pytest.mark.parametrize(
    ("style", "lines"),
    [
        ("names", ["teams(id, name)", "players(Team, note)", "names(name)"]),
        (
            "typed",
            [
                "teams(id integer key, name text)",
                "players(Team int -> teams.id, note)",
                "names(name text)",
            ],
        ),
        ("ddl", [f"{SCHEMA.tables[0].sql};", f"{SCHEMA.tables[1].sql};", "names(name text)"]),
    ],
)
def test_schema_styles(style, lines):
    assert describe(*SCHEMA.tables, schema_style=style).splitlines() == lines


def test_names_are_spelt_as_a_query_must_spell_them():
    columns = [column(name) for name in ("Free Meals (%)", 'a"b', "2020", "城市", "plain_1")]
    assert (
        describe(table("order", columns))
        == '"order"("Free Meals (%)", "a""b", "2020", 城市, plain_1)'
    )


def test_a_key_that_names_no_column_points_at_its_table():
    key = ForeignKey(columns=["team"], table="teams", references=[])
    assert describe(table("t", [column("team")], [key])) == "t(team -> teams)"


def test_sample_values_are_literals_on_one_line():
    people = table("t", [column("a", samples=["O'Neil\nJr", 2.5, "third"]), column("b")])
    assert describe(people, sample_values=2) == "t(a, b)\n-- a: 'O''Neil Jr', 2.5"
    assert describe(people) == "t(a, b)"


def test_the_prompt_is_schema_then_hint_then_question():
    builder = PromptBuilder(lambda _: SCHEMA, PromptSettings(system="Be brief."))
    schema = describe(*SCHEMA.tables)
    assert builder.messages("league", "Who?", "a means b") == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": f"{schema}\n\nHint: a means b\nQuestion: Who?"},
    ]


def test_an_empty_system_message_is_left_out():
    messages = PromptBuilder(lambda _: SCHEMA, PromptSettings(system="")).messages("league", "Who?")
    assert [message["role"] for message in messages] == ["user"]


def test_a_lone_surrogate_is_replaced():
    *_, user = PromptBuilder(lambda _: SCHEMA).messages("league", "谁\ud83d!")
    assert user["content"].endswith("Question: 谁?!")


def test_each_schema_is_fetched_once():
    fetched = []
    builder = PromptBuilder(lambda db_id: fetched.append(db_id) or SCHEMA)
    for db_id in "abab":
        builder.messages(db_id, "Who?")
    assert fetched == ["a", "b"]


def test_the_answer_is_fenced():
    assert answer_messages(" SELECT 1\n") == [
        {"role": "assistant", "content": "```sql\nSELECT 1\n```"}
    ]
