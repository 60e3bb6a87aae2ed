"""The control as a recipe of its own: SFT alone, with `[control]` laid over `[sft]`."""

from typing import Any

from sqlverdict_train.config import Recipe

#: GRPO's time says how long the control is, so these are not taken over, and cannot be set.
LENGTH_OPTIONS = ("max_steps", "num_train_epochs")
#: In place of the steps, which are known only at the end. No control gets this far.
MOST_STEPS = 10**9
# With these, the control would write over what SFT has published.
_DESTINATIONS = ("push_to_hub", "hub_model_id", "logging_dir")
# An epoch is shuffled by the seed plus its number, so the next seed would repeat SFT's orders.
_SEED_OFFSET = 2**30


def control_recipe(recipe: Recipe) -> Recipe:
    left_out = {*LENGTH_OPTIONS, *_DESTINATIONS}
    hooks = recipe.hooks
    if "lr_scheduler_type" in recipe.control:
        left_out.add("lr_scheduler_kwargs")
        schedule = hooks.learning_rate.model_copy(update={"enabled": False})
        hooks = hooks.model_copy(update={"learning_rate": schedule})
    options: dict[str, Any] = {"seed": recipe.seed}
    options |= {name: value for name, value in recipe.sft.items() if name not in left_out}
    for name in ("seed", "data_seed"):
        if isinstance(options.get(name), int):
            options[name] = (options[name] + _SEED_OFFSET) % 2**32
    if "run_name" in options:
        options["run_name"] = f"{options['run_name']}-control"
    options |= {**recipe.control, "max_steps": MOST_STEPS}
    return recipe.model_copy(update={"stages": ["sft"], "sft": options, "hooks": hooks})
