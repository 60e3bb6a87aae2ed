"""One stage of a prepared run, and what it left behind."""

import pytest
from safetensors.torch import load_file
from transformers import TrainerCallback

from sqlverdict_train.run_folder.storage import read_jsonl


class CrashError(Exception):
    pass


class _CrashAfter(TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_begin(self, args, state, control, **kwargs):
        if state.global_step == self.step:
            raise CrashError


def probe(name, options="{}"):
    """A recipe's entry for a hook of `probes.py`."""
    return f'{{ path = "tests.trainer.hooks.probes:{name}", options = {options} }}'


def custom(*entries):
    return f"hooks.custom=[{', '.join(entries)}]"


def same(first, second):
    assert first.keys() == second.keys()
    return all(first[name].equal(second[name]) for name in first)


class Training:
    def __init__(self, folder, stage, client):
        self.folder, self.stage, self.client = folder, stage, client

    def build(self):
        from sqlverdict_train.stages import grpo, sft

        if self.stage == "sft":
            return sft.build_trainer(self.folder)
        return grpo.build_trainer(self.folder, self.client)

    def fit(self, *callbacks, change=None):
        from sqlverdict_train.stages.fitting import fit

        self.trainer = self.build()
        for callback in callbacks:
            self.trainer.add_callback(callback)
        if change:
            change(self.trainer)
        fit(self.trainer, self.folder, self.stage, self.client)
        return self

    def crash_after(self, step, **options):
        with pytest.raises(CrashError):
            self.fit(_CrashAfter(step), **options)
        return self

    def hook(self, name):
        callbacks = self.trainer.callback_handler.callbacks
        hooks = [hook for callback in callbacks for hook in getattr(callback, "hooks", [])]
        return next(hook for hook in hooks if type(hook).__name__ == name)

    @property
    def lines(self):
        return read_jsonl(self.folder.metrics)

    @property
    def untimed_lines(self):
        return [{k: v for k, v in line.items() if "time" not in k} for line in self.lines]

    def column(self, name):
        return {line["step"]: line[name] for line in self.lines if name in line}

    @property
    def checkpoints(self):
        paths = self.folder.stage(self.stage).glob("checkpoint-*")
        return sorted(int(path.name.partition("-")[2]) for path in paths)

    def weights(self, step=None):
        stage = self.folder.stage(self.stage)
        path = self.folder.model if step is None else stage / f"checkpoint-{step}"
        return load_file(path / "model.safetensors")
