"""A recipe's bundled SFT tasks go with its training tasks."""

import pytest

from sqlverdict.samples import sample_tasks
from sqlverdict.tasks.files import read_tasks
from sqlverdict_train.config.loading import load_recipe


@pytest.mark.parametrize(
    ("sft", "overrides", "is_kept"),
    [
        ("samples:test", ["data.train=mine.jsonl"], False),
        ("samples:test", ["data.train=''"], False),
        ("samples:test", ["data={ train = 'mine.jsonl' }"], False),
        ("samples:test", ["data.sft=samples:test", "data.train=mine.jsonl"], True),
        ("samples:test", ["data={ train = 'mine.jsonl', sft = 'samples:test' }"], True),
        ("samples:test", ["data.train=samples:train", "data.test=mine.jsonl"], True),
        ("own.jsonl", ["data.train=mine.jsonl"], True),
    ],
)
def test_other_training_tasks_replace_them(tmp_path, sft, overrides, is_kept):
    (path := tmp_path / "r.toml").write_text(f'[data]\ntrain = "samples:train"\nsft = "{sft}"')
    assert bool(load_recipe(str(path), overrides).data.sft) == is_kept


def test_the_default_recipe_teaches_no_query_of_a_task_that_grpo_or_the_test_has():
    recipe = load_recipe("shop")
    sft, train, test = (
        {task.golds[0] for task in read_tasks(sample_tasks(source.removeprefix("samples:")))}
        for source in (recipe.data.sft, recipe.data.train, recipe.data.test)
    )
    assert (len(sft), len(train), len(test)) == (16, 618, 240)
    assert len(sft | train | test) == len(sft) + len(train) + len(test)
    assert not recipe.hooks.gold_fallback.enabled
