import json
import shlex
import tomllib

import pytest
import tomli_w

from sqlverdict.errors import InputError
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.run_folder.checkpoints import last_checkpoint, remove_incomplete
from sqlverdict_train.run_folder.claim import check_folder, claim_folder
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.metrics import amend_step, append_step, rewind
from sqlverdict_train.run_folder.saved_models import save_settings, saved_settings
from sqlverdict_train.run_folder.storage import read_jsonl, write_json, write_text
from tests.servers import run_cli
from tests.trainer.runs.running import files_limited_to

SMOKE = load_recipe("smoke")
CHANGED = load_recipe("smoke", ["seed=5", "grpo.beta=0.1"])


def write_checkpoint(stage_folder, step, state=None):
    path = stage_folder / f"checkpoint-{step}"
    path.mkdir(parents=True)
    if state != "":
        (path / "trainer_state.json").write_text(state or json.dumps({"global_step": step}))


@pytest.fixture
def started(tmp_path):
    folder = RunFolder(tmp_path / "run")
    with claim_folder(folder, SMOKE):
        return folder


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "config.toml").write_text("mine")
    with pytest.raises(InputError, match="not a sqlverdict run"):
        check_folder(RunFolder(tmp_path), SMOKE)
    with pytest.raises(InputError, match="Not a directory"):
        check_folder(RunFolder(tmp_path / "config.toml"), SMOKE)


def test_another_recipe_may_start_where_nothing_was_trained(started):
    append_step(started.metrics, "sft", 1, {})
    with claim_folder(started, CHANGED):
        assert started.recipe == CHANGED
        assert read_jsonl(started.metrics) == []


def test_a_refusal_gives_a_command_that_resumes(started):
    write_checkpoint(started.stage("sft"), 5)
    with pytest.raises(InputError) as refusal:
        check_folder(started, CHANGED)
    [line] = [line for line in str(refusal.value).splitlines() if "own config.toml" in line]
    _, *arguments = shlex.split(line.partition(": ")[2])
    assert arguments == ["train", str(started.config), "--out", str(started.path)]
    check_folder(started, load_recipe(arguments[1]))


def test_keys_that_cannot_change_the_result_may_change(started):
    write_checkpoint(started.stage("sft"), 5)
    free = ["retry.limit=9", "launch.port=1234", "launch.devices=3", "launch.env.A=b"]
    free += ["hooks.warnings.min_entropy=0.001", "hooks.dead_run.steps=500"]
    free += ["retry.stall_s=0", "resources.check=false", "resources.require_gpu=true"]
    recipe = load_recipe("smoke", [*free, "sft.save_total_limit=1", "grpo.report_to=tensorboard"])
    with claim_folder(started, recipe):
        assert RunFolder(started.path).recipe == recipe
    assert last_checkpoint(started.stage("sft")).step == 5


@pytest.mark.parametrize("override", ["launch.processes=2", "launch.nodes=2", "launch.devices=0,1"])
def test_the_number_of_processes_may_not_change(started, override):
    write_checkpoint(started.stage("sft"), 5)
    with pytest.raises(InputError, match=r"launch.processes \(on all nodes\): 1 -> 2"):
        check_folder(started, load_recipe("smoke", [override]))


def test_fresh_does_not_take_a_folder_of_other_files(tmp_path):
    (tmp_path / "metrics.jsonl").write_text("mine")
    done = run_cli("train", "smoke", "--out", tmp_path, "--fresh")
    assert (done.returncode, (tmp_path / "metrics.jsonl").read_text()) == (2, "mine")


def test_a_changed_recipe_is_refused_with_the_difference(started):
    write_checkpoint(started.stage("sft"), 5)
    check_folder(started, SMOKE)
    with pytest.raises(InputError, match=r"\n  grpo.beta: \(unset\) -> 0.1\n  seed: 0 -> 5\n"):
        check_folder(started, CHANGED)


@pytest.mark.parametrize("overrides", [[], ["retry.limit=9"]])
def test_a_run_from_before_column_descriptions_resumes_without_them(started, overrides):
    write_checkpoint(started.stage("sft"), 5)
    tables = tomllib.loads(started.config.read_text())
    del tables["prompt"]["descriptions"]
    started.config.write_text(tomli_w.dumps(tables))
    for source in ("smoke", "smoke", str(started.config)):
        with claim_folder(started, load_recipe(source, overrides)):
            save_settings(started.model, RunFolder(started.path).recipe)
        assert saved_settings(str(started.model)).prompt.descriptions == "none"


def test_only_a_model_from_before_column_descriptions_is_asked_without_them(started):
    save_settings(started.model, started.recipe)
    assert saved_settings(str(started.model)).prompt.descriptions == "full"
    old = {"format": 1, "prompt": {"schema_style": "ddl"}, "eval": {"max_new_tokens": 9}}
    write_json(started.model / "sqlverdict.json", old)
    trained = saved_settings(str(started.model))
    assert (trained.prompt.descriptions, trained.prompt.schema_style) == ("none", "ddl")
    assert (trained.kinds, trained.precision, trained.eval.max_new_tokens) == (["sql"], "auto", 9)


def test_a_models_settings_may_hold_a_users_own_keys(started):
    path = started.model / "sqlverdict.json"
    write_json(path, {"gsm8k_system": "Add.", "notes": ["mine"], "epochs": 3})
    assert saved_settings(str(started.model)).gsm8k_system == "Add."
    write_json(path, {"gsm8k_system": 3})
    with pytest.raises(InputError, match=r"(?s)is damaged.*gsm8k_system"):
        saved_settings(str(started.model))


def test_a_newer_format_is_refused(started):
    started.marker.write_text('{"format": 2}')
    with pytest.raises(InputError, match="format 2"):
        check_folder(started, SMOKE)


def test_a_folder_in_use_is_refused(started):
    with (
        claim_folder(started, SMOKE),
        pytest.raises(InputError, match="another run is using"),
        claim_folder(started, CHANGED),
    ):
        pass
    assert started.recipe == SMOKE


def test_half_written_checkpoints_are_passed_over(tmp_path):
    for step, state in {9: None, 10: None, 11: '{"global_st', 12: "", 13: "[]"}.items():
        write_checkpoint(tmp_path, step, state)
    assert last_checkpoint(tmp_path).step == 10
    remove_incomplete(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"checkpoint-9", "checkpoint-10"}


def test_rewinding_drops_later_steps_and_a_torn_line(tmp_path):
    path = tmp_path / "metrics.jsonl"
    for stage, step in [("sft", 3), ("grpo", 1), ("grpo", 2)]:
        append_step(path, stage, step, {"loss": float("nan")})
    path.write_text(path.read_text() + '{"stage": "gr')
    rewind(path, "grpo", 1)
    assert read_jsonl(path) == [
        {"stage": "sft", "step": 3, "loss": None},
        {"stage": "grpo", "step": 1, "loss": None},
    ]


@pytest.mark.parametrize("padding", [0, 200_000])
def test_a_line_is_amended_in_place_and_survives_a_full_disk(tmp_path, padding):
    path, long = tmp_path / "metrics.jsonl", {"note": "x" * padding}
    amend_step(path, "sft", 1, {"loss": float("nan"), "step": 9})
    amend_step(path, "sft", 1, {"epoch": 1})
    amend_step(path, "sft", 2, {"time/step": 1.23456789, **long})
    file = path.stat().st_ino
    amend_step(path, "sft", 2, {"time/step": 2.0})
    amend_step(path, "sft", 2, {"time/checkpoint": 3.0})
    expected = [
        {"stage": "sft", "step": 1, "loss": None, "epoch": 1},
        {"stage": "sft", "step": 2, "time/step": 2.0, "time/checkpoint": 3.0, **long},
    ]
    assert (read_jsonl(path), path.stat().st_ino) == (expected, file)
    with pytest.raises(OSError, match="too large"), files_limited_to(path.stat().st_size + 3):
        amend_step(path, "sft", 2, {"time/step": 4.0, "more": 1.0})
    assert read_jsonl(path) == expected


def test_a_refusal_says_how_to_keep_a_finished_sft(started):
    write_text(started.stage("sft") / "model" / "config.json", "{}")
    with pytest.raises(InputError, match=r"--set stages=grpo --set model\.name=/.*/sft/model$"):
        check_folder(started, CHANGED)


def test_an_infinite_option_is_saved_as_given(tmp_path):
    recipe, folder = load_recipe("smoke", ["sft.max_grad_norm=inf"]), RunFolder(tmp_path)
    with claim_folder(folder, recipe):
        assert folder.recipe == recipe


@pytest.mark.parametrize("name", ["summary.json", "sqlverdict-run.json"])
def test_a_damaged_file_is_named(started, name):
    (started.path / name).write_text('{"format')
    done = run_cli("train", "smoke", "--out", started.path)
    assert (done.returncode, f"{name} is damaged" in done.stderr) == (2, True)


@pytest.mark.parametrize("command", ["train", "eval", "ask"])
def test_a_path_that_the_system_refuses_is_named(command, tmp_path):
    rest = {"train": ["--out", tmp_path], "eval": [], "ask": ["Why?"]}[command]
    done = run_cli(command, "long " * 60, *rest)
    assert (done.returncode, "File name too long" in done.stderr) == (2, True)
