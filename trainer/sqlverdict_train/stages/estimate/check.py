"""Says what a run will take, and refuses one that cannot fit."""

import logging

from sqlverdict.errors import InputError
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.stages.estimate.cures import as_arguments, find_cure
from sqlverdict_train.stages.estimate.machine import Machine
from sqlverdict_train.stages.estimate.needs import Estimator, Need
from sqlverdict_train.stages.estimate.shape import Shape
from sqlverdict_train.stages.estimate.workload import Workload

log = logging.getLogger(__name__)


def check_resources(
    folder: RunFolder, shape: Shape, workload: Workload, *, only_control: bool = False
) -> None:
    recipe = folder.recipe
    machine = Machine.of(folder, adds_to_run=only_control)
    estimator = Estimator(folder, shape, workload, machine, only_control)
    needs = estimator.needs(recipe)
    planned = ", on a GPU that this machine lacks" if estimator.machine.is_planned else ""
    lines = [f"Estimated peaks for {shape.parameters / 1e6:,.0f}M parameters{planned}:", *needs]
    log.info("%s", "\n  ".join(map(str, lines)))
    if not (close := [need for need in needs if need.is_close]):
        return
    over = [need for need in needs if need.cannot_fit]
    # Where room cannot be won, a refused run should at least learn how to start.
    goals = (_has_room, _fits, _may_start) if over else (_has_room,)
    if keys := find_cure(estimator, *goals):
        cure = f"{'It fits' if over else 'It has more room'} with: {as_arguments(keys)}"
    else:
        cure = (
            "No batch, LoRA or checkpoint key is enough: choose a smaller model.name, or make room"
        )
    problems = "; ".join(need.summary() for need in over or close)
    loading = (getattr(recipe, stage).get("model_init_kwargs") or {} for stage in recipe.stages)
    is_quantized = shape.is_quantized or any("quantization_config" in one for one in loading)
    if over and recipe.resources.check and not is_quantized:
        raise InputError(
            f"the recipe cannot fit here: {problems}.\n{cure}\n"
            "This is an estimate. To overrule it: --set resources.check=false"
        )
    log.warning("Warning: the recipe may not fit: %s. %s", problems, cure)


def _has_room(need: Need) -> bool:
    return not need.is_close


def _fits(need: Need) -> bool:
    return need.room is None or need.size <= need.room.total


def _may_start(need: Need) -> bool:
    return not need.cannot_fit
