"""The first stage: every check that needs torch, then the run's examples. Loads no weights."""

import logging
from functools import partial
from typing import Any

from peft import LoraConfig, PeftConfig
from transformers import PreTrainedTokenizerBase, TrainingArguments

from sqlverdict import Client
from sqlverdict.episodes import SOLUTION
from sqlverdict.errors import InputError
from sqlverdict.tasks.prompts import check_amounts, names_mark
from sqlverdict_train.config import Recipe
from sqlverdict_train.hooks.runtime.selection import check_hooks
from sqlverdict_train.kinds import KINDS, kind_of, sets
from sqlverdict_train.kinds.base import SFT_SET, Example, PromptContext
from sqlverdict_train.kinds.demonstrations import Teacher, without_sources
from sqlverdict_train.kinds.grading import check_rewards
from sqlverdict_train.kinds.held_out import HeldOut, held_out
from sqlverdict_train.kinds.sql import local_databases
from sqlverdict_train.modeling.devices import check_gpu, choose_device
from sqlverdict_train.modeling.gpu_faults import compiler_fault
from sqlverdict_train.modeling.models import (
    encode,
    load_config,
    load_tokenizer,
    prompt_limit,
    unasked_thinking,
)
from sqlverdict_train.modeling.turns import vocabulary_of
from sqlverdict_train.progress import Part, begin
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.saved_models import is_adapter, locate_model, saved_settings
from sqlverdict_train.run_folder.storage import write_json, write_jsonl
from sqlverdict_train.stages.estimate.check import check_resources
from sqlverdict_train.stages.estimate.cures import as_arguments
from sqlverdict_train.stages.estimate.shape import Shape
from sqlverdict_train.stages.estimate.workload import Workload
from sqlverdict_train.stages.options import grpo_config, sft_config
from sqlverdict_train.stages.reasoning_checks import check_reasoning

log = logging.getLogger(__name__)


def run(folder: RunFolder, client: Client | None) -> None:
    begin(Part.CHECKS)
    recipe = folder.recipe
    check_amounts(recipe.prompt)
    check_hooks(recipe)
    check_rewards(recipe)
    _check_deepspeed(sft_config(folder), "sft")
    _check_deepspeed(grpo := grpo_config(folder), "grpo")
    # Whoever plans for a card that is elsewhere gets the estimate first.
    if not (plans := recipe.resources.gpu_memory_gib):
        check_gpu(recipe)
    runs_grpo = "grpo" in recipe.stages
    config = load_config(recipe.model.name)
    tokenizer = load_tokenizer(recipe.model.name)
    shape = Shape(recipe.model.name)
    if recipe.lora.enabled:
        shape.adapters(recipe.lora)
    _check_adapter(recipe, shape)
    _check_thinking(recipe, tokenizer)
    device = choose_device(recipe.model.precision)
    log.info("Training %s on %s in %s", recipe.model.name, device.type, device.precision)
    if device.type == "cuda" and (fault := compiler_fault()):
        log.warning("Warning: the first step is likely to fail. %s: %s", fault.cause, fault.cure)
    earlier = saved_settings(locate_model(recipe.model.name))
    alike = {"shrink": recipe.prompt.shrink}  # It changes no prompt that the model was shown.
    if earlier and earlier.prompt.model_copy(update=alike) != recipe.prompt:
        log.warning(
            "Warning: this model was trained with other [prompt] settings: %s", earlier.prompt
        )

    new_tokens = max(recipe.eval.max_new_tokens, runs_grpo * (grpo.max_completion_length or 0))
    databases, saved = local_databases(recipe.data), sets.kind_settings(recipe)
    maker = sets.ExampleMaker(
        PromptContext(client, recipe.prompt, databases, saved, episodes=recipe.episodes),
        lambda messages: len(encode(tokenizer, messages, recipe.prompt)),
        prompt_limit(config, recipe.prompt, new_tokens),
    )
    begin(Part.TASKS)
    counts, made = {}, {}
    for split, tasks in sets.read_sets(recipe).items():
        examples, left_out, counts[split] = _examples(maker, recipe, split, tasks)
        if recipe.episodes.enabled and split in ("train", SFT_SET):
            is_taught = split == sets.sft_set(recipe) or recipe.hooks.gold_fallback.enabled
            teacher = Teacher(
                recipe,
                client,
                vocabulary_of(tokenizer),
                partial(sets.sft_target, answer_in=SOLUTION),
            )
            examples = (
                teacher.with_transcripts(split, examples)
                if is_taught
                else list(map(without_sources, examples))
            )
        if split == sets.sft_set(recipe) and "sft" in recipe.stages:
            sets.taught(examples)
        _check_mark(examples, recipe.reward.answer_in, split)
        write_jsonl(folder.tasks(split), examples)
        if left_out:
            write_jsonl(folder.left_out(split), left_out)
        made[split] = examples

    begin(Part.CHECKS)
    check_reasoning(recipe, tokenizer, made)
    # TRL drops a batch that it cannot fill, and with it a training set smaller than one batch.
    per_batch = (grpo.generation_batch_size or 0) // (grpo.num_generations or 1)
    if runs_grpo and counts["train"]["used"] < per_batch:
        raise InputError(
            f"GRPO takes {per_batch} tasks at a time and only {counts['train']['used']} can be "
            "used: add tasks, or lower grpo.per_device_train_batch_size"
        )
    check_resources(folder, shape, Workload(recipe, tokenizer, made))
    if plans:
        check_gpu(recipe)
    write_json(folder.task_counts, counts)


def _examples(
    maker: sets.ExampleMaker, recipe: Recipe, split: str, by_kind: dict[str, list[Any]]
) -> HeldOut:
    parts = []
    for name, tasks in by_kind.items():
        kind, key = KINDS[name], KINDS[name].key(split)
        if split in ("train", SFT_SET):
            keep, variants = recipe.data.keep, recipe.reward.variants
            examples, counts = maker.make(key, tasks, keep, kind=kind, variants=variants)
            parts.append(HeldOut(examples, [], counts))
        else:
            # A sample of each kind, so that a large set cannot crowd a small one out of it.
            parts.append(held_out(maker, key, tasks, kind, recipe.eval.max_tasks, recipe.seed))
    return HeldOut(
        [example for part in parts for example in part.examples],
        [record for part in parts for record in part.left_out],
        sets.add_counts([part.counts for part in parts]),
    )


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


def _check_thinking(recipe: Recipe, tokenizer: PreTrainedTokenizerBase) -> None:
    if cure := unasked_thinking(tokenizer, recipe.prompt):
        log.warning(
            "Warning: %s thinks before it answers. Untrained, it may spend its %d tokens "
            "(eval.max_new_tokens) on that, which would inflate the gain from training: %s",
            *(recipe.model.name, recipe.eval.max_new_tokens, cure),
        )


def _check_adapter(recipe: Recipe, shape: Shape) -> None:
    """A run that starts from an adapter goes on training it, so `[lora]` must describe it."""
    if not is_adapter(name := locate_model(recipe.model.name)):
        return
    try:
        saved = PeftConfig.from_pretrained(name)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"cannot read the adapter {name}: {error}") from None
    variants = ("use_rslora", "use_dora", "rank_pattern", "alpha_pattern", "modules_to_save")
    if not isinstance(saved, LoraConfig) or any(getattr(saved, key) for key in variants):
        raise InputError(f"{name} is not a plain LoRA adapter: merge it, and train from the result")
    targets = saved.target_modules or ()
    lora, modules = recipe.lora, [targets] if isinstance(targets, str) else sorted(targets)
    wanted: dict[str, object] = {"enabled": True, "rank": saved.r, "alpha": saved.lora_alpha}
    wanted |= {"target_modules": modules}
    same_scale = (lora.enabled, lora.rank, lora.alpha) == (True, saved.r, saved.lora_alpha)
    if not same_scale or shape.adapters(lora) != shape.adapters(lora.model_copy(update=wanted)):
        raise InputError(
            f"{name} holds only LoRA adapters, which the run would go on training: add "
            + as_arguments({f"lora.{key}": value for key, value in wanted.items()})
        )


def _check_deepspeed(config: TrainingArguments, stage: str) -> None:
    """Accelerate would refuse only when the trained model is saved."""
    key = "zero_optimization.stage3_gather_16bit_weights_on_model_save"
    settings = getattr(config, "hf_deepspeed_config", None)
    if settings and settings.is_zero3() and not settings.get_value(key):
        raise InputError(f"bad recipe: {stage}.deepspeed: to save the model, set {key} to true")
