"""The control: more SFT, from the model that GRPO started from and for as long as GRPO trained."""

import logging
import math

from transformers import TrainerCallback

from sqlverdict import Client
from sqlverdict_train.config import Recipe
from sqlverdict_train.hooks.builtin.validation import BestCheckpoint
from sqlverdict_train.hooks.runtime.equal_time import EqualTime
from sqlverdict_train.progress import Part, begin
from sqlverdict_train.run_folder.control import AsSft, ControlTimes, read_times
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.stages import sft
from sqlverdict_train.stages.fitting import fit, refusals_explained

log = logging.getLogger(__name__)


def run(folder: RunFolder, client: Client | None) -> None:
    begin(Part.SET_UP)
    with refusals_explained("control"):
        trainer = sft.build_trainer(AsSft.of(folder))
    if any("control" not in hook.stages for hook in folder.recipe.hooks.custom):
        log.info("control: a hook of hooks.custom runs here only if its `stages` has control")
    fit(trainer, folder, "control", client, _hooks(folder.recipe, read_times(folder)))


def _hooks(recipe: Recipe, times: ControlTimes) -> list[TrainerCallback]:
    """If GRPO's model was the best of several validations, the control's is the best of as many."""
    settings = recipe.hooks.validation
    if not settings.enabled or "grpo" not in settings.stages:
        return [EqualTime(times)]
    clock = EqualTime(times, max(math.ceil(times.grpo_steps / settings.every_steps), 1))
    return (
        [clock, BestCheckpoint(settings)] if settings.keep_best or settings.load_best else [clock]
    )
