"""One GRPO step with shared prompts, against stock TRL: on a GPU if there is one."""

import gc
import multiprocessing
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.random_models import random_model, sample_tokenizer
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
WORD = 5000  # A token past the special ones and the single bytes.
NO_TOKEN = 10**6
OURS, STOCK, NARROW_HEAD = "sqlverdict", "Stock TRL", "Stock, output head on completions only"


class Workload(NamedTuple):
    on_gpu: bool
    prompts: int
    warm_up_steps: int
    steps: int
    trainers: tuple[str, ...]
    #: Of a model with random weights. Without one, the default recipe's model.
    shape: str = ""


CPU = Workload(False, 1, 0, 2, (OURS, STOCK, NARROW_HEAD))
# One prompt would leave a GPU idle, and its first step compiles kernels.
GPU = Workload(True, 8, 1, 2, (OURS, STOCK), "Qwen2.5-1.5B")
#: A cautious guess at the least card on which stock TRL's step fits the larger shape.
SMALL_CARD_BYTES = 60e9


class Measured(NamedTuple):
    seconds: float
    reward_seconds: float
    peak_gb: float
    completion_tokens: float


def run(scratch: Path) -> None:
    set_library_environment()
    # TRL refuses several GPUs in one process.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    import torch

    work, rows = gpu_workload() if torch.cuda.is_available() else CPU, []
    print(torch.cuda.get_device_name() if work.on_gpu else "CPU", "with torch", torch.__version__)
    for tokens, measured in measure_all(work, scratch).items():
        for kind, one in measured.items():
            ratio = one.seconds / measured[OURS].seconds
            share = one.reward_seconds / one.seconds
            figures = (f"{one.seconds:.2f}", f"{ratio:.1f}", f"{one.peak_gb:.1f}")
            rows.append((tokens, kind, *figures, f"{share:.2%}"))
    headers = ["Prompt tokens", "Trainer", "Seconds a step", "Against ours", "Peak GB", "Rewards"]
    print_table(headers, rows)


def gpu_workload() -> Workload:
    import torch

    is_small = torch.cuda.mem_get_info()[1] < SMALL_CARD_BYTES
    return GPU._replace(prompts=4, shape="Qwen2.5-0.5B") if is_small else GPU


def measure_all(work: Workload, scratch: Path) -> dict[int, dict[str, Measured]]:
    """By the prompt's length, then by trainer."""
    results: dict[int, dict[str, Measured]] = {tokens: {} for tokens in PROMPT_TOKENS}
    with local_server([]) as server:
        for tokens, kind in product(PROMPT_TOKENS, work.trainers):
            results[tokens][kind] = one = _measure(kind, work, tokens, server, scratch)
            check(one.completion_tokens == COMPLETION_TOKENS, f"{kind}: a sample ended early")
    return results


def _measure(kind: str, work: Workload, tokens: int, server: str, scratch: Path) -> Measured:
    if not work.on_gpu:  # The peak of a process's own memory cannot be reset.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_train, kind, work, tokens, server, scratch).result()
    import torch

    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    check(torch.cuda.memory_allocated() < 1e9, "the last trainer is still on the GPU")
    return _train(kind, work, tokens, server, scratch)


def _train(kind: str, work: Workload, tokens: int, server: str, scratch: Path) -> Measured:
    import torch
    from datasets import Dataset
    from transformers import PrinterCallback, TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    from sqlverdict_train.modeling.shared_prefix.trainer import SharedPromptGRPOTrainer

    (model, tokenizer), client = _model_and_tokenizer(work), Client(server)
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
        return [2.0 ** (row % SAMPLES) for row in range(len(completions))]

    ticks: list[float] = []

    class Clock(TrainerCallback):
        def tick(self, *_: Any, **__: Any) -> None:
            if work.on_gpu:
                torch.cuda.synchronize()
            ticks.append(time.perf_counter())

        on_train_begin = on_step_end = tick

    steps = work.warm_up_steps + work.steps
    config = GRPOConfig(
        str(scratch),
        max_steps=steps,
        num_generations=SAMPLES,
        per_device_train_batch_size=SAMPLES * work.prompts,
        max_completion_length=COMPLETION_TOKENS,
        use_cpu=not work.on_gpu,
        bf16=work.on_gpu,
        activation_checkpointing=work.on_gpu,
        logging_steps=1,
        save_strategy="no",
        disable_tqdm=True,
    )
    trainer: Any = (SharedPromptGRPOTrainer if kind == OURS else GRPOTrainer)(
        model=model,
        reward_funcs=[timed_sql, spread],
        args=config,
        train_dataset=Dataset.from_list(_tasks(client, tokenizer, tokens, steps * work.prompts)),
        processing_class=tokenizer,
        callbacks=[Clock()],
    )
    # Both sides do the same work only if no sample ends early.
    trainer.eos_token_ids = trainer.generation_config.eos_token_id = [NO_TOKEN]
    if kind == NARROW_HEAD:
        _project_completions_only(trainer.model)
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    own_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1e3
    return Measured(
        (ticks[-1] - ticks[work.warm_up_steps]) / work.steps,
        fmean(reward_seconds[work.warm_up_steps :]),
        (torch.cuda.max_memory_allocated() if work.on_gpu else own_bytes) / 1e9,
        min(step["completions/min_length"] for step in trainer.state.log_history[:steps]),
    )


def _model_and_tokenizer(work: Workload) -> tuple[Any, Any]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    if work.shape:
        # Random weights cost the same, and their samples have no first words in common to share.
        return random_model(work.shape, "cuda" if work.on_gpu else "cpu"), sample_tokenizer()
    name = ModelSettings().name
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    return model, AutoTokenizer.from_pretrained(name)


def _right_answers(golds: list[str]) -> list[str]:
    """Each is run on every variant. An untrained model's text may cost the server no query."""
    return [f"```sql\nSELECT * FROM ({gold}) AS t{row}\n```" for row, gold in enumerate(golds)]


def _tasks(client: Client, tokenizer: Any, tokens: int, count: int) -> list[dict[str, str]]:
    """Shop questions, with the schema repeated in front up to the wanted length.

    Each starts with a word of its own, so that groups share nothing, as with many databases.
    """
    prompts = PromptBuilder(client.schema, PromptSettings(schema_style="ddl"))
    rows = []
    for number, task in enumerate(read_tasks(sample_tasks("train"))[:count]):
        [system, user] = prompts.messages(task.db_id, task.question)
        user["content"] = "\n".join([user["content"].rpartition("\n\n")[0]] * 8 + [user["content"]])
        text = user["content"]
        if tokenizer.chat_template:
            text = tokenizer.apply_chat_template(
                [system, user], add_generation_prompt=True, tokenize=False
            )
        prompt = tokenizer.decode(
            [
                min(WORD, len(tokenizer) // 2) + number,
                *tokenizer.encode(text, verbose=False)[1 - tokens :],
            ]
        )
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
