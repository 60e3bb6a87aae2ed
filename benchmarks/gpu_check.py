"""Proves a GPU in ten minutes, with no network: two short runs, the step benchmark, the tests."""

import argparse
import json
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks import grpo_step
from benchmarks.random_models import random_model, sample_tokenizer
from benchmarks.report import CheckFailedError, check, print_table
from sqlverdict_train.libraries import set_library_environment

LIMIT_S = 570
GIB = 1 << 30
STAGES = ("sft", "grpo")
#: Those that compute on the device, and need neither the hub nor a second GPU.
TESTS = (
    "tests/trainer/shared_prefix",
    "tests/trainer/hooks/test_seams.py",
    "tests/trainer/hooks/test_gold_fallback.py",
    "tests/trainer/test_generators.py",
)
# The training tasks are the test too: a model of two layers is only asked to remember them.
LEARNING = (
    *("data.test={smoke}/smoke_train.jsonl", "eval.max_new_tokens=40", "reward.variants=0"),
    *("sft.max_steps=150", "sft.save_steps=75", "sft.learning_rate=3e-3"),
    *("sft.per_device_train_batch_size=8", "grpo.max_steps=4", "grpo.temperature=1.5"),
    "grpo.beta=0.04",
)
# The `spider` recipe's batches, with the frozen model in bf16 as a 7B one is.
ADAPTERS = (
    *("lora.enabled=true", "lora.merge=false", "prompt.schema_style=ddl", "reward.variants=0"),
    *("sft.max_steps=2", "sft.save_steps=1", "sft.per_device_train_batch_size=4"),
    *("grpo.num_generations=8", "grpo.beta=0.04"),
    'hooks.custom=[{ path = "benchmarks.peak_memory:PeakMemory" }]',
)

Row = tuple[str, str]


class Check:
    def __init__(self, scratch: Path, on_gpu: bool) -> None:
        self._scratch, self._on_gpu = scratch, on_gpu
        self._deadline = time.monotonic() + LIMIT_S

    def learning(self) -> Iterator[Row]:
        out, _ = self._train("learning", "tiny", LEARNING)
        accuracy = json.loads((out / "summary.json").read_text())["accuracy"]
        sft, grpo = (_steps(out, stage) for stage in STAGES)
        norms = [line["grad_norm"] for line in sft + grpo]
        check(all(isinstance(n, float) and math.isfinite(n) for n in norms), "a gradient was NaN")
        check(any(line["reward_std"] for line in grpo), "no GRPO step had a spread of rewards")
        check(min(accuracy["sft"], accuracy["grpo"]) >= 0.5, f"it did not learn: {accuracy}")
        shown = ", ".join(f"{stage} {share:.0%}" for stage, share in accuracy.items())
        loss = f"loss {sft[0]['loss']:.2f} to {sft[-1]['loss']:.3f}"
        yield "SFT and GRPO in bf16, tiny model", f"{loss}; training tasks right: {shown}"

    def adapters(self) -> Iterator[Row]:
        shape = "Qwen2.5-1.5B" if self._on_gpu else "tiny"
        out, log = self._train("adapters", shape, ADAPTERS)
        for stage in STAGES:
            peak = _steps(out, stage)[-1]["peak_bytes"]
            estimate = re.search(rf"^  {stage} needs ([\d.]+) GiB", log, re.MULTILINE)
            figures = f"{estimate[1] if estimate else 'none'} / {peak / GIB:.2f}"
            yield f"LoRA {stage} in bf16, {shape} shape", f"GiB estimated / measured: {figures}"

    def step(self) -> Iterator[Row]:
        results = self._scratch / "step.json"
        # In a process of its own, which can be stopped, and which gives the card's memory back.
        cpu = [] if self._on_gpu else ["--cpu"]
        self._run(["-m", "benchmarks.gpu_check", f"--step={results}", *cpu])
        yield from map(tuple, json.loads(results.read_text()))

    def tests(self) -> Iterator[Row]:
        options = ["-q", "--tb=short", "-p", "no:cacheprovider", *["--gpu"] * self._on_gpu]
        output = self._run(["-m", "pytest", *options, *TESTS])
        yield "Tests", output.strip().splitlines()[-1].partition(" in ")[0]

    def _train(self, name: str, shape: str, settings: Sequence[str]) -> tuple[Path, str]:
        import sqlverdict_train

        model, out = self._scratch / f"{name}-model", self._scratch / name
        _save_model(shape, model, self._on_gpu)
        recipes = str(Path(sqlverdict_train.__file__).with_name("recipes"))
        everything = [
            *(setting.replace("{smoke}", recipes) for setting in settings),
            *(f"model.name={model}", "model.precision=bf16", "retry.limit=0"),
            f"resources.require_gpu={str(self._on_gpu).lower()}",
        ]
        options = [word for setting in everything for word in ("--set", setting)]
        return out, self._run(["-m", "sqlverdict", "train", "smoke", "--out", str(out), *options])

    def _run(self, arguments: Sequence[str]) -> str:
        with subprocess.Popen(
            [sys.executable, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                output = process.communicate(timeout=max(self._deadline - time.monotonic(), 0))[0]
            except subprocess.TimeoutExpired:
                raise CheckFailedError(f"not finished when the {LIMIT_S} s ran out") from None
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode:
            print(output[-8000:], file=sys.stderr)
        check(not process.returncode, output.strip().rpartition("\n")[2][:200])
        return output


def _steps(out: Path, stage: str) -> list[dict[str, Any]]:
    lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line["stage"] == stage and "grad_norm" in line]


def _save_model(shape: str, folder: Path, on_gpu: bool) -> None:
    import torch

    # With the default spread of weights, a tiny model is slow to learn to read the question.
    options = {"initializer_range": 0.1} if shape == "tiny" else {}
    random_model(shape, "cuda" if on_gpu else "cpu", **options).bfloat16().save_pretrained(folder)
    sample_tokenizer().save_pretrained(folder)
    torch.cuda.empty_cache()


def _step_rows(scratch: Path, on_gpu: bool) -> Iterator[Row]:
    work = (
        grpo_step.gpu_workload() if on_gpu else grpo_step.GPU._replace(on_gpu=False, shape="tiny")
    )
    for tokens, measured in grpo_step.measure_all(work, scratch).items():
        ours, stock = measured[grpo_step.OURS], measured[grpo_step.STOCK]
        yield (
            f"GRPO step, {work.shape} shape, {work.prompts} prompts of {tokens:,} tokens",
            f"{ours.seconds:.2f} s and {ours.peak_gb:.1f} GB; stock TRL {stock.seconds:.2f} s and "
            f"{stock.peak_gb:.1f} GB; {stock.seconds / ours.seconds:.1f} times as fast",
        )


def _device(on_gpu: bool) -> str:
    import torch

    from sqlverdict_train.modeling.devices import choose_device
    from sqlverdict_train.modeling.gpu_faults import gpu_fault

    if not on_gpu:
        return f"A CPU with {os.cpu_count()} cores, which proves nothing about a GPU"
    if choose_device().type != "cuda":
        why = f"{fault.cause}. Cure: {fault.cure}" if (fault := gpu_fault()) else "there is none"
        print(f"error: torch can use no GPU: {why}. --cpu runs all that a CPU can", file=sys.stderr)
        sys.exit(2)
    card: Any = torch.cuda.get_device_properties(0)
    return f"{card.name}, {card.total_memory / GIB:.0f} GiB, CUDA {torch.version.cuda}"


def main() -> int:
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="run the same parts on the CPU")
    parser.add_argument("--step", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    # TRL refuses several GPUs in one process.
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    os.environ.update(CUDA_VISIBLE_DEVICES="" if options.cpu else first, HF_HUB_OFFLINE="1")
    set_library_environment()
    if options.step:
        options.step.write_text(json.dumps(list(_step_rows(options.step.parent, not options.cpu))))
        return 0

    rows: list[tuple[str, str, str]] = []
    with tempfile.TemporaryDirectory(prefix="sqlverdict-gpu-check-") as scratch:
        parts = Check(Path(scratch), not options.cpu)
        device = _device(not options.cpu)
        for part in (parts.learning, parts.adapters, parts.step, parts.tests):
            rows += _timed_rows(part)
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "trl"))
    print(f"{device}; {packages}.")
    print_table(["Check", "Result", "Seconds"], rows)
    return int(any(result.startswith("FAILED") for _, result, _ in rows))


def _timed_rows(part: Callable[[], Iterator[Row]]) -> list[tuple[str, str, str]]:
    """One part's failure leaves the others to run: time on a GPU is dear."""
    print(f"Checking: {part.__name__}", file=sys.stderr, flush=True)
    started = time.monotonic()
    try:
        rows = list(part())
    except Exception as error:
        cause = (str(error) or repr(error)).partition("\n")[0].replace("|", "/")
        rows = [(part.__name__.capitalize(), f"FAILED: {cause}")]
    seconds = f"{time.monotonic() - started:.0f}"
    return [(*row, "" if at else seconds) for at, row in enumerate(rows)]


if __name__ == "__main__":
    sys.exit(main())
