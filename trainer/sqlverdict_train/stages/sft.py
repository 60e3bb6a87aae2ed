"""Supervised fine-tuning on gold queries and worked solutions, with loss on the answer only."""

import logging

from datasets import Dataset
from trl import SFTTrainer

from sqlverdict import Client
from sqlverdict.errors import InputError
from sqlverdict_train.kinds.sets import sft_set, taught
from sqlverdict_train.modeling.models import context_length, encode, load_config, load_tokenizer
from sqlverdict_train.modeling.shared_prefix.trainer import share_scoring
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
    rows = []
    for prompt, answer in pairs:
        advanced()
        if limit is None or len(encode(tokenizer, prompt + answer, settings)) <= limit:
            rows.append({"prompt": prompt, "completion": answer})
    if not rows:
        raise InputError(
            f"with its answer, every task is over {limit} tokens: raise sft.max_length"
        )
    if left_out := len(pairs) - len(rows):
        log.info("sft: left out %d tasks that are over %d tokens with the answer", left_out, limit)

    dataset = Dataset.from_list(rows)
    if options := settings.chat_template_kwargs:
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
