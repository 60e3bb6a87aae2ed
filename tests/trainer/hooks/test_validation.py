"""Periodic validation, early stopping and the best checkpoint."""

import json
import shutil

import pytest

from sqlverdict_train.hooks import Run
from sqlverdict_train.run_folder.layout import RunFolder
from tests.trainer.generators import Scripted
from tests.trainer.hooks.training import Training, custom, probe, same


@pytest.fixture
def sft(stage_of, validated):
    short = ("sft.max_steps=6", "hooks.validation.every_steps=1", "eval.max_new_tokens=2")
    constant = ("sft.lr_scheduler_type=constant", "sft.save_steps=100")
    return lambda *overrides: stage_of("sft", *validated, *short, *constant, *overrides)


def test_accuracy_by_execution_is_on_its_steps_line_and_on_the_last(taught):
    from sqlverdict_train.kinds.grading import judge, score
    from sqlverdict_train.modeling.generation import SavedModelGenerator

    accuracy = taught.column("validation/accuracy")
    assert list(accuracy) == [30, 60, 80]
    assert [line["step"] for line in taught.lines] == list(range(1, 81))
    assert [step for step, time in taught.column("time/evaluation").items() if time] == [30, 60, 80]

    recipe, examples = taught.folder.recipe, taught.folder.examples("validation")
    generator = SavedModelGenerator(str(taught.folder.model), recipe.prompt, recipe.eval, "fp32")
    answers = generator.answer([example["prompt"] for example in examples], "check")
    result = score(judge(taught.client, examples, answers, recipe.eval.compare))
    assert 0 < accuracy[80] == result["accuracy"]


def test_validation_scores_what_the_runs_generator_says(sft, monkeypatch):
    model = Scripted(lambda prompt: "SELECT count(*) FROM orders")
    monkeypatch.setattr(Run, "generator", model)
    run = sft("sft.max_steps=1").fit()
    assert model.prompts == [example["prompt"] for example in run.folder.examples("validation")]
    assert run.column("validation/accuracy") == {1: 1 / 5}


def test_word_problems_are_validated_without_a_server(stage_of, tmp_path):
    path = tmp_path / "problems.jsonl"
    rows = [{"question": f"What is {n} and 1?", "answer": f"#### {n + 1}"} for n in range(6)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    run = stage_of(
        "grpo",
        'data={ train = "", test = "" }',
        f'gsm8k={{ train = "{path}", validation = "{path}", test = "{path}" }}',
        "gsm8k.validation_size=2",
        "hooks.validation.enabled=true",
    )
    run.client = None
    assert list(run.fit().column("validation/accuracy")) == [2]
    assert '"status": "' in run.folder.samples.read_text()


def test_patience_counts_validations_without_a_gain_across_a_resume(sft, accuracies, caplog):
    caplog.set_level("INFO", "sqlverdict_train")
    accuracies({1: 0.2, 2: 0.5, 3: 0.52, 4: 0.4, 5: 0.9, 6: 0.9})
    run = sft("hooks.validation.patience=2", "hooks.validation.min_delta=0.05", "sft.save_steps=1")
    run.crash_after(3).fit()
    assert [line["step"] for line in run.lines] == [1, 2, 3, 4]
    assert run.folder.model.is_dir()
    assert "stopping early at step 4" in caplog.text


def test_a_stage_that_was_killed_after_its_stop_trains_no_further(sft, accuracies):
    accuracies({1: 0.5, 2: 0.5, 3: 0.9})
    run = sft("hooks.validation.patience=1", "sft.save_steps=1").fit()
    weights, lines = run.weights(), run.lines
    assert run.checkpoints[-1] == 2
    shutil.rmtree(run.folder.model)
    assert same(run.fit().weights(), weights)
    assert run.lines == lines
    assert run.checkpoints[-1] == 2


@pytest.mark.parametrize(
    "saving", [("sft.save_steps=1", "sft.save_total_limit=1"), ("sft.save_strategy=no",)]
)
def test_the_best_survives_pruning_a_resume_and_a_move(sft, accuracies, saving, tmp_path):
    accuracies({1: 0.1, 2: 0.7, 3: 0.7, 4: 0.3, 5: 0.6, 6: 0.2})
    run = sft("hooks.validation.load_best=true", *saving).crash_after(4)
    moved = RunFolder(run.folder.path.rename(tmp_path / "moved"))
    run = Training(moved, "sft", run.client).fit()
    assert 2 in run.checkpoints
    assert len(run.checkpoints) <= 2
    assert same(run.weights(), run.weights(2))


@pytest.mark.parametrize("lora", ["true", "false"])
def test_the_stages_model_is_the_best_only_on_request(sft, accuracies, lora):
    accuracies({1: 0.1, 2: 0.7, 3: 0.2})
    options = (f"lora.enabled={lora}", "sft.max_steps=3")
    at_two = sft(*options, "sft.max_steps=2", "hooks.validation.load_best=true").fit()
    assert same(sft(*options, "hooks.validation.load_best=true").fit().weights(), at_two.weights())
    last = sft(*options).fit()
    assert not same(last.weights(), at_two.weights())
    assert 2 in last.checkpoints


def test_a_best_checkpoint_that_was_deleted_is_reported(sft, accuracies, caplog):
    caplog.set_level("WARNING", "sqlverdict_train")
    accuracies({1: 0.7, 2: 0.1, 3: 0.1})
    run = sft("hooks.validation.load_best=true", "sft.max_steps=3", "sft.save_steps=1")
    shutil.rmtree(run.crash_after(2).folder.stage("sft") / "checkpoint-1")
    assert run.fit().folder.model.is_dir()
    assert "its checkpoint is gone" in caplog.text


def test_without_keep_best_a_validation_saves_nothing(sft):
    assert sft("hooks.validation.keep_best=false", "sft.max_steps=2").fit().checkpoints == []


@pytest.mark.parametrize("event", ["on_step_begin", "on_step_end", "on_log", "on_epoch_end"])
def test_a_hook_can_ask_for_a_validation(sft, event):
    asking = probe("Decide", f'{{step=2, event="{event}", flags={{should_evaluate=true}}}}')
    run = sft("hooks.validation.enabled=false", "sft.max_steps=3", custom(asking)).fit()
    assert list(run.column("validation/accuracy")) == [2]
    assert [line["step"] for line in run.lines] == [1, 2, 3]


def test_a_hook_can_call_a_validation_off(sft):
    refusing = probe("Decide", "{step=2, flags={should_evaluate=false}}")
    run = sft("sft.max_steps=3", custom(refusing)).fit()
    assert list(run.column("validation/accuracy")) == [1, 3]


def test_asking_without_a_validation_set_is_explained(stage_of, caplog):
    asking = probe("Decide", "{step=1, flags={should_evaluate=true}}")
    assert len(stage_of("sft", "sft.max_steps=2", custom(asking)).fit().lines) == 2
    assert "set data.validation" in caplog.text
