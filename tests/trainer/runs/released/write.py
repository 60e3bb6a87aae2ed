"""Writes `base/` and `run/`: a `smoke` run that 9d94ff6 left after the third step of GRPO.

    git worktree add ../released 9d94ff6
    python tests/trainer/runs/released/write.py ../released

The release is copied to PLACE, run there and removed, so the run names an installation that is
gone. Two things are then changed: `report.html` is dropped for its size, and the libraries' paths
in `train.log` lose their prefix.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

HERE = Path(__file__).parent
PLACE = Path("/tmp/sqlverdict-9d94ff6")
OVERRIDES = [
    *("model.precision=fp32", "data.validation=samples:validation", "prompt.system=Write SQL."),
    *("eval.max_tasks=4", "eval.max_new_tokens=8", "sft.learning_rate=1e-2", "sft.save_steps=99"),
    # A batch of rollouts serves two steps, so the checkpoint holds one that is half used.
    *("grpo.max_steps=7", "grpo.save_steps=3", "grpo.num_iterations=2"),
    # Greedy samples give no reward signal, which DeadRun counts. The entropy gives the gradient.
    *("grpo.top_k=1", "grpo.learning_rate=1e-3", "hooks.entropy.milestones={1=0.1}"),
    "hooks.validation={enabled=true, stages='grpo', every_steps=1, patience=99}",
    "hooks.mutual_information={enabled=true, every_steps=3, samples=4}",
    *("hooks.samples={per_step=1, limit=1}", "hooks.warnings.min_entropy=50", "retry.limit=0"),
]


def write_model(folder, tasks):
    import torch
    from tokenizers import ByteLevelBPETokenizer, Tokenizer
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    vocabulary = ByteLevelBPETokenizer()
    vocabulary.train([str(tasks)], vocab_size=320, special_tokens=["<end>"], show_progress=False)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(vocabulary.to_str()), eos_token="<end>"
    )
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=8,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    LlamaForCausalLM(config).save_pretrained(folder)


def train_until_killed(packages, run):
    settings = [f"--set={one}" for one in [f"model.name={PLACE / 'base'}", *OVERRIDES]]
    command = [sys.executable, "-m", "sqlverdict", "train", "smoke", "--out", run, *settings]
    variables = os.environ | {"PYTHONPATH": str(packages), "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, env=variables, cwd=PLACE) as supervisor:
        while not (run / "grpo/checkpoint-3/sqlverdict-files.json").exists():
            assert supervisor.poll() is None
            time.sleep(0.005)
        children = psutil.Process(supervisor.pid).children()
        next(child for child in children if "grpo" in child.cmdline()).kill()
    assert not (run / "grpo/checkpoint-6").exists(), "killed too late: try again"


def main(release):
    packages, run = PLACE / "site-packages", PLACE / "run"
    PLACE.mkdir()
    try:
        for package in (release / "reward_server/sqlverdict", release / "trainer/sqlverdict_train"):
            shutil.copytree(package, packages / package.name)
        write_model(PLACE / "base", packages / "sqlverdict_train/recipes/smoke_train.jsonl")
        train_until_killed(packages, run)
        (run / "report.html").unlink()
        (run / "train.log").write_text((run / "train.log").read_text().replace(sys.prefix, ""))
        for name in ("base", "run"):
            shutil.rmtree(HERE / name, ignore_errors=True)
            shutil.copytree(PLACE / name, HERE / name)
    finally:
        shutil.rmtree(PLACE)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
