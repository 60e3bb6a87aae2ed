import json
import random

import pytest
from typer.main import get_command

from sqlverdict import Verifier
from sqlverdict.cli.main import build_app
from sqlverdict.episodes import Episode
from sqlverdict.episodes.gold_queries import GoldQuery
from sqlverdict.errors import InputError
from sqlverdict.server.local import Dump
from sqlverdict.tasks.files import read_tasks
from sqlverdict.tasks.generate import generate_tasks
from sqlverdict.tasks.prompts import PromptBuilder, PromptSettings
from sqlverdict_train.cli.model_setup import setup_from
from tests.playground import Playground
from tests.postgres.conftest import CLUB
from tests.servers import run_cli


def golds_of(tmp_path, gold):
    (path := tmp_path / "tasks.jsonl").write_text(json.dumps({"question": "?", "query": gold}))
    return read_tasks(path)[0].golds


def test_braces_stand_for_each_choice_of_columns(tmp_path):
    assert golds_of(tmp_path, "SELECT {a, left(b, 1)}, '{x,y}' FROM t GROUP BY {};SELECT 1;") == (
        "SELECT a, left(b, 1), '{x,y}' FROM t GROUP BY a, left(b, 1)",
        "SELECT a, '{x,y}' FROM t GROUP BY a",
        "SELECT left(b, 1), '{x,y}' FROM t GROUP BY left(b, 1)",
        "SELECT 1",
    )
    assert golds_of(tmp_path, "SELECT $${a,b}$$") == ("SELECT $${a,b}$$",)
    with pytest.raises(InputError, match="one list in braces"):
        golds_of(tmp_path, "SELECT {a, b}, {c, d} FROM t")


def test_the_question_files_of_defog_are_read_as_published(shared):
    folder = shared / "data/defog"
    tasks = [task for path in folder.glob("*.csv") for task in read_tasks(path)]

    def plain(sql):
        return "".join(sql.split()).rstrip(";")

    firsts = map(json.loads, (folder / "golds.jsonl").read_text().splitlines())
    assert sorted((task.db_id, plain(task.golds[0])) for task in tasks) == sorted(
        (first["db_id"], plain(first["gold_sql"])) for first in firsts
    )
    assert any("join the customer and transaction" in (task.evidence or "") for task in tasks)


def test_prompts_name_the_dialect_and_spell_names_its_way(club):
    builder = PromptBuilder(club.schema, PromptSettings(question_values=3))
    (system, user), (other, _) = (builder.messages(name, "Lima?") for name in ("club", "library"))
    assert system["content"] == "Answer with one PostgreSQL query."
    assert other["content"] == "Answer with one SQLite query."
    assert 'archive."Old Scores"("Year" integer, "order" integer)' in user["content"]
    assert "team_id integer -> teams.id" in user["content"]
    assert "teams.city = 'Lima'" in user["content"]


def test_the_lookups_of_an_episode_run(club):
    gold = GoldQuery("SELECT id::text FROM teams WHERE city = 'Lima'", club.schema("club"), "lima?")
    search, _ = gold.lookups(gold.values[0])
    assert club.execute("club", search.sql).rows == [["Lima"]]
    assert gold.mistakes(random.Random(0))


def test_an_episode_is_played_and_judged(club):
    episode = Episode("club")
    for probe in ("SELECT strftime('%Y', born) FROM players", "SELECT min(born) FROM players"):
        episode.observe(club.execute("club", episode.act(f"<sql>{probe}</sql>")))
    assert "strftime" in episode.messages[1]["content"]
    assert "1990-01-15" in episode.observation
    episode.act("<solution>SELECT extract(year FROM min(born)) FROM players</solution>")
    item = {"db_id": "club", "gold_rows": [[1990]], "completion": episode.solution}
    assert (club.reward([item]).rewards, episode.errors) == ([1], 1)


def test_tasks_are_not_generated_in_the_wrong_dialect(club):
    with pytest.raises(InputError, match="club is not a SQLite database"):
        generate_tasks(club, ["club"], 5)


def test_a_dump_given_as_sqlite_is_sent_to_its_flag(tmp_path, own_cache):
    with pytest.raises(InputError, match="--postgres"):
        Verifier(CLUB, workers=1).databases()
    (custom := tmp_path / "club.dump").write_bytes(b"PGDMP" + bytes(999))
    with Verifier(custom, workers=1) as verifier:
        item = {"db_id": verifier.databases()[0], "gold_sql": "SELECT 1", "sql": "SELECT 1"}
        assert "--postgres" in verifier.reward([item]).results[0].detail


def test_every_command_that_serves_databases_takes_dumps():
    for name, command in get_command(build_app()).commands.items():
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert ("--postgres" in flags) == ("--db" in flags and name not in ("init", "generate"))


def test_a_recipe_names_its_dumps_beside_itself(tmp_path):
    (tmp_path / "club.sql").touch()
    (recipe := tmp_path / "recipe.toml").write_text('[data]\npostgres = "club.sql"\n')
    (path,) = setup_from(str(recipe)).databases(None, None)
    assert (type(path), path) == (Dump, tmp_path / "club.sql")


@pytest.mark.slow
def test_commands_start_a_cluster_of_their_own(tmp_path, cache):
    task = {"question": "How many?", "gold_sql": "SELECT count(*)::int FROM players"}
    (tasks := tmp_path / "tasks.jsonl").write_text(json.dumps(task))
    (answers := tmp_path / "answers.txt").write_text("SELECT head_count()\n")
    env = cache | {"SQLVERDICT_WORKERS": "1"}
    scored = run_cli("score", tasks, answers, "--postgres", CLUB, "--json", env=env)
    assert json.loads(scored.stdout)["accuracy"] == 1
    shown = run_cli("prompt", "smoke", "How many?", "--postgres", CLUB, env=env)
    assert "PostgreSQL" in json.loads(shown.stdout)[0]["content"]


@pytest.mark.slow
def test_the_playground(browser, club_server):
    playground = Playground(browser.new_page(), f"{club_server.url}/")
    assert playground.open() == "match"
    gold = "SELECT count(*)::int FROM players"
    assert playground.judge(gold, "SELECT 8", variants=4) == "coincidence"
    names = playground.page.evaluate(
        """import("/playground/sql.js").then(({ quoteTable }) =>
            ["a.b", "A b"].flatMap(t => ["postgres", "sqlite"].map(on => quoteTable(t, on))))"""
    )
    assert names == ["a.b", '"a.b"', '"A b"', '"A b"']
    assert not playground.errors
