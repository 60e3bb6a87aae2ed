"""Two processes that train on a mixed batch: MODEL SERVER OUT. See test_mixed_processes."""

import json
import os
from pathlib import Path

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from sqlverdict import Client
from sqlverdict_train.config import Recipe
from sqlverdict_train.kinds.grading import weighted_rewards
from tests.trainer.ranks import exit_after_two_ranks

PROBLEM = {"prompt": "Two and two?", "db_id": "", "gold_sql": [], "answer": "#### 4"}
TASK = {"prompt": "How many?", "db_id": "shop", "gold_sql": ["SELECT 1"], "answer": None}


class Scripted(Client):
    """The first process gets only nulls, and the second a right and a wrong answer in turn."""

    def reward(self, items, **options):
        gold = "SELECT nothing" if os.environ["RANK"] == "0" else "SELECT 1"
        changes = ({"gold_sql": gold, "completion": f"SELECT {at % 2}"} for at in range(len(items)))
        return super().reward([a | b for a, b in zip(items, changes, strict=True)], **options)


def main(model, server, out):
    recipe = Recipe.model_validate({"gsm8k": {"train": "any"}, "length": {"sql": True}})
    rewards, weights = zip(*weighted_rewards(recipe, Scripted(server)), strict=True)
    # Three groups of four make a step, so the middle one lies across the two processes.
    rows = [PROBLEM, TASK, TASK, PROBLEM, PROBLEM, TASK]
    config = GRPOConfig(
        out,
        max_steps=2,
        num_generations=4,
        per_device_train_batch_size=6,
        max_completion_length=2,
        reward_weights=list(weights),
        shuffle_dataset=False,
        logging_steps=1,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
    )
    trainer = GRPOTrainer(model, list(rewards), config, Dataset.from_list(rows))
    advantages, score = [], trainer._generate_and_score_completions

    def watched(inputs):
        batch = score(inputs)
        advantages.append(list(trainer._logs["advantages"]))
        return batch

    trainer._generate_and_score_completions = watched
    trainer.train()
    if trainer.is_world_process_zero():
        result = {"advantages": advantages, "steps": trainer.state.log_history[:2]}
        Path(out, "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    exit_after_two_ranks(main)
