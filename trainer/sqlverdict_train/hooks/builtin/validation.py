"""Accuracy on the validation set while a stage trains, early stopping and the best checkpoint."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object
from transformers import TrainerControl, TrainerState, TrainingArguments

from sqlverdict.episodes import Probe, run_probes
from sqlverdict.evaluation.accuracy import describe_accuracy
from sqlverdict.evaluation.episode_figures import describe_episodes, episode_figures
from sqlverdict.protocol import ExecuteResponse
from sqlverdict_train.config.hooks import ValidationSettings
from sqlverdict_train.hooks.base import Hook, Run
from sqlverdict_train.kinds.answering import Answering
from sqlverdict_train.kinds.base import required
from sqlverdict_train.kinds.grading import held_out_options, judge
from sqlverdict_train.kinds.sets import has_validation
from sqlverdict_train.run_folder.figures import score_of, with_left_out
from sqlverdict_train.run_folder.metrics import (
    VALIDATION_ACCURACY,
    VALIDATION_ALL,
    VALIDATION_INTERVAL,
)
from sqlverdict_train.run_folder.storage import read_json

ACCURACY = VALIDATION_ACCURACY


class PeriodicValidation(Hook):
    """Asks for a validation every few steps, and at the last."""

    def __init__(self, settings: ValidationSettings) -> None:
        self._every = settings.every_steps

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if state.global_step % self._every == 0 or state.global_step >= state.max_steps:
            control.should_evaluate = True


def validate(run: Run) -> dict[str, float] | None:
    """The same metrics in every process, or None if nothing could be scored."""
    trainer, recipe = run.trainer, run.folder.recipe
    if not has_validation(recipe):
        run.warn("validation", "a hook asked for a validation: set data.validation to allow one")
        return None
    examples = run.folder.examples("validation")
    answers = Answering(run.generator, recipe.episodes, partial(_probe_in_shares, run)).greedy(
        examples
    )
    mine = slice(trainer.accelerator.process_index, None, trainer.accelerator.num_processes)
    options = held_out_options(recipe.eval, recipe.reward.answer_in)
    records = judge(run.client, examples[mine], answers[mine], **options)
    counts = read_json(run.folder.task_counts).get("validation", {})
    records = gather_object(records)
    result = score_of(with_left_out(run.folder, "validation", records), counts)
    run.log(f"validation at step {trainer.state.global_step}: {describe_accuracy(result)}")
    if figures := episode_figures(records):
        run.log(f"validation episodes: {describe_episodes(figures)}")
    if result["accuracy"] is None:
        return None
    metrics = {ACCURACY: result["accuracy"], VALIDATION_ALL: result["accuracy_all"]}
    metrics |= zip(VALIDATION_INTERVAL, result["interval"], strict=True)
    return {name: value for name, value in metrics.items() if value is not None}


def _probe_in_shares(run: Run, probes: Sequence[Probe]) -> list[ExecuteResponse]:
    """Every process holds every episode, and a query near its time limit could end two ways."""
    accelerator = run.trainer.accelerator
    rank, ranks = accelerator.process_index, accelerator.num_processes
    mine = (
        run_probes(required(run.client), probes[rank::ranks], run.folder.recipe.episodes)
        if probes
        else []
    )
    parts = gather_object([mine])
    return [parts[at % ranks][at // ranks] for at in range(len(probes))]


class EarlyStopping(Hook):
    """Ends a stage whose validation accuracy has stopped rising."""

    remembered = ("best", "without_gain")

    def __init__(self, settings: ValidationSettings) -> None:
        self._settings = settings
        self.best: float | None = None
        self.without_gain = 0

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        accuracy = kwargs["metrics"][ACCURACY]
        if self.best is None or accuracy > self.best + self._settings.min_delta:
            self.best, self.without_gain = accuracy, 0
            return
        self.without_gain += 1
        if self.without_gain >= self._settings.patience and not control.should_training_stop:
            control.should_training_stop = True
            self.run.log(
                f"stopping early at step {state.global_step}: validation accuracy has not risen "
                f"from {self.best:.1%} (hooks.validation.patience is {self._settings.patience})"
            )


class BestCheckpoint(Hook):
    """Keeps the checkpoint with the best accuracy, and can make it the stage's model.

    It fills in the `best_*` fields of the trainer's state, which are saved, and pruning reads.
    """

    def __init__(self, settings: ValidationSettings) -> None:
        self._load = settings.load_best

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._protect(state)  # The saved path is stale if the run folder has been moved.

    on_save = on_train_begin

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        accuracy = kwargs["metrics"][ACCURACY]
        if state.best_metric is None or accuracy > state.best_metric:
            state.best_metric, state.best_global_step = accuracy, state.global_step
            # After the last step the stage's model is saved, with these very weights.
            control.should_save |= state.global_step < state.max_steps

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if state.best_global_step is None:
            return
        self.run.trainer.accelerator.wait_for_everyone()
        outcome, level = "the stage's model", logging.INFO
        if state.best_global_step != state.global_step:
            path = self._protect(state)
            if path is None:
                outcome = "its checkpoint is gone, so the stage's model is that of the last step"
                level = logging.WARNING
            elif self._load:
                self.run.trainer._load_best_model()
            else:
                outcome = f"kept in {path}"
        best = f"{state.best_metric:.1%} at step {state.best_global_step}"
        self.run.log(f"best validation accuracy {best}: {outcome}", level)

    def _protect(self, state: TrainerState) -> str | None:
        path = Path(str(self.run.trainer.args.output_dir), f"checkpoint-{state.best_global_step}")
        state.best_model_checkpoint = str(path) if path.is_dir() else None
        return state.best_model_checkpoint
