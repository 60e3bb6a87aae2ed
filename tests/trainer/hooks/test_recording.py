"""`metrics.jsonl` with its times, the trackers, and `samples.jsonl`."""

import itertools

import pytest
from transformers import TrainerCallback

from sqlverdict_train.hooks.base import SegmentClock
from sqlverdict_train.run_folder.storage import read_jsonl
from tests.trainer.hooks.training import CrashError, custom, probe

SEGMENTS = (
    "rollout",
    "reward",
    "update",
    "evaluation",
    "checkpoint",
    "mutual_information",
    "filter",
)


def test_a_second_belongs_to_the_innermost_segment_only():
    clock = SegmentClock(itertools.count().__next__)
    with clock.segment("update"):
        with clock.segment("rollout"):
            pass
        with clock.segment(None):
            pass
    assert clock.lap() == {"step": 7, "update": 3, "rollout": 1}
    assert clock.lap() == {"step": 1}


def test_every_segment_is_on_the_steps_line_and_in_tensorboard(grpo, validated):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = grpo(
        *validated,
        "hooks.validation={ enabled = true, every_steps = 2, keep_best = false }",
        "hooks.mutual_information={ enabled = true, every_steps = 2 }",
        "hooks.filter.enabled=true",
        "grpo.max_steps=3",
        "grpo.report_to=tensorboard",
    ).fit()
    first, second, _ = run.lines
    assert all(second[f"time/{name}"] > 0 for name in SEGMENTS)
    idle = [name for name in SEGMENTS if first[f"time/{name}"] == 0]
    assert idle == ["evaluation", "checkpoint", "mutual_information"]
    for line in run.lines:
        assert sum(line[f"time/{name}"] for name in SEGMENTS) <= line["time/step"]

    events = EventAccumulator(str(next(run.folder.path.rglob("events.out.*")))).Reload()
    times = [f"time/{name}" for name in ("step", *SEGMENTS)]
    for name in ("reward", "validation/accuracy", "mi/estimate", "filter/kept", *times):
        points = events.Scalars(f"train/{name}")
        assert [point.step for point in points] == list(run.column(name))
        assert [point.value for point in points] == pytest.approx(list(run.column(name).values()))


def test_timing_can_be_switched_off(stage_of):
    run = stage_of("sft", "sft.max_steps=2", "sft.save_steps=1", "hooks.timing.enabled=false").fit()
    assert [line["step"] for line in run.lines] == [1, 2]
    assert not [name for line in run.lines for name in line if name.startswith("time/")]


@pytest.mark.parametrize("saving", ["sft.save_steps=3", "sft.save_strategy=epoch"])
def test_a_step_is_on_file_before_its_checkpoint_is_whatever_the_logging(stage_of, saving):
    def die_once_saved(trainer):
        save = trainer._save_checkpoint

        def save_and_die(*arguments):
            save(*arguments)
            raise CrashError

        trainer._save_checkpoint = save_and_die

    run = stage_of("sft", "sft.max_steps=4", "sft.logging_steps=100", saving)
    with pytest.raises(CrashError):
        run.fit(change=die_once_saved)
    assert [line["step"] for line in run.lines] == run.checkpoints != []


def test_a_line_for_several_steps_has_their_mean(stage_of):
    run = stage_of("sft", "sft.max_steps=5", "sft.logging_steps=2", custom(probe("Count"))).fit()
    assert run.column("count") == {2: 1.5, 4: 3.5, 5: 5}


def test_a_save_that_another_callback_asks_for_gets_a_line(stage_of):
    class SaveFirstStep(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            control.should_save = state.global_step == 1

    run = stage_of("sft", "sft.max_steps=2", "sft.logging_steps=2").fit(SaveFirstStep())
    assert list(run.column("time/step")) == [1, 2]


def test_samples_are_bounded_spread_over_the_stage_and_true(grpo):
    limits = "hooks.samples={ per_step = 2, limit = 5 }"
    run = grpo(limits, "grpo.max_steps=5", custom(probe("Watch"))).fit()
    lines = read_jsonl(run.folder.samples)
    assert [line["step"] for line in lines] == [1, 1, 4, 4]
    seen = [
        {"stage": "grpo", "step": rollouts.step, "question": group.row["question"]}
        | {name: getattr(sample, name) for name in ("completion", "status", "detail")}
        | {"reward": round(sample.reward, 6)}
        for rollouts in run.hook("Watch").rollouts
        for group in rollouts.groups
        for sample in group.samples
    ]
    assert all(line in seen for line in lines)


def test_samples_can_be_switched_off(grpo):
    assert not grpo("hooks.samples.per_step=0", "grpo.max_steps=1").fit().folder.samples.exists()
