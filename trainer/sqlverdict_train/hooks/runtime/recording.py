"""Keeps the run folder and the user up to date while a stage trains."""

from typing import Any, cast

from transformers import TrainerCallback
from transformers.integrations.integration_utils import INTEGRATION_TO_CALLBACK

from sqlverdict.evaluation.episode_figures import episode_figures
from sqlverdict_train.hooks.base import Rollouts, Run
from sqlverdict_train.kinds import KINDS
from sqlverdict_train.kinds.sets import kinds_in
from sqlverdict_train.progress import Part, Progress, begin
from sqlverdict_train.run_folder.metrics import (
    UNCHECKED_COUNT,
    amend_step,
    append_step,
    flush_steps,
)

CHANGED_BY_A_SAVE = ("time/step", "time/checkpoint")
_SFT_SEGMENTS = ("update", "evaluation", "checkpoint")
_SEGMENTS = {
    "sft": _SFT_SEGMENTS,
    "control": _SFT_SEGMENTS,
    "grpo": ("rollout", "reward", *_SFT_SEGMENTS, "mutual_information", "filter"),
}


class Recording(TrainerCallback):
    """Writes each step's metrics, times and progress line. Make it once training has begun.

    The last callback, because those that finish and prune a checkpoint take time too.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        state = run.trainer.state
        self._logs_times = run.folder.recipe.hooks.timing.enabled
        self._step, self._steps = state.global_step, 1
        self._times = dict.fromkeys(CHANGED_BY_A_SAVE, 0.0)
        begin(Part.STEPS, state.global_step)
        run.clock.lap()
        self._progress = Progress(f"{run.stage}: step", state.max_steps, state.global_step)
        of_kinds = [kind.progress_metric for kind in KINDS.values()]
        self._shown = (
            ["loss"] if run.stage != "grpo" else ["reward", *of_kinds, "episodes/turns", "entropy"]
        )

    def write_step(self, logs: dict[str, Any]) -> None:
        """Adds the times and what the hooks have recorded to `logs` first."""
        run, step = self._run, self._run.trainer.state.global_step
        logs.update(run.take_recorded() | self._times_of_steps())
        if not run.is_main_process:
            return
        append_step(run.folder.metrics, run.stage, step, logs)
        shown = [f"{n} {logs[n]:.3f}" for n in self._shown if logs.get(n) is not None]
        if unchecked := logs.get(UNCHECKED_COUNT):
            shown.append(f"unchecked matches {unchecked}")
        self._progress.reach(step, "  ".join(shown), run.trainer.state.max_steps)

    def on_save(self, *arguments: Any, **kwargs: Any) -> None:
        self._run.clock.switch(None)
        self.add_to_step(self._run.take_recorded() | self._times_with_save(), kwargs)
        if self._run.is_main_process:  # The checkpoint's own line has just been written over.
            flush_steps(self._run.folder)
        begin(Part.STEPS, self._run.trainer.state.global_step)

    def add_to_step(self, values: dict[str, float], kwargs: dict[str, Any]) -> None:
        """For what is known only after the step was logged, such as the time of its checkpoint."""
        run, trainer = self._run, self._run.trainer
        if not values or not run.is_main_process:
            return
        amend_step(run.folder.metrics, run.stage, trainer.state.global_step, values)
        for callback in trainer.callback_handler.callbacks:
            if type(callback) in INTEGRATION_TO_CALLBACK.values():
                callback.on_log(
                    trainer.args, trainer.state, trainer.control, logs=dict(values), **kwargs
                )

    def _times_of_steps(self) -> dict[str, float]:
        """Since the last call. A line that stands for several steps has their mean."""
        step = self._run.trainer.state.global_step
        self._steps, self._step = max(step - self._step, 1), step
        seconds = dict.fromkeys(_SEGMENTS[self._run.stage], 0.0) | self._run.clock.lap()
        self._times = {f"time/{name}": value / self._steps for name, value in seconds.items()}
        return self._times if self._logs_times else {}

    def _times_with_save(self) -> dict[str, float]:
        """The times that the checkpoint, written after the step's line, has changed."""
        if self._step != self._run.trainer.state.global_step:
            return self._times_of_steps()
        lap = self._run.clock.lap()
        for key in CHANGED_BY_A_SAVE:
            self._times[key] += lap.get(key.removeprefix("time/"), 0.0) / self._steps
        return {key: self._times[key] for key in CHANGED_BY_A_SAVE} if self._logs_times else {}


def record_episodes(run: Run, rollouts: Rollouts) -> None:
    played = ({**one.episode, "status": one.status} for one in rollouts.samples if one.episode)
    if figures := episode_figures(played):
        for name, value in figures.items():
            if name != "episodes":
                share = 1 if name in ("turns", "probes", "errors") else figures["episodes"]
                run.record(f"episodes/{name}", cast(float, value) / share)


def count_unchecked(run: Run, rollouts: Rollouts) -> None:
    recipe = run.folder.recipe
    if not (recipe.reward.variants and any(k.needs_server for k in kinds_in(recipe, "train"))):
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
