"""The order in which a run's files reach the disk, and a resume from what a cut can leave."""

import os
import shutil
from pathlib import Path

import pytest

from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.run_folder.checkpoints import MANIFEST, last_checkpoint, manifest_files
from sqlverdict_train.run_folder.claim import claim_folder
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import read_json, read_jsonl
from tests.trainer.runs.running import checkpoints, cut_back, history, weights

pytestmark = pytest.mark.slow

SHORT = ("sft.max_steps=3", "sft.save_steps=1", "grpo.max_steps=3", "grpo.save_steps=1")


class Disk:
    """Follows what is flushed, and checks each rename and removal against it."""

    def __init__(self, monkeypatch, folder):
        self.folder, self.flushed, self.seen = folder, {}, []
        for name in ("fsync", "replace", "unlink"):
            monkeypatch.setattr(os, name, self._before(getattr(self, name), getattr(os, name)))

    def _before(self, check, call):
        def checked(*arguments, **options):
            check(*arguments)
            return call(*arguments, **options)

        return checked

    def fsync(self, descriptor):
        status = os.fstat(descriptor)
        self.flushed[status.st_ino] = self._content(Path(f"/proc/self/fd/{descriptor}"))

    def _content(self, path):
        if path.is_dir():
            return {entry.name: entry.inode() for entry in os.scandir(path)}
        return path.read_bytes()

    def has_data(self, path):
        return self.flushed.get(path.stat().st_ino) == self._content(path)

    def survives(self, path):
        """Its content is on the disk, and so is each name on the way to it."""
        way = [one for one in (path, *path.parents) if one.is_relative_to(self.folder.path)]
        names = ((self.flushed.get(one.parent.stat().st_ino, {}), one) for one in way)
        return self.has_data(path) and all(
            listed.get(one.name) == one.stat().st_ino for listed, one in names
        )

    def replace(self, source, target):
        source, target = Path(source), Path(target)
        if not target.is_relative_to(self.folder.path):
            return
        assert all(map(self.has_data, [source, *source.rglob("*")])), source
        if target.name == MANIFEST:
            needed = [target.parent / name for name in read_json(source)]
            needed += filter(Path.exists, (self.folder.metrics, self.folder.samples))
            assert [path for path in needed if not self.survives(path)] == []
            self.seen.append(f"sealed {target.parent.relative_to(self.folder.path)}")

    def unlink(self, path):
        path = Path(path)
        if path.name == "trainer_state.json" and path.is_relative_to(self.folder.path):
            newest = last_checkpoint(path.parents[1]).path
            assert newest != path.parent
            assert all(map(self.survives, [*manifest_files(newest), newest / MANIFEST]))
            self.seen.append(f"pruned {path.parent.relative_to(self.folder.path)}")


def test_nothing_counts_before_it_is_on_the_disk(train_here, tmp_path, monkeypatch):
    folder = RunFolder(tmp_path / "run")
    disk = Disk(monkeypatch, folder)
    train_here(folder, *SHORT, "sft.save_total_limit=1", "grpo.save_total_limit=1")
    assert disk.seen == [
        event
        for stage, model in (("sft", "sft/model"), ("grpo", "model"))
        for event in (
            *(f"sealed {stage}/checkpoint-1", f"sealed {stage}/checkpoint-2"),
            *(f"pruned {stage}/checkpoint-1", f"sealed {model}.partial"),
        )
    ]
    # TRL's model card, which nothing reads, is the one file that may be lost.
    files = [path for path in folder.path.rglob("*") if path.is_file() and path.name != "README.md"]
    assert {folder.summary, folder.samples, folder.report, folder.tasks("test")} < set(files)
    assert [path for path in files if not disk.survives(path)] == []


def test_an_old_run_is_gone_for_good_before_a_new_recipe_is_saved(tmp_path, monkeypatch):
    with claim_folder(folder := RunFolder(tmp_path), load_recipe("smoke")):
        folder.tasks("train").parent.mkdir()
        folder.tasks("train").touch()
    disk, listings = Disk(monkeypatch, folder), {}
    replace = os.replace

    def noting(source, target):
        listings[target] = dict(disk.flushed.get(tmp_path.stat().st_ino, {"tasks": 0}))
        replace(source, target)

    monkeypatch.setattr(os, "replace", noting)
    with claim_folder(folder, load_recipe("smoke", ["seed=1"])):
        assert all("tasks" not in listing for listing in listings.values())
    assert folder.config in listings


def zero(path):
    path.write_bytes(bytes(path.stat().st_size))


@pytest.mark.parametrize("spoil", [zero, lambda path: path.write_bytes(b"")])
def test_a_checkpoint_with_a_blank_file_is_passed_over(trained, tmp_path, spoil):
    whole = last_checkpoint(trained[0].stage("grpo")).path
    names = {path.name for path in whole.iterdir() if path.suffix not in (".md", ".jinja")}
    assert {"model.safetensors", "optimizer.pt", "trainer_state.json", MANIFEST} < names
    for name in names - {"sqlverdict.json"}:
        copy = shutil.copytree(whole, tmp_path / name / whole.name)
        assert last_checkpoint(copy.parent)
        spoil(copy / name)
        assert last_checkpoint(copy.parent) is None, name


def test_a_run_resumes_from_what_a_cut_leaves(train_here, tmp_path):
    train_here(unbroken := RunFolder(tmp_path / "unbroken"), *SHORT)
    folder = cut_back(unbroken, "grpo", 2, tmp_path / "run")
    for path in (folder.stage("grpo") / "checkpoint-2" / "model.safetensors", folder.summary):
        zero(path)
    for path in (folder.marker, folder.state, folder.log, folder.predictions("base", "test")):
        zero(path)
    folder.predictions("sft", "test").write_bytes(b"")
    (folder.path / "config.toml.partial").write_bytes(bytes(99))
    # The second-last line's block never arrived, and the last line is torn.
    *whole, lost, last = folder.metrics.read_bytes().splitlines(keepends=True)
    folder.metrics.write_bytes(b"".join([*whole, bytes(len(lost)), last, last[:20]]))
    with folder.samples.open("ab") as file:
        file.write(b'{"stage": "gr\n' + bytes(4096))

    assert train_here(folder, *SHORT) == read_json(unbroken.summary)
    assert "grpo: resuming after step 1" in folder.log.read_text()
    assert checkpoints(folder, "grpo") == [1, 2]
    assert weights(folder.model) == weights(unbroken.model)
    assert history(folder) == history(unbroken)
    assert read_jsonl(folder.samples) == read_jsonl(unbroken.samples)
    assert read_json(folder.marker) == {"format": 1}
