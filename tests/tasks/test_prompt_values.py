"""The values that a prompt shows: those that its question mentions, and each column's samples."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

from sqlverdict import Verifier
from sqlverdict.errors import InputError
from sqlverdict.protocol import MOST_SAMPLES
from sqlverdict.protocol.values import Value
from sqlverdict.tasks import prompts
from sqlverdict.tasks.prompts import PromptBuilder, PromptSettings, describe_schema
from sqlverdict.tasks.prompts.schema_text import describe_values
from sqlverdict.tasks.records import Task
from tests.databases import build

LANDS = ["Brazil", "Germany", "Canada", "Chile", "Kenya", "Japan", "Norway", "Peru", "Ghana"]
LANDS += ["Nepal", "Italy", "Portugal"]
PORTUGAL = "Values: person.land = 'Portugal'\n"
ODD = """CREATE TABLE t (v); INSERT INTO t VALUES
    ('Rua Augusta' || char(10) || 'Lisbon'), ('Porto' || char(13, 10)),
    ('Braga' || char(8232) || 'PT'), ('Faro' || char(0) || 'PT'),
    (CAST(x'c9' AS TEXT) || 'vora'), ('Sintra? 100%')"""


@pytest.fixture(scope="module")
def verifier(tmp_path_factory):
    rows = ", ".join(f"('{land}')" for land in [*LANDS, "Côte d''Ivoire"])
    path = tmp_path_factory.mktemp("people") / "people.sqlite"
    build(path, f"CREATE TABLE person (land TEXT); INSERT INTO person VALUES {rows};")
    build(path.with_name("odd.sqlite"), ODD)
    with Verifier(path.parent, workers=1) as verifier:
        yield verifier


def content(verifier, question, evidence=None, **settings):
    builder = PromptBuilder(verifier.schema, PromptSettings(**{"question_values": 5} | settings))
    return builder.messages("people", question, evidence)[-1]["content"]


def test_values_come_after_the_schema_and_only_where_there_are_some(verifier):
    schema = "person(land text)\n\n"
    assert content(verifier, "Who is in portugal?") == (
        f"{schema}{PORTUGAL}Question: Who is in portugal?"
    )
    assert content(verifier, "How many?") == f"{schema}Question: How many?"
    assert "Values" not in content(verifier, "Who is in portugal?", question_values=0)


def test_evidence_is_searched_and_a_value_is_a_literal(verifier):
    shown = content(verifier, "Who is there?", "there means côte d'ivoire")
    assert "Values: person.land = 'Côte d''Ivoire'\nHint: there means" in shown


def test_a_part_of_a_long_value_is_shown_as_a_pattern():
    cut = Value(table="order", column="note", value="…left at Mo's")
    assert describe_values([cut]) == """Values: "order".note LIKE '%left at Mo''s'\n"""


@pytest.mark.parametrize(
    ("town", "condition"),
    [
        ("Lisbon", "LIKE 'Rua Augusta%Lisbon'"),
        ("Porto", "LIKE 'Porto%'"),
        ("Braga", "LIKE 'Braga%PT'"),
        ("Faro", "LIKE 'Faro%'"),
        ("Évora", "LIKE '%vora'"),
        ("Sintra", "= 'Sintra? 100%'"),
    ],
)
def test_a_shown_condition_selects_the_row_that_it_came_from(verifier, town, condition):
    builder = PromptBuilder(verifier.schema, PromptSettings(question_values=5))
    shown = builder.messages("odd", f"Who is in {town}?")[-1]["content"]
    assert f"\nValues: t.v {condition}\n" in shown
    assert verifier.execute("odd", f"SELECT count(*) FROM t WHERE t.v {condition}").rows == [[1]]


def test_every_name_of_the_released_module_is_still_there():
    released = "Messages PromptBuilder PromptSettings answer_messages describe_schema encodable"
    assert {*released.split(), "spell_name", "spell_value"} <= set(vars(prompts))
    assert prompts.encodable("a\ud83d") == "a?"


def test_no_more_are_shown_than_asked_for(verifier):
    assert content(verifier, ", ".join(LANDS), question_values=4).count("person.land = ") == 4


def test_the_gold_is_never_looked_at(verifier):
    builder = PromptBuilder(verifier.schema, PromptSettings(question_values=5))
    task = Task("people", "Who is in Portugal?", ("SELECT * FROM person WHERE land = 'Peru'",))
    assert "Peru" not in str(builder.for_task(task))
    assert builder.for_task(task) == builder.for_task(replace(task, golds=()))


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{schema}\n{question}\n{values}Go.", "{schema}\n{question}\n{values}Go."),
        (
            "{schema}\n\nBe brief.\n\nQ:\n{question}",
            "{schema}\n\nBe brief.\n\n{values}Q:\n{question}",
        ),
        ("{schema}\nQ:\n{question}", "{schema}\n{values}Q:\n{question}"),
        ("{question}\n{schema}", "{question}\n{schema}\n{values}"),
        ("{schema} | {question}", "{schema}\n{values} | {question}"),
        ("Q: {question}", "{values}Q: {question}"),
        ("{{values}}\n\n{question}", "{{values}}\n\n{values}{question}"),
    ],
)
def test_where_a_users_template_gets_them(verifier, template, expected):
    slots = {"schema": "person(land text)", "question": "Portugal {values}?"}
    assert content(verifier, slots["question"], template=template) == expected.format(
        values=PORTUGAL, **slots
    )
    plain = content(verifier, "Who?", template=template)
    assert plain == template.format(**slots | {"question": "Who?", "values": ""})


def test_a_whole_prompt_is_left_alone(verifier):
    assert content(verifier, "Portugal?", wrap="never") == "Portugal?"


def test_many_questions_take_few_requests_and_a_cut_index_is_named_once(verifier):
    requests, warnings = [], []

    def find(items, max_values):
        requests.append(len(items))
        reply = verifier.values(items, max_values=max_values)
        for result in reply.results:
            result.complete, result.detail = False, "the index is full"
        return reply

    settings = PromptSettings(question_values=5)
    builder = PromptBuilder(verifier.schema, settings, find_values=find, warn=warnings.append)
    tasks = [Task("people", f"Who is number {at} in {LANDS[at % 12]}?", ()) for at in range(200)]
    builder.fetch_values(tasks + tasks)
    for at, task in enumerate(tasks):
        assert f"= '{LANDS[at % 12]}'" in builder.for_task(task)[-1]["content"]
    assert requests == [128, 72]
    assert len(warnings) == 1
    assert "people" in warnings[0]
    assert "the index is full" in warnings[0]


def test_values_are_never_silently_absent(verifier):
    settings = PromptSettings(question_values=5)
    with pytest.raises(InputError, match=r"find_values=client\.values"):
        PromptBuilder(lambda db_id: verifier.schema(db_id), settings)
    with pytest.raises(InputError, match="people"):
        PromptBuilder(verifier.schema, settings).fetch_values([Task("poeple", "Who?", ())])
    with pytest.raises(ValidationError, match="less than or equal to 100"):
        PromptSettings(question_values=101)


@pytest.mark.parametrize("count", [2, 3, 10])
def test_as_many_sample_values_as_asked_for(verifier, count):
    line = content(verifier, "Who?", sample_values=count).splitlines()[1]
    assert line == "-- land: " + ", ".join(f"'{land}'" for land in LANDS[:count])


def test_too_many_sample_values_are_refused_when_they_are_used(verifier):
    settings = PromptSettings(sample_values=MOST_SAMPLES + 1)
    with pytest.raises(InputError, match=f"sample_values is .* at most {MOST_SAMPLES}"):
        PromptBuilder(verifier.schema, settings)


def test_a_function_that_takes_only_a_name_still_serves(verifier):
    schema, settings = verifier.schema("people"), PromptSettings(sample_values=10)
    (*_, user) = PromptBuilder(lambda _: schema, settings).messages("people", "Who?")
    assert user["content"].startswith(describe_schema(schema, settings))
