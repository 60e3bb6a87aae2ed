import re
import shutil
import sys

import pytest

from sqlverdict.errors import InputError
from sqlverdict.server.local import local_server
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.libraries import require_train_extra
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import read_json, read_jsonl
from sqlverdict_train.supervisor.run import run_recipe

pytestmark = pytest.mark.slow


def steps(folder, stage):
    return [row["step"] for row in read_jsonl(folder.metrics) if row["stage"] == stage]


@pytest.mark.timeout(1200)
def test_smoke_trains_both_stages_on_a_separate_servers_rewards(
    command, sample_server, items_judged, changed_weights, tmp_path, monkeypatch
):
    # Large tensors' memory is kept for the next step, and not taken from the kernel each time.
    tunables = "hugetlb=1", "mmap_max=0", "trim_threshold=4000000000"
    monkeypatch.setenv("GLIBC_TUNABLES", ":".join(f"glibc.malloc.{one}" for one in tunables))
    folder, before = RunFolder(tmp_path / "run"), items_judged()
    try:
        result = command(
            "train", "smoke", "--out", folder.path, "--server", sample_server, threads=None
        )
        assert result.returncode == 0, result.stderr
        recipe = folder.recipe
        assert changed_weights(recipe.model.name, folder.path / "sft" / "model")
        assert changed_weights(folder.path / "sft" / "model", folder.model)

        # With no decay and no KL term, only differences in reward can have moved the weights.
        assert not {"weight_decay", "beta", "entropy_coef"} & recipe.grpo.keys()
        rows = [row for row in read_jsonl(folder.metrics) if row["stage"] == "grpo"]
        assert any(row["reward_std"] > 0 and row["grad_norm"] > 0 for row in rows)

        rollouts = recipe.grpo["max_steps"] * recipe.grpo["per_device_train_batch_size"]
        tasks = read_json(folder.summary)["tasks"]
        assert all(counts["used"] == counts["read"] for counts in tasks.values())
        assert items_judged() - before == rollouts + 3 * tasks["test"]["used"]
        assert list(read_json(folder.summary)["accuracy"]) == ["base", "sft", "grpo"]
        for stage, options in (("sft", recipe.sft), ("grpo", recipe.grpo)):
            assert steps(folder, stage) == list(range(1, options["max_steps"] + 1))
            assert (folder.stage(stage) / f"checkpoint-{options['max_steps'] // 2}").is_dir()
    finally:
        shutil.rmtree(folder.path, ignore_errors=True)  # Gigabytes, which pytest would keep.


def test_a_run_reports_accuracy_and_what_it_left_out(trained):
    folder, result = trained
    summary = read_json(folder.summary)
    # The fifth held-out task has an empty result: kept for the test, never taught.
    assert summary["accuracy"] == {"base": 0.0, "sft": 0.8, "grpo": 0.8}
    assert re.search(r"sft\W+80\.0% \(4/5\)", result.stdout)
    findings = {"unknown_db": 1, "gold_error": 1, "empty_result": 1}
    assert summary["tasks"] == {
        "train": {"read": 8, "findings": findings, "dropped": 3, "too_long": 1, "used": 4},
        "test": {"read": 8, "findings": findings, "dropped": 2, "too_long": 1, "used": 5},
    }
    for line in ("using 4 of 8 tasks; 3 not usable, 1 with a prompt over 200", "grpo: step 4/4"):
        assert line in result.stderr
        assert line in folder.log.read_text()
        assert line not in result.stdout


def test_a_finished_run_only_prints_its_table(trained, command, tiny, dead_url):
    folder, first = trained
    again = command("train", tiny / "recipe.toml", "--out", folder.path, "--server", dead_url)
    assert (again.returncode, again.stdout) == (0, first.stdout)


def test_a_stages_input_error_is_a_clean_message(command, tiny, sample_server, tmp_path):
    options = ["--out", tmp_path, "--server", sample_server, "--set", "grpo.betta=1"]
    result = command("train", tiny / "recipe.toml", *options)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.count("did you mean grpo.beta?") == 1
    assert "Traceback" not in result.stderr
    assert "Loading" not in result.stderr
    assert "Retry" not in result.stderr


def test_an_unreachable_server_is_reported_before_anything_starts(command, dead_url, tmp_path):
    result = command("train", "smoke", "--out", tmp_path / "run", "--server", dead_url)
    assert result.returncode == 1
    assert dead_url in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "run").exists()


def test_resuming_against_a_server_without_the_databases_is_refused(trained, tiny, tmp_path):
    import apsw

    apsw.Connection(str(tmp_path / "other.sqlite")).execute("CREATE TABLE t(a)")
    copy = shutil.copytree(trained[0].path, tmp_path / "run")
    (copy / "summary.json").unlink()
    with (
        local_server([tmp_path / "other.sqlite"], workers=1) as url,
        pytest.raises(InputError, match="lacks 1 of this run's databases, such as shop"),
    ):
        run_recipe(load_recipe(str(tiny / "recipe.toml")), copy, url)


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "trl", None)
    with pytest.raises(InputError, match=r"missing: trl.*setup train.*pip install '\.\[train\]'"):
        require_train_extra()
