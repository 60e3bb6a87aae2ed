"""Two CPU processes in one process group, for the scripts that tests run."""

import multiprocessing
import os
import sys
import tempfile
from multiprocessing.connection import wait

import torch


def _join(rank, store, work):
    os.environ.update(
        RANK=str(rank),
        LOCAL_RANK=str(rank),
        WORLD_SIZE="2",
        LOCAL_WORLD_SIZE="2",
        MASTER_ADDR="127.0.0.1",
        GLOO_SOCKET_IFNAME="lo",
    )
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    work(*sys.argv[1:])
    torch.distributed.destroy_process_group()


def exit_after_two_ranks(work):
    """Each calls `work` with the script's arguments. They are forked, so torch is imported once."""
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        arguments = f"file://{folder}/store", work
        ranks = [fork.Process(target=_join, args=(n, *arguments), daemon=True) for n in (0, 1)]
        for process in ranks:
            process.start()
        wait([process.sentinel for process in ranks])
        for process in ranks:
            process.join(60)  # If one has failed, the other may wait for it for ever.
    sys.exit(any(process.exitcode != 0 for process in ranks))
