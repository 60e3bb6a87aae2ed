"""Trains a prepared GRPO stage in two CPU processes: RUN_FOLDER SERVER_URL OUTPUT_FOLDER...

Each further output folder gets a resume from the last checkpoint.
"""

import json
import multiprocessing
import os
import sys
from multiprocessing.connection import wait
from pathlib import Path

import torch

from sqlverdict import Client
from sqlverdict_train.hooks.builtin import validation
from sqlverdict_train.modeling.generation import TrainerGenerator
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.stages import grpo
from sqlverdict_train.stages.fitting import fit

PAIRS = [([5, 6, 7], [30]), ([5, 6, 7], [31, 32]), ([9, 8], [40, 41, 42])]


def train(rank, path, server, output):
    os.environ.update(
        RANK=str(rank),
        LOCAL_RANK=str(rank),
        WORLD_SIZE="2",
        LOCAL_WORLD_SIZE="2",
        MASTER_ADDR="127.0.0.1",
        GLOO_SOCKET_IFNAME="lo",
    )
    torch.distributed.init_process_group("gloo", f"file://{output}/store", rank=rank, world_size=2)
    scored, score_of = [], validation.score_of

    def counting(records, counts):
        scored.append((score := score_of(records, counts))["scored"])
        return score

    validation.score_of = counting
    folder = RunFolder(Path(path))
    with Client(server) as client:
        trainer = grpo.build_trainer(folder, client)
        log_probs = trainer.token_log_probs(PAIRS)
        prompts = [example["prompt"] for example in folder.examples("train")[:3]]
        answers = TrainerGenerator(trainer, folder.recipe).answer(prompts)
        fit(trainer, folder, "grpo", client)
    watch = next(hook for hook in trainer._runner.hooks if type(hook).__name__ == "Watch")
    seen = {
        "log_probs": log_probs,
        "answers": answers,
        "validated_tasks": scored,
        "group_sizes": [[len(group.samples) for group in r.groups] for r in watch.rollouts],
        "completions": [[sample.completion for sample in r.samples] for r in watch.rollouts],
        "best": [trainer.state.best_global_step, trainer.state.best_metric],
        "weights": [parameter.sum().item() for parameter in trainer.model.parameters()],
    }
    Path(output, f"{rank}.json").write_text(json.dumps(seen))
    torch.distributed.destroy_process_group()


def train_both(*arguments):
    """Forked, so that the slow imports are paid for once."""
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=train, args=(rank, *arguments), daemon=True) for rank in (0, 1)]
    for process in ranks:
        process.start()
    wait([process.sentinel for process in ranks], timeout=600)
    for process in ranks:
        process.join(60)
    return all(process.exitcode == 0 for process in ranks)


if __name__ == "__main__":
    sys.exit(not all(train_both(*sys.argv[1:3], output) for output in sys.argv[3:]))
