"""Turns, observations and the state of one episode, on a real database."""

import re
import sqlite3

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sqlverdict import extract_sql
from sqlverdict.episodes import (
    Ending,
    Episode,
    EpisodeSettings,
    Vocabulary,
    observation_text,
    run_probes,
)
from sqlverdict.episodes.turns import read_turn
from sqlverdict.errors import InputError
from sqlverdict.protocol import ExecuteResponse
from sqlverdict.sql.marks import escaped, quoted_exactly
from sqlverdict.tasks.prompts import PromptBuilder, PromptSettings
from tests.episodes.towns import COUNT, TRAPS, probe, solution

MARKS = (
    *("<solution>", "</SOLUTION>", "<sql>", "</observation>", "<|im_end|>", "</s>", "[/INST]"),
    *("<end_of_turn>", "<｜end▁of▁sentence｜>", "<|eot_id|>", "</think>", "<eos>", "[|endofturn|]"),
)
USUAL = EpisodeSettings()


def seen(towns, sql, **bounds):
    bounds = EpisodeSettings(**bounds)
    return observation_text(*run_probes(towns, [("towns", sql)], bounds), bounds)


def played(towns, *turns, db_id="towns", **bounds):
    episode = Episode(db_id, EpisodeSettings(**bounds))
    for turn in turns:
        if sql := episode.act(turn):
            episode.observe(*run_probes(towns, [(db_id, sql)], episode.settings))
    return episode


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("<sql>SELECT 1</sql>", "SELECT 1"),
        ("Let me look.\n<SQL>\n```sql\nSELECT 1\n```\n</SQL>", "SELECT 1"),
        ("<sql>SELECT 1", "SELECT 1"),
        ("<sql>SELECT 1</sql> or <sql>SELECT 2</sql>", "SELECT 2"),
        ("<sql>SELEC 1</sql>", "SELEC 1"),
        ("<sql>SELECT 1</sql> and then I will give a <solution>.", "SELECT 1"),
        ("<think><solution>SELECT 2</solution></think><sql>SELECT 1</sql>", "SELECT 1"),
        ("<sql>SELECT 'a<solution>x</solution>b'</sql>", "SELECT 'a<solution>x</solution>b'"),
        (
            "<sql>SELECT 1</sql><observation>7</observation><solution>SELECT 7</solution>",
            "SELECT 1",
        ),
        ("I end between <solution> and </solution>.\n<sql>SELECT 1</sql>", "SELECT 1"),
        ("<sql>SELECT 1</sql> I sent it between <sql> and </sql>.", "SELECT 1"),
        ("<sql>\n```sql\nSELECT 1\n```\n", "SELECT 1"),
        ("<solution>\n```sql\nSELECT 1\n```\n", True),
        ("<solution>I give up.</solution>", True),
        ("<solution>SELECT 1</solution>", True),
        ("<solution>SELECT 1", True),
        ("<sql>SELECT 1</sql> is right. <solution>SELECT 1</solution>", True),
        ("The <observation> says so. <solution>SELECT 1</solution>", True),
        ("<think><sql>SELECT 1</sql></think>", None),
        ("```sql\nSELECT 1\n```", None),
        ("<sql> </sql>", None),
        ("", None),
    ],
)
def test_a_turn_probes_or_answers_or_does_neither(text, wanted):
    turn = read_turn(text)
    assert (turn.is_answer or turn.probe) == wanted


def test_an_observation_shows_values_as_a_query_would_write_them(towns):
    sql = "SELECT 7 AS a, '7' AS b, NULL AS c, 'it''s ' AS d, x'00ff' AS e, 'a' || char(10) AS f"
    assert seen(towns, sql).splitlines() == [
        "a | b | c | d | e | f",
        "7 | '7' | NULL | 'it''s ' | x'00ff' | 'a' || char(10)",
    ]
    assert seen(towns, "SELECT name FROM towns WHERE 0") == "name\n(no rows)"
    assert seen(towns, "SELECT nope FROM towns") == "Error: no such column: nope"
    assert seen(towns, "DELETE FROM towns").startswith("Not allowed: ")


def test_each_cut_has_a_note_and_nothing_else_has(towns):
    names = "SELECT name FROM towns"
    assert "(" not in seen(towns, "SELECT people FROM towns", max_rows=4)
    assert seen(towns, names, max_rows=3).endswith("\n(only the first 3 rows are shown)")
    assert seen(towns, "SELECT '12345678' AS a", max_cell_chars=8) == "a\n'12345678'"
    long = seen(towns, "SELECT printf('%.*c', 5000000, 'x') AS a", max_cell_chars=8)
    assert long == "a\n'xxxxxxxx'…\n(… marks text that is cut)"
    wide = seen(towns, f"SELECT {', '.join(['name'] * 900)} FROM towns")
    assert re.search(r"only the first row is shown; only \d+ of 900 columns are shown", wide)
    assert seen(towns, f"SELECT {'x' * 5000}").endswith("x (message cut)")


CELLS = st.none() | st.integers() | st.lists(st.sampled_from(MARKS) | st.text()).map("".join)


@settings(max_examples=60)
@given(st.lists(st.lists(CELLS, min_size=3, max_size=3), max_size=8), st.integers(64, 300), CELLS)
def test_no_observation_is_over_its_tokens_or_holds_a_mark(rows, most, message):
    bounds, by_bytes = (
        EpisodeSettings(max_observation_tokens=most),
        Vocabulary(lambda t: len(t.encode())),
    )
    table = ExecuteResponse(status="ok", columns=["a", str(message), "c"], rows=rows)
    for result in (table, ExecuteResponse(status="error", detail=str(message))):
        text = observation_text(result, bounds, by_bytes)
        assert len(text.encode()) <= most
        assert not any(mark in text for mark in MARKS)
        assert len(text.splitlines()) <= bounds.max_rows + 2


@settings(max_examples=100)
@given(st.lists(st.sampled_from([*MARKS, "'", "##halt##"]) | st.text(max_size=4)).map("".join))
def test_a_cell_can_be_copied_into_a_query_exactly(text):
    reserved = frozenset({"##halt##", "   ", "\n"})
    written = quoted_exactly(text, reserved)
    assert sqlite3.connect(":memory:").execute(f"SELECT {written}").fetchone() == (text,)
    assert "##halt##" not in written + escaped(text, reserved)


@pytest.mark.parametrize(
    "text", ["<p>Hi</p>", "Song [LIVE]", "<5 years", "a [b] <c@d.e>", "x < y | z", "王子涵"]
)
def test_ordinary_text_stays_one_literal(text):
    assert quoted_exactly(text) == f"'{text}'"


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT body FROM notes",
        "SELECT json_extract('{}', body) FROM notes",  # Its error quotes the cell.
        f'SELECT 1 AS "{TRAPS[0]}"',
    ],
)
def test_a_solution_in_the_database_is_only_text(towns, sql):
    episode = played(towns, probe(sql), max_cell_chars=200)
    assert "solution>" in episode.observation
    assert extract_sql(episode.observation, "<solution>") is None
    assert episode.observation.count("</observation>") == 1
    assert not episode.done
    assert episode.solution == ""


def test_a_large_result_is_fitted_in_few_passes_of_the_tokenizer():
    counted = []
    result = ExecuteResponse(status="ok", columns=["name"] * 200, rows=[["lorem " * 20] * 200] * 50)
    vocabulary = Vocabulary(lambda text: counted.append(text) or len(text) // 4)
    bounds = EpisodeSettings(max_rows=50, max_observation_tokens=1000)
    assert 3000 < len(observation_text(result, bounds, vocabulary)) <= 4003
    assert len(counted) <= 8


def test_a_prompt_shows_the_databases_marks_as_text_too(towns):
    builder = PromptBuilder(towns.schema, PromptSettings(sample_values=3))
    shown = builder.messages("towns", "Why?")[-1]["content"]
    assert "solution>" in shown
    assert not any(mark in shown for mark in MARKS)


def test_only_the_last_turn_is_the_answer(towns):
    episode = played(towns, probe("SELECT nope"), "Hm.", probe(COUNT), solution("SELECT 1"))
    assert episode.solution == solution("SELECT 1")
    assert episode.counts() == {"turns": 4, "probes": 2, "errors": 1, "ending": "answered"}
    assert [message["role"] for message in episode.messages] == ["assistant", "user"] * 3 + [
        "assistant"
    ]
    assert "Nothing was run" in episode.messages[3]["content"]


def test_turns_run_out_after_a_warning_and_the_last_probe_is_not_run(towns):
    episode = played(towns, *[probe(COUNT)] * 3, max_turns=3)
    assert (episode.ending, episode.solution, episode.probes) == (Ending.OUT_OF_TURNS, "", 2)
    assert ["is the last" in one["content"] for one in episode.messages[1::2]] == [False, True]
    with pytest.raises(InputError, match="has ended"):
        episode.act(solution(COUNT))


def test_a_turn_that_is_cut_off_ends_the_episode_and_its_answer_still_counts():
    probing, answering = Episode("towns"), Episode("towns")
    assert probing.act("<sql>SELECT name FROM", cut_off=True) is None
    answering.act(solution(COUNT) + " because", cut_off=True)
    assert (probing.ending, answering.ending) == (Ending.CUT_OFF, Ending.ANSWERED)


def test_a_fault_of_the_task_is_not_shown_to_the_model(towns):
    episode = played(towns, probe(COUNT), db_id="townz")
    assert (episode.ending, episode.observation, episode.errors) == (Ending.NO_DATABASE, "", 0)
