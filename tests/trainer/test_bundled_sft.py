"""A recipe's bundled SFT tasks go with its training tasks."""

import pytest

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
