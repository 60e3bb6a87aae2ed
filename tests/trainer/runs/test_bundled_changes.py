"""The command that began a run resumes it, after a release has changed the bundled recipe."""

import shutil

import pytest

from sqlverdict.errors import InputError
from sqlverdict_train.config import loading
from sqlverdict_train.config.loading import load_recipe, origin_of
from sqlverdict_train.run_folder.changes import describe_update
from sqlverdict_train.run_folder.claim import claim_folder
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import write_text
from sqlverdict_train.supervisor.commands import recipe_to_run

SETS = ["seed=3", "data.folder=/data"]


def begun(path, recipe):
    with claim_folder(folder := RunFolder(path), recipe):
        write_text(folder.stage("sft") / "model" / "config.json", "{}")
    return folder


def resumed(folder, name, *overrides, fresh=False):
    return recipe_to_run(load_recipe(name, overrides), folder, None, fresh=fresh)


@pytest.mark.parametrize("name", ["spider", "gsm8k"])
def test_a_run_from_before_runs_kept_their_bundled_recipe(name, tmp_path):
    origin = origin_of(today := load_recipe(name, SETS))
    released = origin.recipe_from(origin.earlier_tables()[0])
    folder = begun(tmp_path, released)
    assert (released.lora.enabled, folder.bundled.exists()) == (False, False)
    assert resumed(folder, name, *SETS) == released != today
    assert resumed(folder, name, *SETS, fresh=True) == today
    assert resumed(folder, name, *SETS, "retry.limit=9").retry.limit == 9
    with pytest.raises(InputError, match=r"recipe:\n  lora.enabled: false -> true\nIts own"):
        resumed(folder, name, *SETS, "lora.enabled=true")
    with pytest.raises(InputError, match=r"recipe:\n  seed: 3 -> 0\nIts own"):
        resumed(folder, name, SETS[1])
    with pytest.raises(InputError, match="a different recipe"):
        resumed(folder, "shop", *SETS)


@pytest.mark.parametrize("sets", [[], SETS, ["data.train=mine.jsonl", "grpo.num_generations=4"]])
def test_a_default_run_of_the_first_release_goes_on_with_its_gold_fallback(sets, tmp_path):
    today = load_recipe("shop", sets)
    origin = origin_of(today)
    released = origin.recipe_from(origin.earlier_tables()[0])
    assert released == load_recipe("shop-fallback", sets)
    folder = begun(tmp_path, released)
    kept = resumed(folder, "shop", *sets)
    assert kept == released
    assert (kept.hooks.gold_fallback.enabled, today.hooks.gold_fallback.enabled) == (True, False)
    assert "shop has changed" in describe_update(kept, today)
    assert resumed(folder, "shop", *sets, fresh=True) == today


def test_any_later_change_of_a_bundled_recipe(tmp_path, monkeypatch):
    bundled = shutil.copytree(loading._BUNDLED, tmp_path / "recipes")
    monkeypatch.setattr(loading, "_BUNDLED", bundled)
    (bundled / "shop.toml").write_text("sft.max_steps = 7")
    folder = begun(tmp_path / "run", first := load_recipe("shop", SETS))
    assert describe_update(resumed(folder, "shop", *SETS), first) == ""

    (bundled / "shop.toml").write_text("sft.max_steps = 9\nlora.enabled = true")
    for limit in (1, 2):
        with claim_folder(folder, later := load_recipe("shop", [*SETS, f"retry.limit={limit}"])):
            saved = RunFolder(folder.path).recipe
        assert (saved.sft, saved.lora, saved.retry.limit) == (first.sft, first.lora, limit)
    note = describe_update(resumed(folder, "shop", *SETS, "retry.limit=2"), later)
    assert "shop has changed" in note
    assert note.endswith("  lora.enabled: false -> true\n  sft.max_steps: 7 -> 9")
    with pytest.raises(InputError, match=r"sft\.max_steps: 7 -> 9"):
        resumed(folder, "shop", *SETS, "sft.max_steps=9")
    with pytest.raises(InputError, match="a different recipe"):  # A user's file is not excused.
        resumed(folder, str(bundled / "shop.toml"), *SETS)


def test_a_programs_changes_to_a_bundled_recipe_count(tmp_path):
    folder, recipe = begun(tmp_path, load_recipe("smoke")), load_recipe("smoke")
    recipe.retry.limit = 9
    assert recipe_to_run(recipe, folder, None, fresh=False).retry.limit == 9
    recipe.grpo["max_steps"] = 500
    with pytest.raises(InputError, match=r"grpo\.max_steps: 2 -> 500"):
        recipe_to_run(recipe, folder, None, fresh=False)


def test_a_run_from_before_adapters_were_kept_goes_on_merging(tmp_path):
    folder = begun(tmp_path, load_recipe("smoke", ["lora.enabled=true"]))
    text = folder.config.read_text()
    folder.config.write_text(text.replace('merge = "auto"\n', ""))
    with claim_folder(folder, load_recipe("smoke", ["lora.enabled=true", "retry.limit=1"])):
        assert ("merge" in text, "merge" in folder.config.read_text()) == (True, False)
