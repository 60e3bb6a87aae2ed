"""Supervised fine-tuning on gold queries and worked solutions, with loss on the answer only."""

import logging
from typing import Any

from datasets import Dataset
from trl import SFTTrainer

from sqlverdict import Client
from sqlverdict.errors import InputError
from sqlverdict_train.kinds.sets import sft_set, taught
from sqlverdict_train.modeling.generation import saved_end_tokens
from sqlverdict_train.modeling.models import context_length, encode, load_config, load_tokenizer
from sqlverdict_train.modeling.replies import exchange, thinks_first
from sqlverdict_train.modeling.shared_prefix.trainer import share_scoring
from sqlverdict_train.modeling.turns import TurnJoiner
from sqlverdict_train.progress import Part, advanced, begin
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.stages.fitting import fit, lora_config, refusals_explained, starting_model
from sqlverdict_train.stages.options import sft_config

log = logging.getLogger(__name__)


def run(folder: RunFolder, client: Client | None) -> None:
    begin(Part.SET_UP)
    with refusals_explained("sft"):
        trainer = build_trainer(folder)
    fit(trainer, folder, "sft", client)


def build_trainer(folder: RunFolder) -> SFTTrainer:
    config = sft_config(folder)
    name = folder.model_before("sft")
    tokenizer = load_tokenizer(name)
    settings = folder.recipe.prompt
    limit = min(filter(None, (config.max_length, context_length(load_config(name)))), default=None)

    examples = folder.examples(sft_set(folder.recipe))
    pairs = taught(examples, folder.recipe.reward.answer_in)
    if left_out := len(examples) - len(pairs):
        log.info("sft: left out %d tasks that have no gold SQL or worked solution", left_out)
    think_in = folder.recipe.reward.think_in
    # TRL would put reasoning through the chat template, which may cut it out.
    as_tokens = any(thinks_first(answer, think_in) for _, answer in pairs)
    joiner = None
    if folder.recipe.episodes.enabled:
        joiner = TurnJoiner(tokenizer, settings, saved_end_tokens(name, tokenizer))
    as_tokens |= bool(joiner)
    rows: list[dict[str, Any]] = []
    for prompt, answer in pairs:
        advanced()
        if joiner:
            tokens = encode(tokenizer, prompt, settings)
            written, is_taught = joiner.transcript(answer, think_in)
            tokens, mask = tokens + written, [0] * len(tokens) + is_taught
        else:
            tokens, start = exchange(tokenizer, prompt, answer, settings, think_in)
            mask = [0] * start + [1] * (len(tokens) - start)
        if limit is not None and len(tokens) > limit:
            continue
        if as_tokens:
            rows.append({"input_ids": tokens, "completion_mask": mask})
        else:
            rows.append({"prompt": prompt, "completion": answer})
    if not rows:
        raise InputError(
            f"with its answer, every task is over {limit} tokens: raise sft.max_length"
        )
    if left_out := len(pairs) - len(rows):
        log.info("sft: left out %d tasks that are over %d tokens with the answer", left_out, limit)

    if as_tokens and config.assistant_only_loss:
        raise InputError(
            "bad recipe: sft.assistant_only_loss cannot be used with episodes, or tasks that have "
            "reasoning: remove it, since the loss is on the model's turns alone already"
        )
    if joiner and not config.completion_only_loss:
        raise InputError(
            "bad recipe: with sft.completion_only_loss=false, SFT would teach the model to write "
            "observations: remove it, or set episodes.enabled=false"
        )
    dataset = Dataset.from_list(rows)
    if (options := settings.chat_template_kwargs) and not as_tokens:
        dataset = dataset.add_column("chat_template_kwargs", [options] * len(rows))
    trainer = SFTTrainer(
        model=starting_model(folder, "sft", config),
        args=config,
        train_dataset=dataset,
        processing_class=tokenizer,
        peft_config=lora_config(folder.recipe.lora),
    )
    if folder.recipe.share_prompts:
        share_scoring(trainer)
    return trainer
