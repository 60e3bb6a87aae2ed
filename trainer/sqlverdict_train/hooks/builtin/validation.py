"""Accuracy on the validation set while a stage trains."""

import logging
from typing import Any

from accelerate.utils import gather_object
from transformers import TrainerControl, TrainerState, TrainingArguments
from trl.distributed import DistributedBackend

from sqlverdict_train.config.hooks import ValidationSettings
from sqlverdict_train.hooks.base import Hook, Run
from sqlverdict_train.kinds.scoring import describe_accuracy, held_out_options, judge, score
from sqlverdict_train.kinds.sources import has_validation
from sqlverdict_train.modeling.generation import greedy_answers, undisturbed

log = logging.getLogger(__name__)

ACCURACY = "validation/accuracy"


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
    accelerator = trainer.accelerator
    mine = slice(accelerator.process_index, None, accelerator.num_processes)
    # With sharded weights all processes must make the same passes, so each answers everything.
    sharded = trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled
    prompts = [example["prompt"] for example in (examples if sharded else examples[mine])]
    backend: Any = DistributedBackend(accelerator)  # type: ignore[no-untyped-call]
    with undisturbed(trainer), backend.summon_full_params(trainer.model_wrapped, recurse=False):
        model = accelerator.unwrap_model(trainer.model)
        with accelerator.autocast():
            answers = greedy_answers(model, trainer.processing_class, prompts, recipe)
    answers = answers[mine] if sharded else answers
    options = held_out_options(recipe.eval, recipe.reward.answer_in)
    records = judge(run.client, examples[mine], answers, **options)
    result = score(gather_object(records))
    if run.is_main_process:
        step = trainer.state.global_step
        log.info("%s: validation at step %d: %s", run.stage, step, describe_accuracy(result))
    return None if result["accuracy"] is None else {ACCURACY: result["accuracy"]}
