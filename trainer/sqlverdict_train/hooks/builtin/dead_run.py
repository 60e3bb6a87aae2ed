"""Stops GRPO once the rewards have taught it nothing for many steps."""

import logging
from collections import Counter
from typing import Any

from transformers import TrainerControl, TrainerState, TrainingArguments

from sqlverdict.errors import SqlVerdictError
from sqlverdict.verdict import Status
from sqlverdict_train.config.hooks import DeadRunSettings
from sqlverdict_train.hooks.base import Hook
from sqlverdict_train.hooks.rollouts import Rollouts

log = logging.getLogger(__name__)


class DeadRun(Hook):
    """A step has a signal if the rewards differ within a group that it keeps, or one is taught."""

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
            if self.run.is_main_process:
                log.info(
                    "grpo: ending at step %d: for %d steps the model has been right on nearly "
                    "every task, so these tasks have no more to teach",
                    state.global_step,
                    self._patience,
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
