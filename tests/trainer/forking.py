"""Runs the tests' scripts in forks of one process, which has imported torch for all of them."""

import gc
import multiprocessing
import os
import runpy
import sys

_LIBRARIES = ["trl.trainer.grpo_trainer", "trl.trainer.sft_trainer"]


def _run(name, arguments, environment, output):
    os.environ.clear()
    os.environ.update(environment)
    with output.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    gc.freeze()
    sys.argv[1:] = arguments
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def run_forked(name, arguments, environment, output):
    """As `python -m`, and gives the exit status. The test's own process has threads and state."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_LIBRARIES)
    process = context.Process(target=_run, args=(name, arguments, environment, output))
    process.start()
    process.join()
    return process.exitcode
