"""Transcripts made from tasks, and those that tasks bring."""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from sqlverdict import Verifier, extract_sql
from sqlverdict.episodes import EpisodeSettings, observation_text, run_probes
from sqlverdict.episodes.demonstrations import Demonstrator, Lesson, Plan, Turn
from sqlverdict.episodes.own_transcripts import own_turns
from sqlverdict.errors import InputError
from sqlverdict.tasks.files import read_tasks
from tests.episodes.towns import COUNT, TASKS, probe, solution, task

ROOT = Path(__file__).parents[2]
RECIPES = ROOT / "trainer" / "sqlverdict_train" / "recipes"


def made(scorer, tasks, lookups=0.0, mistakes=0.0, prompt="", **bounds):
    lessons = [
        Lesson(one["db_id"], one["question"], one["gold_sql"], solution(one["gold_sql"]), prompt)
        for one in tasks
    ]
    return Demonstrator(scorer, EpisodeSettings(**bounds)).demonstrate(lessons, lookups, mistakes)


def probes_of(transcript):
    return [extract_sql(turn["content"], "<sql>") for turn in transcript[:-1:2]]


def test_a_value_is_looked_up_by_a_word_of_the_question(towns):
    found = made(towns, TASKS)
    search = "SELECT DISTINCT name FROM towns WHERE name LIKE '%{}%'".format
    assert [probes_of(one) for _, one in found] == [
        [search("Ives")],
        [search("York")],
        [search("Bath")],
        [],
    ]
    assert [plan for plan, _ in found] == [Plan.LOOKUP] * 3 + [Plan.AT_ONCE]
    assert found[1][1][1] == {
        "role": "user",
        "content": "<observation>\nname\n'YORK (UK)'\n</observation>",
    }


def test_a_value_with_no_word_in_common_is_found_in_a_listing_if_that_shows_it(towns):
    asked = [task("the city of culture", "Hull")]
    assert probes_of(made(towns, asked)[0][1]) == ["SELECT DISTINCT name FROM towns"]
    assert made(towns, asked, max_rows=2)[0][0] is Plan.AT_ONCE


def test_a_column_is_always_looked_up_once_any_question_has_it_wrong(towns):
    hull = task("Hull", "Hull")
    assert made(towns, [hull])[0][0] is Plan.AT_ONCE
    assert made(towns, [hull], lookups=1)[0][0] is Plan.LOOKUP
    assert made(towns, [hull, TASKS[1]])[0][0] is Plan.LOOKUP
    assert made(towns, [TASKS[1]], prompt="Values: name = 'YORK (UK)'")[0][0] is Plan.AT_ONCE


@pytest.mark.parametrize(
    "gold",
    [
        'SELECT people FROM towns WHERE name = "YORK (UK)"',
        "SELECT t.people FROM towns AS t WHERE 'YORK (UK)' = T.Name",
        "SELECT people FROM towns WHERE name IN ('YORK (UK)')",
        "SELECT 1 FROM notes WHERE EXISTS (SELECT 1 FROM towns WHERE name != 'YORK (UK)')",
    ],
)
def test_values_are_found_however_the_gold_compares_them(towns, gold):
    ((_, transcript),) = made(towns, [TASKS[1] | {"gold_sql": gold}])
    assert probes_of(transcript) == ["SELECT DISTINCT name FROM towns WHERE name LIKE '%York%'"]


def test_a_mistake_really_fails_is_not_taught_and_gives_no_value_away(towns):
    for one, (plan, transcript) in zip(TASKS, made(towns, TASKS, mistakes=1), strict=True):
        assert plan is Plan.MISTAKE
        assert [turn.get("weight", 1) for turn in transcript[::2]] == [0, 1, 1]
        assert re.search(r"Error: no such|\(no rows\)", transcript[1]["content"])
        for stored in re.findall("'(.*)'", one["gold_sql"]):
            assert stored not in transcript[0]["content"]
            assert stored in transcript[3]["content"]


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_transcript_answers_within_the_turns(towns, turns):
    for one, (_, transcript) in zip(TASKS, made(towns, TASKS, 1, 1, max_turns=turns), strict=True):
        assert len(transcript[::2]) <= turns
        assert transcript[-1]["content"] == solution(one["gold_sql"])


@pytest.mark.slow
def test_on_spider_every_observation_is_what_its_query_gives(shared):
    spider, bounds = shared / "data" / "spider", EpisodeSettings()
    with Verifier(spider / "database", workers=1) as verifier:
        served = verifier.databases()
        tasks = [one for one in read_tasks(spider / "dev.json")[::4] if one.db_id in served]
        rows = [{"db_id": t.db_id, "question": t.question, "gold_sql": t.golds[0]} for t in tasks]
        found = made(verifier, rows, 0.3, 0.2)
        sent = [
            (t.db_id, sql)
            for t, (_, one) in zip(tasks, found, strict=True)
            for sql in probes_of(one)
        ]
        results = run_probes(verifier, sent, bounds)
    shown = [message["content"] for _, one in found for message in one[1::2]]
    for text, result in zip(shown, results, strict=True):
        assert text.startswith(f"<observation>\n{observation_text(result, bounds)}\n</observation>")
    assert min(Counter(plan for plan, _ in found)[plan] for plan in Plan) >= 20


TURNS = [probe("SELECT 1"), solution(COUNT)]
CHAT = [
    {"role": "system", "content": "Be good."},
    {"role": "user", "content": "How many?"},
    {"role": "assistant", "content": TURNS[0]},
    {"role": "user", "content": "<observation>made up</observation>"},
    {"role": "assistant", "content": [{"type": "text", "text": TURNS[1]}]},
]


def own(tmp_path, transcript, name="transcript"):
    (path := tmp_path / "tasks.jsonl").write_text(json.dumps(TASKS[3] | {name: transcript}))
    return own_turns(*read_tasks(path))


@pytest.mark.parametrize(
    "transcript",
    [
        TURNS,
        json.dumps(TURNS),
        [TURNS[0], "<observation>1</observation>", TURNS[1]],
        CHAT,
        [{"from": "gpt", "value": turn} for turn in TURNS],
    ],
)
def test_only_the_models_turns_are_read_from_a_users_transcript(tmp_path, transcript):
    assert own(tmp_path, transcript, "Transcript") == list(map(Turn, TURNS))


def test_a_chat_is_a_transcript_if_it_probes_and_keeps_its_thinking_and_its_masks(tmp_path):
    chat = [CHAT[2] | {"loss": False}, CHAT[4] | {"reasoning_content": "Count."}]
    wanted = [Turn(TURNS[0], is_taught=False), Turn(f"<think>\nCount.\n</think>\n{TURNS[1]}")]
    assert own(tmp_path, chat, "messages") == wanted
    assert own(tmp_path, [{"role": "assistant", "content": COUNT}], "messages") is None


@pytest.mark.parametrize("nothing", [None, "", []])
def test_a_task_may_have_no_transcript(tmp_path, nothing):
    assert own(tmp_path, nothing) is None


@pytest.mark.parametrize(
    ("transcript", "words"),
    [
        ("SELECT 1", "expected a list"),
        (str(TURNS), "is not JSON"),
        ([TURNS[0], "[(1,)]", TURNS[1]], "turn 2 of 3 sends no query"),
        ([7], "expected a list"),
        (CHAT[:2], "no turn of the model"),
        (TURNS[::-1], "turn 1 of 2 has a <solution>"),
        ([{"role": "assistant", "content": "", "tool_calls": [{}]}], "has `tool_calls`"),
        ([{"role": "assistant", "content": "x", "weight": 0.5}], "`weight` is 0.5"),
    ],
)
def test_a_faulty_transcript_is_refused_with_its_place(tmp_path, transcript, words):
    with pytest.raises(InputError, match=f"tasks.jsonl.*`transcript`.*{re.escape(words)}"):
        own(tmp_path, transcript)


def test_the_bundled_tasks_are_what_their_script_writes(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts" / "episode_tasks.py", tmp_path], check=True)
    assert len(written := list(tmp_path.iterdir())) == 5
    assert all(path.read_bytes() == (RECIPES / path.name).read_bytes() for path in written)


def test_no_bundled_held_out_value_or_question_is_seen_in_training():
    def values(*splits):
        tasks = [one for split in splits for one in read_tasks(RECIPES / f"episodes_{split}.jsonl")]
        return {one.golds[0].rpartition("WHERE")[2] for one in tasks} | {
            one.question for one in tasks
        }

    assert values("sft", "train", "validation").isdisjoint(values("test"))
    assert values("sft", "train").isdisjoint(values("validation"))
