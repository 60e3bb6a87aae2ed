"""One GRPO step with shared prompts, against stock TRL. Each timing has a process of its own."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.report import check, print_table
from sqlverdict import Client
from sqlverdict.samples import sample_tasks
from sqlverdict.server.local import local_server
from sqlverdict.tasks.files import read_tasks
from sqlverdict.tasks.prompts import PromptBuilder, PromptSettings
from sqlverdict_train.config import ModelSettings
from sqlverdict_train.libraries import set_library_environment
from sqlverdict_train.rewards import SqlReward

PROMPT_TOKENS = (300, 1000)
SAMPLES = 8
COMPLETION_TOKENS = 40
STEPS = 2
OURS, STOCK, NARROW_HEAD = "sqlverdict", "Stock TRL", "Stock, output head on completions only"


class Measured(NamedTuple):
    seconds: float
    reward_seconds: float
    peak_gb: float
    completion_tokens: float


def run(scratch: Path) -> None:
    rows = []
    spawn = multiprocessing.get_context("spawn")
    with local_server([]) as server:
        for tokens in PROMPT_TOKENS:
            measured = {}
            for kind in (OURS, STOCK, NARROW_HEAD):
                with ProcessPoolExecutor(1, spawn) as process:
                    measured[kind] = process.submit(_train, kind, tokens, server, scratch).result()
            for kind, one in measured.items():
                check(one.completion_tokens == COMPLETION_TOKENS, f"{kind}: a sample ended early")
                ratio = one.seconds / measured[OURS].seconds
                share = one.reward_seconds / one.seconds
                figures = (f"{one.seconds:.1f}", f"{ratio:.1f}", f"{one.peak_gb:.1f}")
                rows.append((tokens, kind, *figures, f"{share:.2%}"))
    headers = ["Prompt tokens", "Trainer", "Seconds a step", "Against ours", "Peak GB", "Rewards"]
    print_table(headers, rows)


def _train(kind: str, tokens: int, server: str, scratch: Path) -> Measured:
    set_library_environment()
    from datasets import Dataset
    from transformers import AutoModelForCausalLM, AutoTokenizer, PrinterCallback
    from trl import GRPOConfig, GRPOTrainer

    from sqlverdict_train.stages.sharing.trainer import SharedPromptGRPOTrainer

    name, client = ModelSettings().name, Client(server)
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    sql, reward_seconds = SqlReward(client, variants=16), []

    def timed_sql(**columns: Any) -> list[float | None]:
        columns["completions"] = _right_answers(columns["gold_sql"])
        started = time.perf_counter()
        rewards = sql(**columns)
        reward_seconds.append(time.perf_counter() - started)
        check(set(rewards) == {1.0}, "a right answer was not paid in full")
        return rewards

    def spread(completions: list[str], **_: Any) -> list[float | None]:
        """Gives every row an advantage, so that skipping rows plays no part in the ratio."""
        return [2.0**row for row in range(len(completions))]

    config = GRPOConfig(
        str(scratch),
        max_steps=STEPS,
        num_generations=SAMPLES,
        per_device_train_batch_size=SAMPLES,
        max_completion_length=COMPLETION_TOKENS,
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        logging_steps=1,
        save_strategy="no",
        disable_tqdm=True,
    )
    trainer: Any = (SharedPromptGRPOTrainer if kind == OURS else GRPOTrainer)(
        model=AutoModelForCausalLM.from_pretrained(name, dtype="float32"),
        reward_funcs=[timed_sql, spread],
        args=config,
        train_dataset=Dataset.from_list(_tasks(client, tokenizer, tokens)),
        processing_class=tokenizer,
    )
    # Both sides do the same work only if no sample ends early.
    trainer.eos_token_ids = trainer.generation_config.eos_token_id = [len(tokenizer) - 1]
    if kind == NARROW_HEAD:
        _project_completions_only(trainer.model)
    trainer.remove_callback(PrinterCallback)
    started = time.perf_counter()
    trainer.train()
    return Measured(
        (time.perf_counter() - started) / STEPS,
        fmean(reward_seconds),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        min(step["completions/min_length"] for step in trainer.state.log_history[:STEPS]),
    )


def _right_answers(golds: list[str]) -> list[str]:
    """Each is run on every variant. An untrained model's text may cost the server no query."""
    return [f"```sql\nSELECT * FROM ({gold}) AS t{row}\n```" for row, gold in enumerate(golds)]


def _tasks(client: Client, tokenizer: Any, tokens: int) -> list[dict[str, str]]:
    """Shop questions, with the schema repeated in front up to the wanted length."""
    prompts = PromptBuilder(client.schema, PromptSettings(schema_style="ddl"))
    rows = []
    for task in read_tasks(sample_tasks("train"))[:STEPS]:
        [system, user] = prompts.messages(task.db_id, task.question)
        user["content"] = "\n".join([user["content"].rpartition("\n\n")[0]] * 8 + [user["content"]])
        text = tokenizer.apply_chat_template(
            [system, user], add_generation_prompt=True, tokenize=False
        )
        prompt = tokenizer.decode(tokenizer.encode(text, verbose=False)[-tokens:])
        check(abs(len(tokenizer.encode(prompt)) - tokens) <= 2, "the prompt has another length")
        rows.append({"prompt": prompt, "db_id": task.db_id, "gold_sql": task.golds[0]})
    return rows


def _project_completions_only(model: Any) -> None:
    """What TRL does by itself on a GPU."""
    kept = COMPLETION_TOKENS + 1

    def trim_labels(_: Any, arguments: Any, inputs: dict[str, Any]) -> None:
        if "labels" in inputs:
            inputs["labels"] = inputs["labels"][:, -kept:]

    def trim_states(_: Any, arguments: Any, output: Any) -> None:
        output.last_hidden_state = output.last_hidden_state[:, -kept:]

    model.register_forward_pre_hook(trim_labels, with_kwargs=True)
    model.base_model.register_forward_hook(trim_states)
