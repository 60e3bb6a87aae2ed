"""A run folder that 9d94ff6 left in the middle of GRPO. `released/write.py` wrote it."""

import json
import re
import shutil
import tomllib
import zipfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sqlverdict.cli.main import build_app
from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict_train.cli.ask import ask_generator
from sqlverdict_train.config import loading
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.kinds import SQL
from sqlverdict_train.kinds.base import Question
from sqlverdict_train.run_folder.claim import check_folder, claim_folder
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.saved_models import saved_settings
from sqlverdict_train.run_folder.storage import read_json, read_jsonl
from tests.trainer.generators import Scripted
from tests.trainer.runs.released.write import HERE, OVERRIDES, PLACE

SMOKE = load_recipe("smoke").data
BUNDLED = Path(SMOKE.train).parent
OLD_RECIPES = PLACE / "site-packages/sqlverdict_train/recipes"
SETTINGS = [f"model.name={HERE.resolve() / 'base'}", *OVERRIDES]
FLAGS = [f"--set={one}" for one in SETTINGS]

pytestmark = pytest.mark.usefixtures("only_describing")


def edit(folder, old, new):
    text = folder.config.read_text()
    assert str(old) in text
    folder.config.write_text(text.replace(str(old), str(new)))


@pytest.fixture
def released(tmp_path):
    folder = RunFolder(shutil.copytree(HERE / "run", tmp_path / "run"))
    edit(folder, PLACE / "base", HERE.resolve() / "base")
    assert not OLD_RECIPES.exists()
    return folder


def cli(*arguments):
    done = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def planned_data(*arguments):
    return tomllib.loads(cli("train", *arguments, "--dry-run"))["data"]


def hook_state(folder, step):
    state = read_json(folder.stage("grpo") / f"checkpoint-{step}" / "trainer_state.json")
    return state["stateful_callbacks"]["sqlverdict_hooks"]


def stored_hooks(rollouts, validations):
    """By the names that are on people's disks: a class that is renamed loses its state."""
    return {
        "EntropySchedule.0": {},
        "Samples.0": {"next_step": 8},
        "MutualInformation.0": {"last_step": 3},
        "Warnings.0": {},
        "PeriodicValidation.0": {},
        "EarlyStopping.0": {"best": 0.0, "without_gain": validations - 1},
        "BestCheckpoint.0": {},
        "DeadRun.0": {
            "signal_step": 0,
            "has_signal": False,
            "statuses": {"no_sql": rollouts},
            "all_dropped": False,
        },
    }


@pytest.mark.slow
def test_it_resumes_and_is_evaluated_and_reported(released, command, sample_server):
    earlier, before = read_jsonl(released.metrics), hook_state(released, 3)
    assert before["hooks"] == stored_hooks(rollouts=16, validations=3)
    train = ["train", "smoke", "--out", released.path, "--server", sample_server, *FLAGS]
    done = command(*train)
    assert done.returncode == 0, done.stderr

    assert "grpo: resuming after step 3" in done.stderr
    assert "Note: the bundled recipe smoke has changed" in released.log.read_text()
    rows = read_jsonl(released.metrics)
    assert rows[: len(earlier)] == earlier
    assert [row["step"] for row in rows[len(earlier) :]] == [4, 5, 6, 7]
    # Step 4 learns from the checkpoint's rollouts, so steps 4 to 6 draw only one batch of 8.
    assert hook_state(released, 6) == before | {"hooks": stored_hooks(rollouts=24, validations=6)}
    assert "best validation accuracy 0.0% at step 1: kept in" in done.stderr

    summary = read_json(released.summary)
    assert list(summary["accuracy"]) == ["base", "sft", "grpo"]
    asked = ["--server", sample_server, "--json"]
    scored = json.loads(cli("eval", released.path, SMOKE.test, *asked))
    assert (scored["scored"], scored["accuracy"]) == (4, summary["accuracy"]["grpo"])
    assert scored["statuses"] == summary["scores"]["test"]["grpo"]["statuses"]
    with pytest.raises(SqlVerdictError, match=r"gave no rows \(no_sql\)"):
        cli("ask", released.path, "How many orders?", *asked)
    report = json.loads(cli("report", released.path, "--json", "--no-html"))
    assert (report["state"], report["error"], report["problems"]) == ("finished", None, [])
    assert report["stages"]["grpo"]["last_step"] == 7
    assert "warning at step 1: entropy is" in released.report.read_text()

    for again in (train, ["train", released.config, "--out", released.path]):
        assert cli(*again) == done.stdout


def test_it_is_reported_as_the_release_left_it(released):
    report = json.loads(cli("report", released.path, "--json", "--no-html"))
    assert (report["state"], report["problems"]) == ("failed", [])
    assert report["error"].startswith("the grpo stage was killed")
    assert [stage["last_step"] for stage in report["stages"].values()] == [12, 3]


@pytest.mark.slow
def test_its_model_is_asked_as_it_was_trained(released, sample_server):
    model, example = str(released.stage("sft") / "model"), released.examples("train")[0]
    seen, question = Scripted(lambda prompt: "SELECT 1"), Question(example["question"])
    answer = ask_generator(lambda: seen, saved_settings(model), SQL, question, sample_server)
    assert (seen.prompts, answer.fields["rows"]) == ([example["prompt"]], [[1]])
    # The weights are too few to write a query.
    with pytest.raises(SqlVerdictError, match=r"gave no rows \(no_sql\)"):
        cli("ask", model, question.text, "--server", sample_server)
    with pytest.raises(InputError, match="has no model yet"):
        cli("ask", released.path, question.text, "--server", sample_server)


def test_no_file_of_a_checkpoint_names_a_module_of_ours():
    checkpoint = HERE / "run/grpo/checkpoint-3"
    archives = sorted(filter(zipfile.is_zipfile, checkpoint.iterdir()))
    assert [path.name for path in archives] == [
        *("optimizer.pt", "rng_state.pth", "scheduler.pt", "sqlverdict-grpo-0.pt"),
        "training_args.bin",
    ]
    contents = [path.read_bytes() for path in checkpoint.glob("*.json")]
    for path in archives:
        with zipfile.ZipFile(path) as archive:
            contents += [archive.read(name) for name in archive.namelist() if name.endswith(".pkl")]
    assert any(b"trl.trainer.grpo_config" in one for one in contents)  # So a module would show.
    assert re.findall(rb"sqlverdict(?:_train|\.(?!json))", b"".join(contents)) == []


@pytest.mark.parametrize("installation", ["gone", "a clone that is gone", "still there"])
def test_each_command_takes_it_from_another_installation(released, tmp_path, installation):
    place = tmp_path / "trainer/sqlverdict_train/recipes"
    if installation != "gone":
        edit(released, OLD_RECIPES, place)
    if installation == "still there":
        shutil.copytree(BUNDLED, place)
    copy = shutil.copy(released.config, tmp_path / "mine.toml")
    for arguments in (
        ["smoke", *FLAGS, "--out", released.path],
        [released.config, "--out", released.path],
        [released.config, "--out", released.path, "--fresh"],
        [released.config, "--out", tmp_path / "another"],
        [copy, "--out", released.path],
    ):
        assert planned_data(*arguments)["train"] == "recipes:smoke_train.jsonl"
    with claim_folder(released, load_recipe(str(copy), ["retry.limit=2"])):
        assert "sqlverdict_train" not in released.config.read_text()
    check_folder(released, load_recipe(str(copy)))


def test_a_run_that_never_read_its_tasks_starts_from_its_config(released):
    for name in ("tasks", "sft", "grpo"):
        shutil.rmtree(released.path / name)
    assert planned_data(released.config, "--out", released.path)["test"] == (
        "recipes:smoke_test.jsonl"
    )


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize("place", ["recipes", "sqlverdict_train/recipes"])
def test_a_users_file_of_a_like_path_stays_theirs(released, tmp_path, place, exists):
    mine = tmp_path / place / "smoke_train.jsonl"
    edit(released, OLD_RECIPES / mine.name, mine)
    examples = released.tasks("train")
    examples.write_text(examples.read_text().replace("'Berlin'", "'Rome'"))
    if exists:
        mine.parent.mkdir(parents=True)
        mine.write_text(Path(SMOKE.train).read_text().replace("'Berlin'", "'Rome'"))
    with pytest.raises(InputError, match=r"different recipe:\n  data\.train: [^\n]*\nIts own"):
        check_folder(released, load_recipe("smoke", SETTINGS))
    for out in (released.path, tmp_path / "another"):
        assert planned_data(released.config, "--out", out)["train"] == str(mine)


def test_a_mistyped_path_is_not_taken_for_a_bundled_file(tmp_path):
    absent = str(OLD_RECIPES / "smoke_train.jsonl")
    assert planned_data("smoke", f"--set=data.train={absent}", "--out", tmp_path)["train"] == absent


def test_a_new_run_names_no_installation_and_follows_the_package(tmp_path, monkeypatch):
    folder = RunFolder(tmp_path / "run")
    with claim_folder(folder, load_recipe("smoke")):
        shutil.copytree(HERE / "run/sft", folder.stage("sft"))
    assert "sqlverdict_train" not in folder.config.read_text()
    moved = shutil.copytree(BUNDLED, tmp_path / "sqlverdict_train/recipes")
    monkeypatch.setattr(loading, "_BUNDLED", moved)
    for source in ("smoke", str(folder.config)):
        check_folder(folder, recipe := load_recipe(source))
        assert recipe.data.train == str(moved / "smoke_train.jsonl")
        assert RunFolder(folder.path).recipe == recipe
