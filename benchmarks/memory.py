"""The estimate that `train` prints, against the peak memory and disk of short runs on the CPU."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.report import check, print_table

GIB = 1 << 30
STAGES = {"sft": "sft", "grpo": "grpo", "evaluate": "evaluation"}
SHORT = (
    *("sft.max_steps=3", "sft.save_steps=1", "grpo.max_steps=2", "grpo.save_steps=1"),
    *("eval.max_tasks=4", "eval.max_new_tokens=16", "reward.variants=0"),
    "model.precision=fp32",  # Many CPUs only emulate bf16.
)
LORA = ("lora.enabled=true",)
LONG = ("prompt.schema_style=ddl", "prompt.sample_values=3")
UNSHARED = ("share_prompts=false",)
CHECKPOINTING = ("sft.activation_checkpointing=true", "grpo.activation_checkpointing=true")
FOUR_ROWS = ("grpo.per_device_train_batch_size=4",)

#: Changes to the `smoke` recipe. The estimate's constants were fitted to these runs.
FITTED = {
    "Full": (),
    "LoRA, unshared": (*LORA, *UNSHARED),
    "Full, long prompts, checkpointing": (*LONG, *CHECKPOINTING),
}
HELD_OUT = {
    "Full, reference model, accumulation": ("grpo.beta=0.04", "grpo.gradient_accumulation_steps=2"),
    "LoRA, long prompts": (*LORA, *LONG),
    "LoRA kept apart, unshared, checkpointing": (
        *(*LORA, "lora.merge=false", "grpo.beta=0.04"),
        *(*UNSHARED, *CHECKPOINTING, *FOUR_ROWS),
    ),
    "Full, Adafactor, one checkpoint kept": tuple(
        f"{stage}.{option}"
        for stage in ("sft", "grpo")
        for option in ("optim=adafactor", "save_total_limit=1")
    ),
}


def run(scratch: Path) -> None:
    for title, cases in (("Fitted on", FITTED), ("Held out", HELD_OUT)):
        rows = (
            [name, *compare(scratch / f"{title}-{at}", overrides)]
            for at, (name, overrides) in enumerate(cases.items())
        )
        print_table(
            [f"{title}: GiB, estimated / measured", "SFT", "GRPO", "Evaluation", "Disk"], [*rows]
        )


def compare(out: Path, overrides: tuple[str, ...]) -> list[str]:
    settings = [word for override in (*SHORT, *overrides) for word in ("--set", override)]
    command = [sys.executable, "-m", "sqlverdict", "train", "smoke", "--out", str(out), *settings]
    peaks = dict.fromkeys([*STAGES.values(), "the run"], 0)
    with tempfile.TemporaryFile("w+") as output:
        on_cpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        train = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT, env=on_cpu)
        while train.poll() is None:
            for name, size in _sizes(train, out).items():
                peaks[name] = max(peaks[name], size)
            time.sleep(0.05)
        output.seek(0)
        log = output.read()
    check(train.returncode == 0, f"the run failed: {log[-2000:]}")
    shutil.rmtree(out)
    estimates = dict(re.findall(r"^  (.+?) needs ([\d.]+) GiB", log, re.MULTILINE))
    return [f"{estimates[name]} / {size / GIB:.2f}" for name, size in peaks.items()]


def _sizes(train: psutil.Process, out: Path) -> dict[str, int]:
    """The running stage's highest resident size so far, which Linux keeps, and the run's files."""
    sizes = {}
    with suppress(OSError, psutil.Error):  # A process or a file has just gone.
        for child in train.children(recursive=True):
            for stage in STAGES.keys() & set(child.cmdline()):
                status = Path(f"/proc/{child.pid}/status").read_text()
                if highest := re.search(r"VmHWM:\s*(\d+) kB", status):
                    sizes[STAGES[stage]] = int(highest[1]) << 10
        sizes["the run"] = sum(path.stat().st_size for path in out.rglob("*"))
    return sizes
