"""`--dry-run` refuses what the run would, in the same words, and leaves `--out` as it was."""

import shutil
import socket
import sys
import tomllib

import pytest

from sqlverdict import Client
from sqlverdict.errors import InputError, SqlVerdictError
from sqlverdict_train.config import Recipe
from sqlverdict_train.run_folder.claim import lock_folder
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.stages import grpo, sft
from tests.trainer.runs.running import cut_back

pytestmark = pytest.mark.slow


def files(path):
    return {one: one.is_file() and one.read_bytes() for one in path.rglob("*")}


@pytest.fixture
def both_refuse(train_here, tmp_path):
    def check(folder, message, *overrides, **options):
        before, said = files(tmp_path), []
        for dry in (True, False):
            with pytest.raises(SqlVerdictError, match=message) as refusal:
                train_here(folder, *overrides, dry=dry, **options)
            said.append((str(refusal.value), refusal.value.exit_status))
            assert not dry or files(tmp_path) == before
        assert said[0] == said[1]

    return check


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["grpo.reward_funcs=['mine']"], "grpo.reward_funcs: not an option"),
        (["data.columns.sqll=query"], "cannot map sqll=query"),
        (["data.columns.question=Frage"], "has no column 'Frage'"),
        (["hooks.custom=[{path='absent.py:Hook'}]"], "there is no such file"),
        (["prompt.max_tokens=5"], "every prompt of data.train is over"),
        (["sft.max_length=5"], "every task is over 5 tokens"),
        (["grpo.model_init_kwargs={attn_implementaton='eager'}"], "kwargs: .*attn_implementaton"),
        (["grpo.dataloader_persistent_workers=true"], "cannot start grpo.*persistent_workers"),
        (["sft.optim=galore_adamw", "sft.optim_target_modules=['mlp']"], "galore"),
        (["resources.disk_gib=0.000001"], "disk"),
        (["launch.rollout.vllm=colocate"], r"pip install '\.\[vllm\]'"),
    ],
)
def test_a_recipe_is_refused_alike(both_refuse, tmp_path, overrides, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    both_refuse(RunFolder(tmp_path / "run"), message, *overrides)


@pytest.mark.parametrize(
    ("stage", "overrides", "message"),
    [
        (sft, ["sft.eos_token=<none>"], "not found in the vocabulary"),
        (sft, ["lora.enabled=true", "lora.target_modules=lm_head"], "adapter to `lm_head`"),
        (grpo, ["grpo.sync_ref_model=true"], "while `beta=0.0`"),
        (grpo, ["grpo.sync_ref_model=true", "grpo.beta=0.1", "lora.enabled=true"], "PEFT model"),
        (grpo, ["grpo.router_aux_loss_coef=0.1"], "not a Mixture-of-Experts"),
    ],
)
def test_a_constructors_refusal_comes_first_and_in_its_words(
    train_here, prepared, client, tmp_path, stage, overrides, message
):
    overrides = [*overrides, f"stages={stage.__name__.rpartition('.')[2]}"]
    with pytest.raises(InputError, match=message) as dry:
        train_here(RunFolder(tmp_path / "out"), *overrides, dry=True)
    with pytest.raises(InputError) as with_weights:
        stage.run(prepared(*overrides), client)
    assert str(dry.value) == str(with_weights.value)


@pytest.mark.parametrize(
    "overrides",
    [
        ["grpo.beta=0.1", "grpo.sync_ref_model=true", "grpo.cast_lm_head_to_fp32=true"],
        ["lora.enabled=true", "lora.merge=false", "grpo.beta=0.1", "sft.bf16=true"],
        ["sft.model_init_kwargs={attention_dropout=0.1, use_safetensors=true, revision='main'}"],
        ["launch.processes=2", "sft.packing=true", "sft.max_length=256", "share_prompts=false"],
    ],
)
def test_a_sound_recipe_passes_with_no_weights(train_here, tiny, tmp_path, overrides, caplog):
    model = shutil.copytree(tiny / "model", tmp_path / "model")
    (model / "model.safetensors").write_text("never read")
    train_here(RunFolder(tmp_path / "run"), f"model.name={model}", *overrides, dry=True)
    assert "must wait for the weights" not in caplog.text
    assert caplog.messages[-1] == "The dry run found nothing to refuse"


def test_the_machine_is_checked_alike(both_refuse, tmp_path, dead_url, monkeypatch):
    (file := tmp_path / "file").touch()
    both_refuse(RunFolder(file / "run"), "Not a directory")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = f"launch.port={taken.getsockname()[1]}"
        both_refuse(RunFolder(tmp_path / "port"), "already in use", port)
    with lock_folder(folder := RunFolder(tmp_path / "busy")):
        both_refuse(folder, "another run is using")
    monkeypatch.setattr(Client.check, "__defaults__", (0.2,))
    both_refuse(RunFolder(tmp_path / "run"), "gave no answer", server=dead_url)


def test_a_resumed_folder_is_checked_alike(both_refuse, train_here, trained, tmp_path):
    folder = cut_back(trained[0], "grpo", 2, tmp_path / "run")
    folder.summary.unlink()
    before = files(tmp_path)
    train_here(folder, dry=True)
    train_here(folder, "seed=1", dry=True, fresh=True)
    assert files(tmp_path) == before
    both_refuse(folder, "a different recipe", "seed=1")
    both_refuse(folder, "grpo.report_to: nowhere is unknown", "grpo.report_to=nowhere")
    both_refuse(folder, "did you mean grpo.beta", "grpo.betta=1", fresh=True)
    folder.tasks("test").write_text("")
    both_refuse(folder, "test.jsonl is damaged")
    folder.model.symlink_to(trained[0].model)
    both_refuse(folder, "links to a model or checkpoint elsewhere", fresh=True)
    assert (folder.stage("sft") / "model" / "config.json").exists()


def test_the_command_prints_a_recipe_and_its_findings(command, tiny, sample_server, tmp_path):
    options = "--out", tmp_path / "run", "--server", sample_server, "--dry-run"
    done = command("train", tiny / "recipe.toml", *options)
    assert (done.returncode, list(tmp_path.iterdir())) == (0, []), done.stderr
    assert Recipe.model_validate(tomllib.loads(done.stdout)).sft["max_steps"] == 80
    for finding in ("using 4 of 8 tasks", "of disk", "4 of the 5 held-out tasks of test share"):
        assert finding in done.stderr
    assert "Loading" not in done.stderr
