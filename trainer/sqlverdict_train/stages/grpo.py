"""GRPO on the run's training tasks."""

from datasets import Dataset

from sqlverdict import Client
from sqlverdict_train.modeling.models import load_tokenizer
from sqlverdict_train.rewards.selection import weighted_rewards
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.stages.fitting import fit, lora_config, refusals_explained, starting_model
from sqlverdict_train.stages.grpo_trainer import HookedGRPOTrainer
from sqlverdict_train.stages.options import grpo_config


def run(folder: RunFolder, client: Client | None) -> None:
    with refusals_explained("grpo"):
        trainer = build_trainer(folder, client)
    fit(trainer, folder, "grpo", client)


def build_trainer(folder: RunFolder, client: Client | None) -> HookedGRPOTrainer:
    config = grpo_config(folder)
    rewards, weights = zip(*weighted_rewards(folder.recipe, client), strict=True)
    config.reward_weights = list(weights)
    return HookedGRPOTrainer(
        model=starting_model(folder, "grpo", config),
        reward_funcs=list(rewards),
        args=config,
        train_dataset=Dataset.from_list(folder.examples("train")),
        processing_class=load_tokenizer(folder.model_before("grpo")),
        peft_config=lora_config(folder.recipe.lora),
        share_prompts=folder.recipe.share_prompts,
    )
