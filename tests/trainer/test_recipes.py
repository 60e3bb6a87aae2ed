import re

import pytest

from sqlverdict.errors import InputError
from sqlverdict_train.config.loading import bundled_names, load_recipe, recipe_keys
from sqlverdict_train.kinds import SQL
from sqlverdict_train.kinds.sql import database_paths
from sqlverdict_train.run_folder.claim import claim_folder
from sqlverdict_train.run_folder.layout import RunFolder
from tests.trainer.manual import documented_keys


@pytest.mark.parametrize("name", bundled_names())
def test_every_bundled_recipe_loads_and_trl_accepts_it(name, tmp_path):
    from sqlverdict_train.stages.options import grpo_config, sft_config

    recipe, folder = load_recipe(name), RunFolder(tmp_path)
    with claim_folder(folder, recipe):
        assert folder.recipe == recipe
        assert sft_config(folder).learning_rate == recipe.sft["learning_rate"]
        assert grpo_config(folder).learning_rate == recipe.grpo["learning_rate"]


def test_the_manual_lists_exactly_the_recipe_keys():
    documented = [key for key, _ in documented_keys()]
    assert sorted(documented) == sorted(recipe_keys())


@pytest.mark.parametrize("key", ["z" * 40, "hooks." + "z" * 40])
def test_an_unknown_key_points_to_the_page_that_lists_the_keys(key):
    with pytest.raises(InputError, match=r"docs/recipes\.md lists the keys"):
        load_recipe("smoke", [f"{key}=1"])


def test_overrides_are_toml_values_or_plain_text():
    overrides = ["seed=7", "grpo.beta=1e-2", "prompt.system=a = b", "stages=grpo", "sft.x.y=[1]"]
    recipe = load_recipe("smoke", overrides)
    assert (recipe.seed, recipe.grpo["beta"], recipe.prompt.system) == (7, 0.01, "a = b")
    assert (recipe.stages, recipe.sft["x"]) == (["grpo"], {"y": [1]})
    assert recipe.grpo["max_steps"] == load_recipe("smoke").grpo["max_steps"]


def test_an_override_can_empty_a_table():
    assert load_recipe("shop-fallback").reward.scores
    assert not load_recipe("shop-fallback", ["reward.scores={}"]).reward.scores


def test_paths_are_relative_to_where_they_were_written(tmp_path, monkeypatch):
    home, cwd = tmp_path / "recipes", tmp_path / "cwd"
    (home / "weights").mkdir(parents=True)
    cwd.mkdir()
    (home / "r.toml").write_text(
        'model.name = "weights"\n[data]\ntrain = "a.json"\nextra_tests.more = "../c.json"'
    )
    monkeypatch.chdir(cwd)
    recipe = load_recipe("../recipes/r.toml", ["data.test=b.json", "data.databases=dbs"])
    assert recipe.model.name == str(home / "weights")
    assert recipe.data.train == str(home / "a.json")
    assert recipe.data.extra_tests == {"more": str(tmp_path / "c.json")}
    assert (recipe.data.test, recipe.data.databases) == (str(cwd / "b.json"), [str(cwd / "dbs")])
    assert load_recipe("smoke", ["model.name=owner/model"]).model.name == "owner/model"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sed=1", "sed: unknown key (did you mean seed?)"),
        ("lora.rnk=4", "did you mean lora.rank?"),
        ("reward.score={}", "did you mean reward.scores?"),
        ("seed=true", "seed: Input should be a valid integer"),
        ("seed=-1", "seed: Input should be greater"),
        ("seed", "expected KEY=VALUE"),
        ("a..b=1", "expected KEY=VALUE"),
        ("sft.max_steps.x=1", "max_steps is a value"),
        ("model=gpt2", "set one of model.name"),
        ("stages=[]", "stages: expected"),
        ('stages=["grpo","sft"]', "stages: expected"),
        ("reward.scores.gold_error=0.0", "always null"),
        ("eval.compare=exact", "eval.compare: Input should be 'fair'"),
        ("data.extra_tests.train=x", "reserved"),
        ('data.extra_tests={"../x"="y"}', "should match pattern"),
    ],
)
def test_bad_overrides_are_explained(override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_recipe("smoke", [override])


def test_bad_recipe_files_are_explained(tmp_path):
    with pytest.raises(InputError, match="one of bird, episodes, gsm8k, reasoning, shop, s"):
        load_recipe("smok")
    (tmp_path / "r.toml").write_text("seed = ")
    with pytest.raises(InputError, match=r"r\.toml as TOML"):
        load_recipe(str(tmp_path / "r.toml"))


def test_spider_says_which_folder_it_wants(tmp_path):
    wanted = (
        "--set data.folder=PATH, naming the folder that holds train_spider.json, dev.json, data"
    )
    with pytest.raises(InputError, match=f"is not set: add {wanted}"):
        SQL.read_sets(load_recipe("spider"))
    with pytest.raises(InputError, match=f"train_spider.json does not exist: add {wanted}"):
        SQL.read_sets(load_recipe("spider", [f"data.folder={tmp_path}"]))


def test_spider_reads_spiders_own_layout(shared):
    spider = (shared / "data" / "spider").resolve()
    recipe = load_recipe("spider", [f"data.folder={spider}"])
    assert {name: len(tasks) for name, tasks in SQL.read_sets(recipe).items()} == {
        "train": 7000,
        "test": 1034,
    }
    assert database_paths(recipe.data) == [spider / "database"]
