"""From a recipe's keys to its sets of tasks and problems."""

import json
import re

import pytest

from sqlverdict.errors import InputError
from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.kinds import sets
from sqlverdict_train.kinds.grading import weighted_rewards
from sqlverdict_train.kinds.gsm8k import Problem, read_problems

ROWS = [{"question": f"Twice {n}?", "answer": f"2 * {n}\n#### {2 * n}"} for n in range(100)]


@pytest.fixture
def local(tmp_path):
    """Loads the gsm8k recipe on a folder with 100 training and 3 test problems."""
    for name, rows in (("train", ROWS), ("test", ROWS[:3])):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    keys = [f"gsm8k.{name}={tmp_path}" for name in ("train", "test")]
    return lambda *overrides: load_recipe("gsm8k", [*keys, *overrides])


def sizes(recipe):
    read = sets.read_sets(recipe)
    return {
        name: tuple(len(one.get(kind, [])) for kind in ("sql", "gsm8k"))
        for name, one in read.items()
    }


def test_the_bundled_recipe():
    recipe = load_recipe("gsm8k")
    assert recipe.model.name == "Qwen/Qwen2.5-0.5B-Instruct"
    assert recipe.gsm8k.train == recipe.gsm8k.test == "hf:openai/gsm8k"
    names = ("num_generations", "learning_rate", "max_completion_length", "beta")
    assert [recipe.grpo[name] for name in names] == [8, 1e-6, 512, 0]
    assert not sets.needs_server(recipe)
    assert sets.needs_server(load_recipe("gsm8k", ["data.test=samples:test"]))


def test_the_published_files(shared):
    folder = f"data.folder={shared / 'data' / 'gsm8k'}"
    keys = [folder, "gsm8k.train={folder}", "gsm8k.test={folder}/test.jsonl", "gsm8k.share=0.1"]
    assert sizes(load_recipe("gsm8k", keys)) == {"train": (0, 748), "test": (0, 1319)}


def test_the_hub_is_asked_for_the_main_configuration(monkeypatch):
    import datasets

    def load(name, config):
        assert (name, config) == ("openai/gsm8k", "main")
        parts = {"train": ROWS, "test": ROWS[:3]}
        return {split: datasets.Dataset.from_list(rows) for split, rows in parts.items()}

    monkeypatch.setattr(datasets, "load_dataset", load)
    assert sizes(load_recipe("gsm8k")) == {"train": (0, 100), "test": (0, 3)}
    with pytest.raises(InputError, match="has the splits train, test"):
        read_problems("hf:openai/gsm8k", "validation")

    def offline(name, config):
        raise ConnectionError("no route")

    monkeypatch.setattr(datasets, "load_dataset", offline)
    with pytest.raises(InputError, match=r"no route.*download it"):
        sets.read_sets(load_recipe("gsm8k"))


def test_saved_data_sets_parquet_and_csv_give_the_same_problems(tmp_path):
    import datasets

    rows = datasets.Dataset.from_list(ROWS[:3])
    datasets.DatasetDict(train=rows).save_to_disk(tmp_path / "saved")
    rows.to_parquet(tmp_path / "p.parquet")
    rows.to_csv(tmp_path / "p.csv")
    for name in ("saved", "p.parquet", "p.csv"):
        assert read_problems(str(tmp_path / name), "train") == [Problem(**row) for row in ROWS[:3]]
    with pytest.raises(InputError, match="has the splits train"):
        read_problems(str(tmp_path / "saved"), "test")


def test_the_share_is_a_seeded_sample_of_the_training_set(local):
    def chosen(*overrides):
        return sets.read_sets(local("gsm8k.share=0.07", *overrides))["train"]["gsm8k"]

    assert sizes(local("gsm8k.share=0.07")) == {"train": (0, 7), "test": (0, 3)}
    assert chosen() == chosen() != chosen("seed=1")
    assert set(chosen()) < set(chosen("gsm8k.share=0.5"))
    assert len(chosen("gsm8k.share=1e-9")) == 1


def test_the_parts_of_one_task_file_under_the_data_folder(tmp_path):
    lines = ["question,sql,split", "A?,SELECT 1,train", "B?,SELECT 2,train", "C?,SELECT 3,test"]
    (tmp_path / "tasks.csv").write_text("\n".join(lines))
    keys = [f"data.{name}={{folder}}/tasks.csv:{name}" for name in ("train", "test")]
    recipe = load_recipe("smoke", [f"data.folder={tmp_path}", *keys])
    assert sizes(recipe) == {"train": (2, 0), "test": (1, 0)}


def test_validation_is_held_back_from_the_training_set(local, tmp_path):
    assert not sets.has_validation(local())
    recipe = local(f"gsm8k.validation={tmp_path}", "gsm8k.validation_size=10")
    read = sets.read_sets(recipe)
    assert sets.has_validation(recipe)
    assert sizes(recipe) == {"train": (0, 90), "validation": (0, 10), "test": (0, 3)}
    assert set(read["train"]["gsm8k"]).isdisjoint(read["validation"]["gsm8k"])
    own = local(f"gsm8k.validation={tmp_path / 'test.jsonl'}", "data.validation=samples:validation")
    assert sizes(own) == {"train": (0, 100), "validation": (150, 3), "test": (0, 3)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no problems"),
        ('{"question": "?", "answer": 1}\n{"question": "?"}', "line 2: a GSM8K problem needs"),
        ('{"question": "?", "answer": "many"}', "line 1: `answer` holds no number"),
        ('{"question": "?", "answer": [1]}', "line 1: `answer` holds no number"),
        ("[1]", "item 1: a GSM8K problem needs"),
    ],
)
def test_bad_problems_are_explained(local, tmp_path, text, message):
    (tmp_path / "train.jsonl").write_text(text)
    with pytest.raises(InputError, match=re.escape(message)):
        sets.read_sets(local())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("gsm8k.train=", "set data.train or gsm8k.train"),
        ("gsm8k.test=", "set data.test or gsm8k.test"),
        ("gsm8k.share=0", "gsm8k.share: Input should be greater than 0"),
        ("gsm8k.validation=HERE", "validation_size is 200 and gsm8k.train has only 100"),
        ("length.min_words=101", "min_words is over max_words"),
    ],
)
def test_bad_settings_are_explained(local, tmp_path, override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        sets.read_sets(local(override.replace("HERE", str(tmp_path))))


def test_a_recipe_gets_the_rewards_of_its_tasks(local, client):
    def weights(recipe):
        return {reward.__name__: weight for reward, weight in weighted_rewards(recipe, client)}

    own = {"gsm8k_accuracy": 1.0, "gsm8k_format": 0.2, "soft_length": 0.1}
    assert weights(local()) == own
    assert weights(local("data.train=samples:train")) == {"sql": 1.0, **own}
    assert weights(load_recipe("shop", ["grpo.reward_weights=[2.5]"])) == {"sql": 2.5}
    with_length = load_recipe("shop", ["length.sql=true", "length.weight=0.3"])
    assert weights(with_length) == {"sql": 1.0, "soft_length": 0.3}
    with pytest.raises(InputError, match=r"set gsm8k\.accuracy_weight"):
        weights(local("grpo.reward_weights=[2.0]"))


@pytest.mark.parametrize(("on_sql", "length"), [("false", None), ("true", 0.5)])
def test_each_row_gets_only_its_own_rewards(local, client, on_sql, length):
    bounds = ["length.min_words=1", "length.max_words=3", f"length.sql={on_sql}"]
    rewards = weighted_rewards(local("data.train=samples:train", *bounds), client)
    batch = {
        "completions": ["2*2=4\n#### 4", "SELECT 2 + 2", "SELECT 2 + 2"],
        "db_id": ["", "shop", "shop"],
        "gold_sql": [[], ["SELECT 4"], ["SELECT nothing"]],
        "answer": ["#### 4", None, None],
    }
    problem, task, fault = zip(*(reward(**batch) for reward, _ in rewards), strict=True)
    assert problem == (None, 1.0, 1.0, 1.0)
    assert task == (1.0, None, None, length)
    assert fault == (None,) * 4
