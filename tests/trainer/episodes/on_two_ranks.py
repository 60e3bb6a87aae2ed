"""GRPO on episodes in two CPU processes: RUN_FOLDER SERVER_URL OUTPUT_FOLDER"""

import json
import multiprocessing
import os
import sys
from pathlib import Path

import torch
from accelerate.utils import gather_object

from sqlverdict import Client
from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.stages import grpo
from sqlverdict_train.stages.fitting import fit


def as_with_a_vllm_server(trainer, row):
    """Such a server gathers every process's prompts, so each call waits for the other's."""
    calls, generate = [], trainer._generate_single_turn

    def gathering(rows, images, fields, num_generations):
        calls.append([len(rows), num_generations])
        gather_object([len(rows)])
        return generate(rows, images, fields, num_generations) if rows else ([], None, None)

    trainer.use_vllm, trainer.vllm_mode, trainer.temperature = True, "server", 0.01
    trainer._generate_single_turn, trainer._rows = gathering, [row] * 2
    trainer.model.train()
    trainer._rollout([row["prompt"]] * 2)
    return calls


def train(rank, path, server, output):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
    torch.distributed.init_process_group("gloo", f"file://{output}/store", rank=rank, world_size=2)
    folder = RunFolder(Path(path))
    with Client(server) as client:
        fit(trainer := grpo.build_trainer(folder, client), folder, "grpo", client)
        calls = as_with_a_vllm_server(trainer, folder.examples("train")[-rank])
    watch = next(hook for hook in trainer._runner.hooks if type(hook).__name__ == "Watch")
    seen = {
        "episodes": [sample.episode for sample in watch.rollouts[0].samples],
        "weights": [parameter.sum().item() for parameter in trainer.model.parameters()],
        "vllm_calls": calls,
    }
    Path(output, f"{rank}.json").write_text(json.dumps(seen))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=train, args=(n, *sys.argv[1:]), daemon=True) for n in (0, 1)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(120)
    sys.exit(any(process.exitcode != 0 for process in ranks))
