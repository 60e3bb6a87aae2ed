"""The first stage: every check that needs torch, then the run's examples. Loads no weights."""

import logging

import torch
from peft import get_peft_model
from transformers import AutoModelForCausalLM, PreTrainedConfig

from sqlverdict import Client
from sqlverdict.errors import InputError
from sqlverdict_train.config import Recipe
from sqlverdict_train.examples import ExampleMaker
from sqlverdict_train.hooks.selection import check_hooks
from sqlverdict_train.recipes.sources import read_splits
from sqlverdict_train.runs.folder import RunFolder
from sqlverdict_train.runs.saved_models import locate_model, saved_settings
from sqlverdict_train.runs.storage import write_json, write_jsonl
from sqlverdict_train.stages.devices import choose_device
from sqlverdict_train.stages.fitting import lora_config
from sqlverdict_train.stages.models import encode, load_config, load_tokenizer, prompt_limit
from sqlverdict_train.stages.options import grpo_config, sft_config

log = logging.getLogger(__name__)


def run(folder: RunFolder, client: Client) -> None:
    recipe = folder.recipe
    check_hooks(recipe)
    sft_config(folder)
    grpo = grpo_config(folder)
    runs_grpo = "grpo" in recipe.stages
    config = load_config(recipe.model.name)
    tokenizer = load_tokenizer(recipe.model.name)
    _check_architecture(config, recipe)
    device = choose_device(recipe.model.precision)
    log.info("Training %s on %s in %s", recipe.model.name, device.type, device.precision)
    earlier = saved_settings(locate_model(recipe.model.name))
    if earlier and earlier.prompt != recipe.prompt:
        log.info("Note: this model was trained with other [prompt] settings: %s", earlier.prompt)

    new_tokens = max(recipe.eval.max_new_tokens, runs_grpo * (grpo.max_completion_length or 0))
    maker = ExampleMaker(
        client,
        recipe.prompt,
        lambda messages: len(encode(tokenizer, messages, recipe.prompt)),
        prompt_limit(config, recipe.prompt, new_tokens),
    )
    counts = {}
    for split, tasks in read_splits(recipe.data).items():
        if split == "train":
            examples, counts[split] = maker.make(
                "data.train", tasks, recipe.data.keep, variants=recipe.reward.variants
            )
        else:
            # Only `runnable`: published accuracies include the tasks that the audit dislikes.
            key = "data.test" if split == "test" else f"data.extra_tests.{split}"
            examples, counts[split] = maker.make(
                key, tasks, "runnable", max_tasks=recipe.eval.max_tasks, seed=recipe.seed
            )
        write_jsonl(folder.tasks(split), examples)

    # TRL drops a batch that it cannot fill, and with it a training set smaller than one batch.
    per_batch = (grpo.generation_batch_size or 0) // (grpo.num_generations or 1)
    if runs_grpo and counts["train"]["used"] < per_batch:
        raise InputError(
            f"GRPO takes {per_batch} tasks at a time and only {counts['train']['used']} can be "
            "used: add tasks, or lower grpo.per_device_train_batch_size"
        )
    write_json(folder.task_counts, counts)


def _check_architecture(config: PreTrainedConfig, recipe: Recipe) -> None:
    """Build the model without memory for its weights, to see that it and its adapters fit."""
    with torch.device("meta"):
        try:
            model = AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]
        except ValueError:
            raise InputError(
                f"{recipe.model.name} is a {config.model_type} model: choose a causal one"
            ) from None
        if adapters := lora_config(recipe.lora):
            try:
                get_peft_model(model, adapters)
            except ValueError as error:
                raise InputError(f"bad recipe: lora.target_modules: {error}") from None
