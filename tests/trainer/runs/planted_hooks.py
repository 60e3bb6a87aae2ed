"""Hooks that the tests of resuming put into a recipe, as a user would."""

import ctypes
import os
import threading
import time
from pathlib import Path

from sqlverdict_train.hooks.base import Hook


class Drift(Hook):
    """Weighs each gradient by the number of steps that it has seen, so a lost count shows."""

    remembered = ("seen",)

    def __init__(self):
        self.seen = 0

    def on_pre_optimizer_step(self, args, state, control, model, **kwargs):
        self.seen += 1
        for parameter in model.parameters():
            if parameter.grad is not None:
                parameter.grad *= self.seen


class Gates(Hook):
    """Stops at a file named STAGE-STEP-RANK after that step, until the test takes it away."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def on_step_end(self, args, state, control, **kwargs):
        gate = self.folder / f"{self.run.stage}-{state.global_step}-{args.process_index}"
        if gate.exists():
            gate.write_text(f"{os.getpid()}\n")
        while gate.exists():
            time.sleep(0.02)


class Hangs(Hook):
    """Hangs once after a step, in C and with the GIL, and then as the finished stage exits.

    The files `step` and `exit` in `folder` say that it has begun to.
    """

    def __init__(self, folder, step):
        self.folder, self.step = Path(folder), step

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == self.step and not (self.folder / "step").exists():
            (self.folder / "step").touch()
            ctypes.PyDLL(None).pause()

    def on_train_end(self, args, state, control, **kwargs):
        threading.Thread(target=self.outlive_the_main_thread).start()

    def outlive_the_main_thread(self):
        threading.main_thread().join()
        (self.folder / "exit").touch()
        threading.Event().wait()
