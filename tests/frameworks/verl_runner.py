"""Runs scripted episodes through verl's own workers: `python verl_runner.py` beside `job.json`.

It runs in verl's environment. Ray and the inference engine are the only parts that are replaced.
"""

import asyncio
import json
from pathlib import Path
from types import SimpleNamespace

import hydra
import numpy as np
import verl
from tokenizers import ByteLevelBPETokenizer
from transformers import PreTrainedTokenizerFast, Qwen2Config
from verl.experimental.agent_loop.agent_loop import AgentLoopWorker
from verl.experimental.reward_loop.reward_loop import RewardLoopWorker
from verl.workers.rollout.replica import TokenOutput

from sqlverdict import SqlVerdictError

START, END = "<|im_start|>", "<|im_end|>"


def write_model(template):
    vocabulary = ByteLevelBPETokenizer()
    vocabulary.train_from_iterator([""], special_tokens=[START, END, "<pad>"], show_progress=False)
    vocabulary.save("vocabulary.json")
    PreTrainedTokenizerFast(
        tokenizer_file="vocabulary.json",
        eos_token=END,
        pad_token="<pad>",
        additional_special_tokens=[START],
        chat_template=template,
    ).save_pretrained("model")
    Qwen2Config(architectures=["Qwen2ForCausalLM"]).save_pretrained("model")


class Script:
    """In the engine's place. A prompt names its episode."""

    def __init__(self, episodes):
        self.episodes, self.shown = episodes, []

    async def generate(self, prompt_ids, **_):
        self.shown.append(text := self.tokenizer.decode(prompt_ids))
        (turns,) = (one["turns"] for name, one in self.episodes.items() if f"({name})" in text)
        return TokenOutput(token_ids=self.tokenizer.encode(turns.pop(0) + END))


def column(values):
    array = np.empty(len(values), dtype=object)
    array[:] = values
    return array


def batch_of(episodes, gold):
    rows = [
        {
            "raw_prompt": [{"role": "user", "content": f"({name})"}],
            "data_source": "sql",
            "reward_model": {"ground_truth": gold},
            "extra_info": {"db_id": "shop"},
            "tools_kwargs": {"sql": {"create_kwargs": {"db_id": episode["db_id"]}}},
        }
        for name, episode in episodes.items()
    ]
    columns = {name: column([row[name] for row in rows]) for name in rows[0]}
    return verl.DataProto(non_tensor_batch=columns)


async def run(job):
    write_model(job["template"])
    with hydra.initialize_config_module("verl.trainer.config", version_base=None):
        config = hydra.compose("ppo_trainer", job["overrides"])
    rewards = RewardLoopWorker(config)
    handle = SimpleNamespace(compute_score=SimpleNamespace(remote=rewards.compute_score))
    script = Script(job["episodes"])
    worker = AgentLoopWorker(config, script, reward_loop_worker_handles=[handle])
    script.tokenizer = worker.tokenizer
    try:
        output = await worker.generate_sequences(batch_of(job["episodes"], job["gold"]))
    except SqlVerdictError as error:
        return {"error": f"{error.code}: {error}", "shown": script.shown}
    learned = zip(output.batch["responses"], output.batch["response_mask"].bool(), strict=True)
    return {
        "shown": script.shown,
        "rewards": output.batch["rm_scores"].sum(-1).tolist(),
        "statuses": output.non_tensor_batch["sql_status"].tolist(),
        "learned": [worker.tokenizer.decode(ids[mask]) for ids, mask in learned],
    }


if __name__ == "__main__":
    outcome = asyncio.run(run(json.loads(Path("job.json").read_text())))
    Path("outcome.json").write_text(json.dumps(outcome))
