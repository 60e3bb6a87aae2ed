"""The supervisor in this process, on copies of a finished run. Its stages run in process too."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer

from sqlverdict.errors import InputError, ServiceError, SqlVerdictError
from sqlverdict_train import reports
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.reports.run_report import RunReport
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import (
    FullDiskError,
    full_disk_explained,
    read_jsonl,
    write_text,
)
from sqlverdict_train.stages import evaluate, grpo, prepare, sft
from sqlverdict_train.supervisor import attempts, processes
from sqlverdict_train.supervisor.processes import CrashError
from sqlverdict_train.supervisor.run import run_recipe
from tests.trainer.runs.running import files_limited_to

pytestmark = pytest.mark.slow

STAGES = {"prepare": prepare, "sft": sft, "grpo": grpo, "evaluate": evaluate}


@pytest.fixture
def copy(trained, tmp_path):
    return RunFolder(shutil.copytree(trained[0].path, tmp_path / "run"))


@pytest.fixture
def unfinished(copy):
    copy.summary.unlink()
    return copy


@pytest.fixture
def train(monkeypatch, tiny, client):
    """`failures` are raised in place of the first stages to start. Each start is in `started`."""

    def run(folder, *overrides, failures=(), fresh=False):
        left = list(failures)

        def run_child(stage, command, watches):
            run.started.append(stage)
            if left:
                raise left.pop(0)
            STAGES[stage].run(RunFolder(Path(command.arguments[-2])), client)

        monkeypatch.setattr(processes, "run_child", run_child)
        recipe = load_recipe(str(tiny / "recipe.toml"), ["retry.wait_s=0", *overrides])
        return run_recipe(recipe, folder.path, client.url, fresh=fresh)

    run.started, run.reports = [], []
    monkeypatch.setattr(reports, "write_report", run.reports.append)
    return run


def files(folder):
    return {path: path.read_bytes() for path in folder.path.rglob("*") if path.is_file()}


def test_crashes_and_outages_are_retried_after_a_wait(train, unfinished, monkeypatch):
    waits = []
    monkeypatch.setattr(attempts, "time", type("Clock", (), {"sleep": waits.append}))
    train(unfinished, "retry={limit=2, wait_s=7}", failures=[CrashError(), ServiceError()])
    assert (train.started, waits) == (["evaluate"] * 3, [7, 7])
    assert RunReport(unfinished).state.warnings[-1].endswith("Retry 2 of 2 in 7 s")


@pytest.mark.parametrize("kind", [InputError, SqlVerdictError])
def test_an_error_raised_on_purpose_is_not_retried(train, unfinished, kind):
    with pytest.raises(kind, match=r"^on purpose$"):
        train(unfinished, failures=[kind("on purpose")])
    assert (train.started, train.reports) == (["evaluate"], [unfinished])
    assert unfinished.log.read_text().endswith("error: on purpose\n")


def test_a_broken_report_hides_neither_a_failure_nor_a_result(train, unfinished, monkeypatch):
    monkeypatch.setattr(reports, "write_report", lambda _: 1 / 0)
    with pytest.raises(InputError, match="on purpose"):
        train(unfinished, failures=[InputError("on purpose")])
    assert train(unfinished)["accuracy"]["sft"] > 0


def test_fresh_removes_our_files_and_no_others(train, copy):
    ours = files(copy)
    folders = {path.parent for path in ours}
    mine = {folder / name for folder in folders for name in ("notes.txt", "mine.jsonl")}
    mine |= {copy.model / "README.md", copy.model / "vocab.txt", copy.path / "sft/mine/config.json"}
    for path in mine:
        write_text(path, "mine")

    train(copy, "stages=sft", "sft.max_steps=2", fresh=True)
    after = files(copy)
    assert all(after[path] == b"mine" for path in mine)
    assert train.started == ["prepare", "sft", "evaluate"]
    assert [row["step"] for row in read_jsonl(copy.metrics)] == [1, 2]
    assert after[copy.model / "model.safetensors"] != ours[copy.model / "model.safetensors"]
    assert "grpo" not in copy.log.read_text().replace(str(copy.path), "")
    stale = ("grpo", "checkpoint-", "sft/model", "samples.jsonl", "report.html")
    names = [str(path.relative_to(copy.path)) for path in after.keys() - mine]
    assert [name for name in names if any(word in name for word in stale)] == []


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("grpo.betta=1", "did you mean grpo.beta"),
        ("model.name={}/sft/model", "would remove .*, which model.name names"),
        ("model.name={}", "would remove .*, which model.name names"),
        ("data.train={}/tasks/train.jsonl", "would remove .*, which data.train names"),
    ],
)
def test_fresh_with_a_mistake_removes_nothing(train, copy, override, message):
    before = files(copy)
    with pytest.raises(InputError, match=message):
        train(copy, override.format(copy.path), fresh=True)
    assert files(copy) == before


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("summary.json", "[]"),
        ("summary.json", '{"accuracy": {"sft": 1.0}, "compare": "fair", "scores": {"test": {}}}'),
        ("sqlverdict-run.json", '{"format": []}'),
        ("metrics.jsonl", "3\n"),
        ("metrics.jsonl", '{"stage": "sft", "step": "one"}\n'),
        ("samples.jsonl", "{}\n"),
        ("tasks/counts.json", "null"),
        ("tasks/train.jsonl", '{"prompt": 1}\n'),
        ("tasks/test.jsonl", ""),
        ("eval/sft/test.jsonl", '{"status": "perhaps"}\n'),
    ],
)
def test_json_of_the_wrong_shape_is_named(train, unfinished, name, text):
    (unfinished.path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name} is damaged"):
        train(unfinished)


@pytest.mark.parametrize("library", ["python", "torch", "safetensors", "tokenizers"])
def test_lack_of_room_is_recognised_in_each_librarys_error(library, tiny, tmp_path):
    path, tensors = tmp_path / "file", {"weight": torch.zeros(100_000)}
    write = {
        "python": lambda: path.write_bytes(bytes(100_000)),
        "torch": lambda: torch.save(tensors, path),
        "safetensors": lambda: save_file(tensors, path),
        "tokenizers": lambda: Tokenizer.from_file(str(tiny / "vocabulary.json")).save(str(path)),
    }[library]
    with (
        pytest.raises(FullDiskError, match=r"the disk is full.*same command then resumes"),
        full_disk_explained(tmp_path),
        files_limited_to(1000),
    ):
        write()


def test_other_errors_are_not_blamed_on_the_disk(tmp_path):
    with pytest.raises(RuntimeError), full_disk_explained(tmp_path):
        torch.save({}, tmp_path / "absent" / "file")


def test_a_full_disk_under_the_supervisors_own_files(train, unfinished, capsys):
    unfinished.log.unlink()
    unfinished.log.symlink_to("/dev/full")
    (unfinished.path / "summary.json.partial").symlink_to("/dev/full")
    with pytest.raises(FullDiskError, match="No space left on device"):
        train(unfinished)
    assert "Traceback" not in capsys.readouterr().err
