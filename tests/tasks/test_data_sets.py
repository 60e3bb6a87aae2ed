import datetime
import decimal
import json
import sys

import pytest

from sqlverdict import InputError
from sqlverdict.tasks.files import is_hub_name, read_tasks, write_records, write_tasks
from sqlverdict.tasks.records import Task
from sqlverdict_train.config.loading import load_recipe

TRAIN = [{"db_id": "007", "question": "NA", "query": "SELECT 1"}]
TEST = [{"db_id": "007", "question": "Two?", "query": "SELECT 2"}]
TRAIN_TASKS, TEST_TASKS = [Task("007", "NA", ("SELECT 1",))], [Task("007", "Two?", ("SELECT 2",))]


@pytest.fixture
def datasets(monkeypatch, tmp_path):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    return datasets


@pytest.fixture
def both(datasets):
    train, test = map(datasets.Dataset.from_list, (TRAIN, TEST))
    return datasets.DatasetDict(train=train, test=test)


@pytest.fixture
def hub(datasets, both, monkeypatch):
    """A hub that has one data set. Returns what it was asked for."""
    asked = []

    def load_dataset(name, config):
        asked.append((name, config))
        if name != "acme/sql-v1.0":
            raise ConnectionError("not found")
        return both

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    return asked


def test_saved_folders(both):
    both.save_to_disk("saved")
    assert read_tasks("saved:test") == read_tasks("saved/test") == TEST_TASKS
    assert read_tasks("hf:saved:train") == read_tasks("saved", default_split="train") == TRAIN_TASKS
    for source in ("saved", "saved:dev"):
        with pytest.raises(InputError, match="splits train, test; name one, as in saved:test"):
            read_tasks(source)
    with pytest.raises(InputError, match="no such part"):
        read_tasks("saved/test:train")


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_a_folder_as_the_hub_lays_it_out(datasets, tmp_path, suffix):
    for name, records in (("train-00000-of-00002", TRAIN), ("train-00001-of-00002", TEST)):
        write_records(tmp_path / f"repo/data/{name}.{suffix}", records)
    write_records(tmp_path / f"repo/data/test-00000-of-00001.{suffix}", TEST)
    assert read_tasks("repo:train") == TRAIN_TASKS + TEST_TASKS
    assert read_tasks(tmp_path / "repo:test") == TEST_TASKS


def test_a_folder_whose_card_names_configs(datasets, tmp_path):
    card = ["---", "configs:"]
    for config, records in (("en", TRAIN), ("zh", TEST)):
        write_records(tmp_path / f"repo/{config}.jsonl", records)
        card += [
            f"- config_name: {config}",
            f"  data_files: [{{split: dev, path: {config}.jsonl}}]",
        ]
    (tmp_path / "repo/README.md").write_text("\n".join([*card, "---\n"]))
    assert read_tasks("repo:zh:dev") == read_tasks("repo:zh:") == TEST_TASKS
    with pytest.raises(InputError, match=r"en.*zh"):
        read_tasks("repo")


def test_a_folder_that_is_no_data_set(datasets, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="empty is a folder, but not a data set"):
        read_tasks("empty")


def test_by_name(hub):
    assert read_tasks("hf:acme/sql-v1.0:zh:test") == TEST_TASKS
    assert read_tasks("acme/sql-v1.0:train") == TRAIN_TASKS
    assert hub == [("acme/sql-v1.0", "zh"), ("acme/sql-v1.0", None)]
    with pytest.raises(InputError, match=r"no file or folder, and cannot be loaded.*\(not found"):
        read_tasks("acme/other")
    with pytest.raises(InputError, match="expected hf:NAME"):
        read_tasks("hf:a:b:c:d")


def test_by_name_in_a_recipe(hub, tmp_path):
    (tmp_path / "project/data").mkdir(parents=True)
    (tmp_path / "project/r.toml").write_text(
        '[data]\ntrain = "acme/sql-v1.0:train"\ntest = "data/saved"\ndatabases = "acme/dbs"\n'
    )
    data = load_recipe("project/r.toml", ["data.validation=acme/other"]).data
    assert read_tasks(data.train) == TRAIN_TASKS
    assert data.validation == "hf:acme/other"
    home = tmp_path.resolve() / "project"
    assert [data.test, *data.databases] == [str(home / "data/saved"), str(home / "acme/dbs")]


@pytest.mark.parametrize("path", ["dta/tasks.csv", "data/trian", "./acme/x", "a/b/c", "x" * 300])
def test_a_mistyped_path_never_goes_to_the_hub(hub, tmp_path, path):
    (tmp_path / "data").mkdir()
    with pytest.raises(InputError, match="cannot be read"):
        read_tasks(path)
    assert (hub, is_hub_name(path)) == ([], False)


def test_parquets_own_types_are_not_lost(tmp_path):
    extras = {"day": datetime.date(2024, 1, 5), "cost": decimal.Decimal("1.10"), "raw": b"\xff"}
    write_records(tmp_path / "in.parquet", [TRAIN[0] | extras])
    tasks = read_tasks(tmp_path / "in.parquet")
    assert tasks[0].record == TRAIN[0] | extras
    write_tasks(tmp_path / "out.jsonl", tasks)
    spelt = {"day": "2024-01-05", "cost": "1.10", "raw": "x'ff'"}
    assert json.loads((tmp_path / "out.jsonl").read_text()) == TRAIN[0] | spelt


def test_a_cut_parquet_file(tmp_path):
    write_records(tmp_path / "t.parquet", TRAIN)
    (tmp_path / "t.parquet").write_bytes((tmp_path / "t.parquet").read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        read_tasks(tmp_path / "t.parquet")


def test_without_the_extra(tmp_path, monkeypatch):
    write_records(tmp_path / "t.parquet", TRAIN)
    for module in ("pyarrow", "datasets"):
        monkeypatch.setitem(sys.modules, module, None)
    for source in (tmp_path / "t.parquet", tmp_path, "hf:acme/x"):
        with pytest.raises(InputError, match=r"needs the `data` extra: run pip install"):
            read_tasks(source)


def test_taking_the_training_split_for_a_test_is_warned_of(datasets, tmp_path, caplog):
    write_records(tmp_path / "repo/train.jsonl", TRAIN)
    assert read_tasks("repo", default_split="test") == TRAIN_TASKS
    assert "repo has no test split, so its only one, train, is used" in caplog.text
