"""Runs as a stage whose library destroys its own process groups as Python exits, as vLLM does.

With the argument `vllm`, the groups and the clean-up are vLLM's own.
"""

import atexit
import sys
import tempfile
import weakref
from types import SimpleNamespace


def run(folder, client):
    from torch import distributed

    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    if not with_vllm:
        weakref.finalize(engine, distributed.destroy_process_group, distributed.new_group())
        return
    from vllm.distributed import parallel_state

    parallel_state._WORLD = parallel_state.GroupCoordinator([[0]], 0, "gloo", False)
    weakref.finalize(engine, parallel_state.destroy_distributed_environment)


def engine():
    """Lives until the end."""


def say_what_is_left():
    print("a group is left:", sys.modules["torch.distributed"].is_initialized())


atexit.register(say_what_is_left)
with_vllm = sys.argv[1:] == ["vllm"]
sys.modules["sqlverdict_train.stages.owner"] = SimpleNamespace(run=run)
with tempfile.TemporaryDirectory() as scratch:
    from sqlverdict_train.stages.__main__ import _work

    sys.argv[1:] = ["owner", scratch]
    _work()
