"""Hooks that watch a run and change no update: warnings, the dead-run stop and samples."""

import math
from collections import Counter
from itertools import islice
from typing import Any

from transformers import TrainerControl, TrainerState, TrainingArguments

from sqlverdict.errors import SqlVerdictError
from sqlverdict.verdict import Status
from sqlverdict_train.config.hooks import DeadRunSettings, SampleSettings, WarningSettings
from sqlverdict_train.hooks.base import Group, Hook, Rollouts, Sample
from sqlverdict_train.kinds import KINDS, SQL
from sqlverdict_train.run_folder.metrics import append_step, rewind

_MAX_CHARACTERS = 4000


class Warnings(Hook):
    """Says when a metric crosses a threshold that often comes before a failed run."""

    def __init__(self, settings: WarningSettings) -> None:
        self._settings = settings

    def on_rollouts(self, rollouts: Rollouts) -> None:
        """Nothing bounds the user's own rewards, so no check of the recipe can rule this out."""
        if not any(entry.weight for entry in self.run.folder.recipe.reward.custom):
            return
        if inverted := sum(map(_prefers_a_wrong_answer, rollouts.groups)):
            self.run.warn(
                "ranking",
                f"in {inverted} of {len(rollouts.groups)} groups a wrong answer earned more than "
                "a right one. If that is not meant, lower the weights under reward.custom",
                rollouts.step,
            )

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        limits, logs, step = self._settings, kwargs["logs"], state.global_step

        # SFT logs an entropy too, and bringing that one down is its purpose.
        entropy = logs.get("entropy") if self.run.stage == "grpo" else None
        early = step <= limits.entropy_until_step
        if early and entropy is not None and entropy < limits.min_entropy:
            self.run.warn(
                "entropy",
                f"entropy is {entropy:.3g}, under hooks.warnings.min_entropy "
                f"({limits.min_entropy:g}): the model may have stopped exploring. Raise "
                "grpo.temperature, or add a bonus under [hooks.entropy]",
            )

        norm = logs.get("grad_norm")
        if norm is not None and (math.isnan(norm) or norm > limits.max_grad_norm):
            self.run.warn(
                "grad_norm",
                f"the gradient norm is {norm:.3g}, over hooks.warnings.max_grad_norm "
                f"({limits.max_grad_norm:g}). If that lasts, lower {self.run.stage}.learning_rate",
            )

        late = step > limits.format_after_step
        for kind in KINDS.values():
            reward = logs.get(kind.format_metric)
            if late and reward is not None and reward < limits.min_format_reward:
                table = "reward" if kind is SQL else kind.table
                self.run.warn(
                    "format",
                    f"the format reward is {reward:.3g}, under hooks.warnings.min_format_reward "
                    f"({limits.min_format_reward:g}): answers may be cut short. Raise "
                    f"grpo.max_completion_length or {table}.format_weight",
                )


def _prefers_a_wrong_answer(group: Group) -> bool:
    scored = [(s.status == Status.MATCH, s.reward) for s in group.samples if s.reward is not None]
    right = min((reward for is_right, reward in scored if is_right), default=math.inf)
    return any(reward > right for is_right, reward in scored if not is_right)


class DeadRun(Hook):
    """Stops GRPO once the rewards have taught it nothing for many steps.

    A step has a signal if the rewards differ within a group that it keeps, or one is taught.
    """

    remembered = ("signal_step", "has_signal", "statuses", "all_dropped")

    def __init__(self, settings: DeadRunSettings) -> None:
        self._patience = settings.steps
        self.signal_step: int | None = None
        self.has_signal = False
        # Both since the last signal.
        self.statuses: dict[str, int] = {}
        self.all_dropped = False

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self.signal_step is None:
            self.signal_step = state.global_step

    def on_rollouts(self, rollouts: Rollouts) -> None:
        # One batch may feed several steps, and one step may take several batches.
        self.has_signal = any(group.reward_spread for group in rollouts.kept)
        self.has_signal |= any(group.lesson for group in rollouts.groups)
        if self.has_signal:
            self.signal_step, self.statuses, self.all_dropped = rollouts.step, {}, False
            return
        self.all_dropped |= any(group.reward_spread for group in rollouts.groups)
        seen = Counter(sample.status for sample in rollouts.samples if sample.status)
        self.statuses = dict(Counter(self.statuses) + seen)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self.has_signal:
            self.signal_step = state.global_step
        if not self._is_dead(state):
            return
        control.should_log = True
        if self._has_learned_its_tasks():
            control.should_training_stop = True
            self.run.log(
                f"ending at step {state.global_step}: for {self._patience} steps the model has "
                "been right on nearly every task, so these tasks have no more to teach"
            )

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self._is_dead(state) and not self._has_learned_its_tasks():
            raise SqlVerdictError(self._explanation(state.global_step))

    def _is_dead(self, state: TrainerState) -> bool:
        return state.global_step - (self.signal_step or 0) >= self._patience

    def _has_learned_its_tasks(self) -> bool:
        right = self.statuses.get(Status.MATCH, 0)
        return not self.all_dropped and right > 0.9 * sum(self.statuses.values())

    def _explanation(self, step: int) -> str:
        total = sum(self.statuses.values())
        commonest = sorted(self.statuses.items(), key=lambda item: (-item[1], item[0]))[:3]
        shares = ", ".join(f"{count / total:.0%} {status}" for status, count in commonest)
        cause = (
            "every group whose rewards differed was dropped. Loosen [hooks.filter], or the hook "
            "that drops them"
            if self.all_dropped
            else "the samples of each task all got the same reward, so none could be preferred. If "
            "the reward fell earlier in the run, lower grpo.learning_rate; if it never rose, train "
            "longer with SFT, or raise grpo.temperature or grpo.num_generations"
        )
        return (
            f"grpo stopped at step {step}: no reward signal for {self._patience} steps"
            f"{f' ({shares})' if shares else ''}: {cause}. hooks.dead_run.steps sets the limit"
        )


class Samples(Hook):
    """Writes a few completions and their verdicts to `samples.jsonl`, spread over the stage."""

    remembered = ("next_step",)

    def __init__(self, settings: SampleSettings) -> None:
        self._count = min(settings.per_step, settings.limit)
        self._limit = settings.limit
        self.next_step = 1

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self.run.is_main_process:
            rewind(self.run.folder.samples, self.run.stage, state.global_step)

    def on_rollouts(self, rollouts: Rollouts) -> None:
        if rollouts.step < self.next_step:
            return
        steps = self.run.trainer.state.max_steps
        self.next_step = rollouts.step + math.ceil(steps / (self._limit // self._count))
        if self.run.is_main_process:
            lines = (_line(g, sample) for g in rollouts.groups for sample in _best_and_worst(g))
            path = self.run.folder.samples
            append_step(path, self.run.stage, rollouts.step, *islice(lines, self._count))


def _best_and_worst(group: Group) -> list[Sample]:
    scored = [sample for sample in group.samples if sample.reward is not None]
    ranked = sorted(scored or group.samples, key=lambda sample: -(sample.reward or 0))
    best, worst = ranked[0], ranked[-1]
    return (
        [best]
        if best.completion_ids == worst.completion_ids
        or (not best.episode and best.completion == worst.completion)
        else [best, worst]
    )


def _line(group: Group, sample: Sample) -> dict[str, object]:
    parts = {name: part and round(part, 6) for name, part in sample.rewards.items()}
    return {
        "question": _clipped(group.row.get("question")),
        "completion": _clipped(sample.completion),
        "reward": sample.reward and round(sample.reward, 6),  # TRL holds it in 32 bits.
        "status": sample.status,
        **(sample.episode or {}),
        "detail": _clipped(sample.detail),
        **({"rewards": parts} if len(parts) > 1 else {}),
    }


def _clipped(text: str | None) -> str | None:
    """From the middle, because the answer comes last."""
    if text is None or len(text) <= _MAX_CHARACTERS:
        return text
    half = _MAX_CHARACTERS // 2
    return f"{text[:half]} [...] {text[-half:]}"
