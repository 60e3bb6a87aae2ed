"""Stages of the tiny recipe, trained in this process."""

import itertools

import pytest

from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.run_folder.claim import claim_folder
from sqlverdict_train.run_folder.layout import RunFolder
from tests.trainer.hooks.training import Training

SMALL_GRPO = (
    "grpo.num_generations=4",
    "grpo.per_device_train_batch_size=16",
    "grpo.max_completion_length=12",
    "grpo.learning_rate=1e-3",
    "grpo.max_steps=2",
)


@pytest.fixture(scope="session")
def stage_of(tiny, client, tmp_path_factory):
    """Prepares a run of one stage, with overrides."""
    from sqlverdict_train.stages import prepare

    parent, numbers = tmp_path_factory.mktemp("hooks"), itertools.count()

    def make(stage, *overrides):
        folder = RunFolder(parent / str(next(numbers)))
        recipe = load_recipe(
            str(tiny / "recipe.toml"), [f"stages={stage}", *SMALL_GRPO, *overrides]
        )
        with claim_folder(folder, recipe):
            prepare.run(folder, client)
        return Training(folder, stage, client)

    return make


@pytest.fixture(scope="session")
def validated(tiny):
    """The overrides that switch validation on."""
    return f"data.validation={tiny / 'tasks.jsonl'}", "hooks.validation.enabled=true"


@pytest.fixture(scope="session")
def taught(stage_of, validated):
    """A finished SFT, whose model answers the four tasks. Tests must not change it."""
    return stage_of("sft", *validated, "hooks.validation.every_steps=30").fit()


@pytest.fixture
def grpo(stage_of, taught):
    """Prepares GRPO on that model. At the recipe's temperature, its rewards differ."""
    return lambda *overrides: stage_of("grpo", f"model.name={taught.folder.model}", *overrides)


@pytest.fixture
def accuracies(monkeypatch):
    """Gives validations the listed accuracies by step, after they have run for real."""
    from sqlverdict_train.hooks.builtin import validation
    from sqlverdict_train.hooks.runtime import runner

    def script(by_step):
        def validate(run):
            assert validation.validate(run) is not None
            return {validation.ACCURACY: by_step[run.trainer.state.global_step]}

        monkeypatch.setattr(runner, "validate", validate)

    return script
