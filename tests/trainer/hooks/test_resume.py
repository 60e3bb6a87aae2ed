"""With every hook on: measuring changes nothing, and neither does a crash or a second process."""

import json

import pytest

from sqlverdict_train.config.loading import load_recipe
from sqlverdict_train.hooks.runtime.runner import restore_hooks, snapshot_hooks
from sqlverdict_train.hooks.runtime.selection import _hooks
from sqlverdict_train.modeling.generation import TrainerGenerator
from sqlverdict_train.run_folder.checkpoints import MANIFEST
from sqlverdict_train.run_folder.storage import read_jsonl
from tests.trainer.hooks import two_processes
from tests.trainer.hooks.training import custom, probe, same

MEASURING = (
    "hooks.validation.every_steps=1",
    "hooks.mutual_information={ enabled = true, every_steps = 2, samples = 3 }",
)
STEERING = (
    "hooks.learning_rate={ enabled = true, warmup_steps = 1 }",
    "hooks.entropy={ milestones = { 1 = 0.0, 4 = 0.1 }, interpolate = true }",
    "hooks.filter.enabled=true",
    "hooks.gold_fallback.enabled=true",
)
# Two tasks a step, in two micro-batches. Dropout makes each random draw count.
SHAPE = (
    "lora={ enabled = true, dropout = 0.2 }",
    "grpo.per_device_train_batch_size=4",
    "grpo.gradient_accumulation_steps=2",
    "grpo.beta=0.1",
    "grpo.max_steps=4",
)


def test_measuring_does_not_change_the_weights(grpo, validated):
    measured = grpo(*SHAPE, *validated, *MEASURING, "eval.max_new_tokens=4").fit()
    assert list(measured.column("mi/estimate")) == [2, 4]
    assert len(measured.column("validation/accuracy")) == 4
    assert same(measured.weights(), grpo(*SHAPE).fit().weights())


def test_a_resumed_run_ends_like_an_unbroken_one(grpo, validated):
    counts = custom(probe("Count"), probe("Count", '{name="tens", by=10}'))
    options = (*SHAPE, *validated, *MEASURING, *STEERING, counts, "eval.max_new_tokens=4")
    unbroken = grpo(*options).fit()
    resumed = grpo(*options).crash_after(1).crash_after(3).fit()
    assert same(resumed.weights(), unbroken.weights())
    assert resumed.untimed_lines == unbroken.untimed_lines
    assert resumed.column("tens") == {1: 10, 2: 20, 3: 30, 4: 40}
    assert read_jsonl(resumed.folder.samples) == read_jsonl(unbroken.folder.samples)


def test_state_carries_over_with_the_librarys_own_restoring_on(stage_of):
    restoring = "sft.restore_callback_states_from_checkpoint=true"
    run = stage_of("sft", "sft.max_steps=2", "sft.save_steps=1", restoring, custom(probe("Count")))
    assert run.crash_after(1).fit().column("count") == {1: 1, 2: 2}


def test_the_state_that_the_release_stored_reaches_every_built_in_hook():
    stateless = ["EntropySchedule", "RolloutFilter", "GoldFallback", "Warnings"]
    stateless += ["PeriodicValidation", "BestCheckpoint"]
    dead_run = {"signal_step": 3, "has_signal": True, "statuses": {"error": 8}, "all_dropped": True}
    stored = {f"{name}.0": {} for name in stateless} | {
        "Samples.0": {"next_step": 7},
        "MutualInformation.0": {"last_step": 5},
        "EarlyStopping.0": {"best": 0.5, "without_gain": 1},
        "DeadRun.0": dead_run,
    }
    validation = ("hooks.validation.enabled=true", "hooks.validation.patience=2")
    hooks = _hooks(load_recipe("smoke", [*validation, *MEASURING, *STEERING]), "grpo")
    restore_hooks(hooks, stored)
    assert snapshot_hooks(hooks) == stored


def test_a_checkpoint_from_before_hooks_is_resumed_and_not_called_dead(stage_of):
    run = stage_of("grpo", "grpo.max_steps=4", "hooks.dead_run.steps=3").crash_after(2)
    path = run.folder.stage("grpo") / "checkpoint-2" / "trainer_state.json"
    state = json.loads(path.read_text())
    state["stateful_callbacks"] = {"TrainerControl": state["stateful_callbacks"]["TrainerControl"]}
    path.write_text(json.dumps(state))
    for added in (path.with_name(MANIFEST), *path.parent.glob("sqlverdict-grpo-*")):
        added.unlink()
    assert [line["step"] for line in run.fit().lines] == [1, 2, 3, 4]


@pytest.mark.slow
@pytest.mark.cpu_only("two processes would need two GPUs")
def test_two_processes_agree_and_one_writes(grpo, validated, sample_server, run_module, tmp_path):
    run = grpo(
        *validated,
        *MEASURING,
        "hooks.validation.load_best=true",
        "hooks.filter={ enabled = true, top_p = 1, include_zero = true }",
        "hooks.entropy.milestones.1=0.1",
        "hooks.samples.per_step=1",
        "launch.processes=2",
        # Three groups of four on two processes: the middle one lies across them.
        "grpo.per_device_train_batch_size=3",
        "grpo.gradient_accumulation_steps=2",
        "grpo.max_steps=9",
        "grpo.weight_decay=0.1",
        "grpo.save_steps=1",
        "grpo.save_total_limit=9",
        "grpo.beta=0.1",
        custom(
            probe("Drop", "{groups=[0, 1], steps=[1], process=1}"),
            probe("Drop", "{groups=[0, 1, 2], steps=[2]}"),
            probe(
                "Decide",
                '{step=3, event="on_step_begin", process=1, flags={should_training_stop=true}}',
            ),
            probe("Watch"),
        ),
    )
    run_module(two_processes.__name__, run.folder.path, sample_server, tmp_path)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    assert first["group_sizes"] == [[4, 4, 4]] * 3
    assert first["validated_tasks"] == [len(run.folder.examples("validation"))] * 3
    assert run.column("filter/kept") == pytest.approx({1: 1 / 3, 2: 0, 3: 1})
    assert [line["step"] for line in run.lines] == [1, 2, 3]
    assert [line["step"] for line in read_jsonl(run.folder.samples)] == [1, 2, 3]
    assert list(run.column("mi/estimate")) == [2]
    assert same(run.weights(1), run.weights(2))
    assert not same(run.weights(2), run.weights(3))

    trainer = grpo().build()
    prompts = [example["prompt"] for example in run.folder.examples("train")[:3]]
    assert first["answers"] == TrainerGenerator(trainer, run.folder.recipe).answer(prompts)
    assert len(set(first["answers"])) == 3
    alone = trainer.token_log_probs(two_processes.PAIRS)
    assert first["log_probs"] == [pytest.approx(row, abs=1e-4) for row in alone]
