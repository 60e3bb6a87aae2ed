"""Keeps the run folder and the user up to date while a stage trains."""

from typing import Any

from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.integrations.integration_utils import INTEGRATION_TO_CALLBACK

from sqlverdict_train.config import Stage
from sqlverdict_train.hooks.base import Rollouts, Run
from sqlverdict_train.kinds import KINDS
from sqlverdict_train.progress import Progress
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.metrics import UNCHECKED_COUNT, amend_step, append_step
from sqlverdict_train.run_folder.saved_models import save_settings

_SEGMENTS = {
    "sft": ("update", "evaluation", "checkpoint"),
    "grpo": (
        "rollout",
        "reward",
        "update",
        "evaluation",
        "checkpoint",
        "mutual_information",
        "filter",
    ),
}


class Recording(TrainerCallback):
    def __init__(self, folder: RunFolder, stage: Stage) -> None:
        self._folder = folder
        self._stage = stage
        of_kinds = [kind.progress_metric for kind in KINDS.values()]
        self._shown = ["loss"] if stage == "sft" else ["reward", *of_kinds, "entropy"]

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._progress = Progress(f"{self._stage}: step", state.max_steps, state.global_step)

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        logs = kwargs["logs"]
        # The closing totals come under the last step's number, and are not a step.
        if not state.is_world_process_zero or "train_runtime" in logs:
            return
        append_step(self._folder.metrics, self._stage, state.global_step, logs)
        shown = [f"{n} {logs[n]:.3f}" for n in self._shown if logs.get(n) is not None]
        if unchecked := logs.get(UNCHECKED_COUNT):
            shown.append(f"unchecked matches {unchecked}")
        self._progress.reach(state.global_step, "  ".join(shown))

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if state.is_world_process_zero:
            checkpoint = self._folder.stage(self._stage) / f"checkpoint-{state.global_step}"
            save_settings(checkpoint, self._folder.recipe)

    def add_to_step(
        self, trainer: Trainer, values: dict[str, float], kwargs: dict[str, Any]
    ) -> None:
        """For what is known only after the step was logged, such as the time of its checkpoint."""
        if not values or not trainer.is_world_process_zero():
            return
        amend_step(self._folder.metrics, self._stage, trainer.state.global_step, values)
        for callback in trainer.callback_handler.callbacks:
            if type(callback) in INTEGRATION_TO_CALLBACK.values():
                callback.on_log(
                    trainer.args, trainer.state, trainer.control, logs=dict(values), **kwargs
                )


class Timing:
    """Reads the run's clock. A line that stands for several steps has their mean."""

    CHANGED_BY_A_SAVE = ("time/step", "time/checkpoint")

    def __init__(self, run: Run) -> None:
        self._run = run
        self._enabled = run.folder.recipe.hooks.timing.enabled
        self._step = 0
        self._steps = 1
        self._latest: dict[str, float] = {}

    def start(self) -> None:
        self._run.clock.lap()
        self._step = self._run.trainer.state.global_step

    def of_steps(self) -> dict[str, float]:
        """The times of the steps since the last call."""
        step = self._run.trainer.state.global_step
        self._steps, self._step = max(step - self._step, 1), step
        seconds = dict.fromkeys(_SEGMENTS[self._run.stage], 0.0) | self._run.clock.lap()
        self._latest = {f"time/{name}": value / self._steps for name, value in seconds.items()}
        return self._latest if self._enabled else {}

    def with_save(self) -> dict[str, float]:
        """The times that the checkpoint, written after the step's line, has changed."""
        if self._step != self._run.trainer.state.global_step:
            return self.of_steps()
        for name, value in self._run.clock.lap().items():
            key = f"time/{name}"
            self._latest[key] = self._latest.get(key, 0.0) + value / self._steps
        changed = {name: self._latest[name] for name in self.CHANGED_BY_A_SAVE}
        return changed if self._enabled else {}


def count_unchecked(run: Run, rollouts: Rollouts) -> None:
    recipe = run.folder.recipe
    if not (recipe.reward.variants and recipe.data.train):
        return
    unchecked = [sample for sample in rollouts.samples if sample.unchecked]
    run.count(UNCHECKED_COUNT, len(unchecked))
    if unchecked and recipe.hooks.warnings.enabled:
        run.warn(
            "unchecked",
            f"unchecked matches, which may be luck: {len(unchecked)} of {len(rollouts.samples)} "
            f"samples ({unchecked[0].detail}). reward.scores.unchecked sets what they earn",
            rollouts.step,
        )
