"""The first stage: every check that needs torch, then the run's examples. Loads no weights."""

import logging
from typing import Any

import torch
from peft import get_peft_model
from transformers import AutoModelForCausalLM, PreTrainedConfig

from sqlverdict import Client
from sqlverdict.errors import InputError
from sqlverdict.tasks.prompts import names_mark
from sqlverdict_train.config import Recipe
from sqlverdict_train.hooks.runtime.selection import check_hooks
from sqlverdict_train.kinds import KINDS, kind_of, sets
from sqlverdict_train.kinds.base import SFT_SET, Example, PromptContext, TaskCounts
from sqlverdict_train.kinds.grading import check_rewards
from sqlverdict_train.kinds.sql import local_databases
from sqlverdict_train.modeling.devices import choose_device
from sqlverdict_train.modeling.models import encode, load_config, load_tokenizer, prompt_limit
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.saved_models import locate_model, saved_settings
from sqlverdict_train.run_folder.storage import write_json, write_jsonl
from sqlverdict_train.stages.fitting import lora_config
from sqlverdict_train.stages.options import grpo_config, sft_config

log = logging.getLogger(__name__)


def run(folder: RunFolder, client: Client | None) -> None:
    recipe = folder.recipe
    check_hooks(recipe)
    check_rewards(recipe)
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
        log.warning(
            "Warning: this model was trained with other [prompt] settings: %s", earlier.prompt
        )

    new_tokens = max(recipe.eval.max_new_tokens, runs_grpo * (grpo.max_completion_length or 0))
    databases, saved = local_databases(recipe.data), sets.kind_settings(recipe)
    maker = sets.ExampleMaker(
        PromptContext(client, recipe.prompt, databases, saved),
        lambda messages: len(encode(tokenizer, messages, recipe.prompt)),
        prompt_limit(config, recipe.prompt, new_tokens),
    )
    counts = {}
    for split, tasks in sets.read_sets(recipe).items():
        examples, counts[split] = _examples(maker, recipe, split, tasks)
        if split == sets.sft_set(recipe) and "sft" in recipe.stages:
            sets.taught(examples)
        _check_mark(examples, recipe.reward.answer_in, split)
        write_jsonl(folder.tasks(split), examples)

    # TRL drops a batch that it cannot fill, and with it a training set smaller than one batch.
    per_batch = (grpo.generation_batch_size or 0) // (grpo.num_generations or 1)
    if runs_grpo and counts["train"]["used"] < per_batch:
        raise InputError(
            f"GRPO takes {per_batch} tasks at a time and only {counts['train']['used']} can be "
            "used: add tasks, or lower grpo.per_device_train_batch_size"
        )
    write_json(folder.task_counts, counts)


def _examples(
    maker: sets.ExampleMaker, recipe: Recipe, split: str, by_kind: dict[str, list[Any]]
) -> tuple[list[Example], TaskCounts]:
    trains = split in ("train", SFT_SET)
    # Of each kind, so that a large set cannot crowd a small one out of the sample.
    max_tasks = 0 if trains else recipe.eval.max_tasks
    # Held out, only `runnable`: published accuracies include what the audit dislikes.
    keep = recipe.data.keep if trains else "runnable"
    variants = recipe.reward.variants if trains else 0
    options = {"max_tasks": max_tasks, "seed": recipe.seed, "variants": variants}
    parts = [
        maker.make(KINDS[name].key(split), tasks, keep, kind=KINDS[name], **options)
        for name, tasks in by_kind.items()
    ]
    return [row for rows, _ in parts for row in rows], sets.add_counts([part for _, part in parts])


def _check_mark(examples: list[Example], answer_in: str | None, split: str) -> None:
    """A task's own system message or whole prompt replaces the recipe's words."""
    prompts = (one["prompt"] for one in examples if KINDS[kind_of(one)].needs_server)
    texts = ("\n".join(message["content"] for message in prompt) for prompt in prompts)
    if answer_in and (silent := sum(not names_mark(text, answer_in) for text in texts)):
        log.warning(
            "Warning: only a query in %s counts (reward.answer_in), and %d prompts of %s do not "
            "say so: name it in those tasks' own system message or prompt",
            *(answer_in, silent, split),
        )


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
