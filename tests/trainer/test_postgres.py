"""SFT, GRPO and evaluation against a dump, with gold queries that SQLite could not parse."""

import json

import pytest

from sqlverdict.tasks.files import write_records
from sqlverdict_train.cli.ask import ask
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import read_jsonl
from tests.chat_servers import mock_chat
from tests.postgres.conftest import cache, own_cache, programs  # noqa: F401
from tests.trainer.conftest import TABLES


@pytest.mark.slow
@pytest.mark.usefixtures("own_cache")
def test_train_and_ask(tiny, command, tmp_path, capsys):
    dump, tasks = tmp_path / "store.sql", tmp_path / "tasks.jsonl"
    dump.write_text(
        "".join(
            f"CREATE TABLE {name} AS SELECT generate_series(1, {rows}) AS id;\n"
            for rows, name in enumerate(TABLES, start=5)
        )
    )
    golds = {f"How many {name}?": f"SELECT count(*)::int FROM {name}" for name in TABLES}
    write_records(tasks, [{"question": asked, "gold_sql": sql} for asked, sql in golds.items()])
    sets = f"data.postgres={dump}", f"data.train={tasks}", f"data.test={tasks}"
    options = [f"--set={one}" for one in (*sets, "grpo.temperature=1.0", "grpo.max_steps=2")]
    done = command("train", tiny / "recipe.toml", "--out", tmp_path / "run", *options)
    assert done.returncode == 0, done.stderr
    run = RunFolder(tmp_path / "run")
    steps = [row for row in read_jsonl(run.path / "metrics.jsonl") if "sql/match" in row]
    assert any(row["sql/match"] for row in steps)
    assert "match" in {one["status"] for one in read_jsonl(run.predictions("grpo", "test"))}

    with mock_chat(lambda request: golds["How many orders?"]) as chat:
        ask("m", "How many orders?", base_url=chat.url, prompt_from=str(run.path), as_json=True)
    assert json.loads(capsys.readouterr().out)["rows"] == [[7]]
